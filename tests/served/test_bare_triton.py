"""`tritonserver --model-repository model_repository`, with nothing but environment variables."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress

import httpx

from mistral_triton.commands.triton_process import free_ports, model_repository
from mistral_triton.commands.triton_program import triton_program
from tests.support.models import model_folder
from tests.support.requests import chat, tool, written_call
from tests.support.servers import eventually, serving


@contextmanager
def tritonserver(scratch, **settings):
    variables = {f"MISTRAL_TRITON_{name.upper()}": str(value) for name, value in settings.items()}
    command, environment = triton_program(scratch, {**os.environ, **variables})
    (port,) = free_ports(1)
    command += [f"--model-repository={model_repository()}", "--allow-grpc=0", "--allow-metrics=0"]
    command += ["--http-address=127.0.0.1", f"--http-port={port}"]
    with (scratch / "log").open("wb") as log:
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        yield process, f"http://127.0.0.1:{port}/v2"
    finally:
        process.terminate()
        process.wait(60)


def is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health/ready").status_code == 200


def test_curl_gets_parsed_calls(tmp_path):
    replay = tmp_path / "replay.jsonl"
    replay.write_text(json.dumps({"output": written_call("Tromsø"), "tokens_per_second": 20}))
    settings = {"model": model_folder("v13"), "engine": "replay", "replay": replay}
    with tritonserver(tmp_path, **settings) as (_, url):
        eventually(lambda: is_ready(url), 60)
        body = {"request": json.dumps(chat(tools=[tool()]))}
        reply = httpx.post(f"{url}/models/ensemble/generate", json=body).json()
    (call,) = json.loads(reply["response"])["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Tromsø"}


def test_a_missing_setting_stops_the_load(tmp_path):
    with tritonserver(tmp_path) as (process, _):
        assert process.wait(60) == 1
    assert "Set MISTRAL_TRITON_MODEL (--model)" in (tmp_path / "log").read_text("utf-8")


def test_names_beyond_ascii(tmp_path):
    folder = tmp_path / "modèle"
    folder.symlink_to(model_folder("v13"))
    with serving("--model", folder, replay=[{"output": "Oui."}]) as server:
        assert server.chat(chat(model=str(folder))).json()["model"] == str(folder)
