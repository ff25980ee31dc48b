"""Start a `tritonserver` on our model repository, watch it, and leave nothing of it behind."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import psutil

from mistral_triton.commands.triton_program import STUB, triton_program
from mistral_triton.frontend.triton_requests import ACCESS_KEY, access_value
from mistral_triton.settings import FrontendSettings

_PACKAGE = Path(__file__).parents[1]
_HARMLESS = re.compile(  # on a machine without a GPU
    rb"CudaDriverHelper has not|unable to create stream for ensemble|initialize NVML"
    rb"|DCGM unable to start|no pinned memory pool"
)
_REFUSED_SETTING = re.compile(rb"TritonModelException: (.*?)(?:\\n|$)")
_PR_SET_PDEATHSIG = 1
_GUARDED = "metadata,inference,shared-memory,model-config,model-repository,statistics,trace,logging"


def model_repository() -> Path:
    packaged = _PACKAGE / "model_repository"
    return packaged if packaged.exists() else _PACKAGE.parents[1] / "model_repository"


def free_ports(count: int) -> list[int]:
    with ExitStack() as probes:
        sockets = [probes.enter_context(socket.socket()) for _ in range(count)]
        for probe in sockets:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in sockets]


class TritonProcess:
    def __init__(self, settings: FrontendSettings, environment: Mapping[str, str]) -> None:
        grpc_port, http_port, metrics_port = free_ports(3)
        grpc_port = settings.triton_grpc_port or grpc_port
        http_port = settings.triton_http_port or http_port
        host = "127.0.0.1" if settings.triton_host == "0.0.0.0" else settings.triton_host
        self.grpc_address, self.http_address = f"{host}:{grpc_port}", f"{host}:{http_port}"
        self.metrics_url = f"http://127.0.0.1:{metrics_port}/metrics"
        self._scratch = TemporaryDirectory(prefix="mistral-triton-")
        self._name = Path(self._scratch.name).name
        self._steps: list[psutil.Process] = []
        command, environment = triton_program(Path(self._scratch.name), environment)
        command += [
            f"--model-repository={model_repository()}",
            f"--grpc-address={settings.triton_host}",
            f"--grpc-port={grpc_port}",
            f"--http-address={settings.triton_host}",
            f"--http-port={http_port}",
            "--metrics-address=127.0.0.1",
            f"--metrics-port={metrics_port}",
            "--reuse-grpc-port=false",
            "--disable-auto-complete-config",
            "--log-info=false",
            "--exit-timeout-secs=3",
            "--pinned-memory-pool-byte-size=0",  # every tensor here is small and on the CPU
            f"--backend-config=python,shm-region-prefix-name={self._name}_",
        ]
        if settings.api_key:
            guard = f"{_GUARDED}:{ACCESS_KEY}={access_value(settings.api_key)}"
            command += [f"--grpc-restricted-protocol={guard}", f"--http-restricted-api={guard}"]
        # Its own group, so that Ctrl-C reaches only us and open streams can finish.
        self.process = subprocess.Popen(
            command,
            env=environment,
            stderr=subprocess.PIPE,
            process_group=0,
            preexec_fn=_end_with_parent,
        )
        self.load_error: str | None = None
        self._log_relay = Thread(target=self._relay_log, daemon=True)
        self._log_relay.start()

    def note_steps(self) -> None:
        """Call once the models are loaded."""
        children = psutil.Process(self.process.pid).children()
        self._steps = [
            child for child in children if child.name() and STUB.startswith(child.name())
        ]

    def death(self) -> str | None:
        if (status := self.process.poll()) is not None:
            return f"Triton exited with status {status}"
        with suppress(psutil.NoSuchProcess):
            if all(step.is_running() and step.status() != "zombie" for step in self._steps):
                return None
        return "one of Triton's model processes died"

    def stop(self, *, gently: bool) -> None:
        if gently:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for region in Path("/dev/shm").glob(f"{self._name}_*"):
            region.unlink(missing_ok=True)
        self._scratch.cleanup()
        self._log_relay.join(1)

    def _relay_log(self) -> None:
        for line in self.process.stderr or ():
            if refusal := _REFUSED_SETTING.search(line):
                self.load_error = refusal[1].decode(errors="replace").replace('\\"', '"')
            elif not _HARMLESS.search(line):
                sys.stderr.buffer.write(line)
                sys.stderr.buffer.flush()


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
