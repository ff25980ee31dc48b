FROM nvcr.io/nvidia/tritonserver:26.07-trtllm-python-py3

ENV PATH=/opt/venv-tritonserver/bin:$PATH \
    HOME=/home/mistral \
    HF_HOME=/cache \
    MISTRAL_TRITON_HOST=0.0.0.0

COPY . /opt/mistral-triton
RUN /opt/mistral-triton/scripts/deploy/install-in-image \
    && useradd --uid 10001 --create-home mistral \
    && install --directory --owner mistral /cache

USER 10001
WORKDIR /home/mistral
VOLUME /cache
# Only the frontend: Triton's own ports stay on the container's loopback.
EXPOSE 9000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60m CMD ["python3", "-c", \
    "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', os.environ.get('MISTRAL_TRITON_PORT', 9000)); c.request('GET', '/health/ready'); exit(c.getresponse().status != 200)"]
# NVIDIA's entry point prepares the driver's libraries, then becomes our command.
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "mistral-triton", "serve"]
