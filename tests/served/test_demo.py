"""A real network from end to end. The first run downloads SmolLM2."""

import json
import subprocess
from pathlib import Path

import pytest

from mistral_triton.commands.check.run import check
from mistral_triton.demo.invitation import invitation
from tests.support.requests import result
from tests.support.servers import eventually, replaying, serving


@pytest.fixture(scope="module")
def demo():
    with serving("--demo", "--engine", "transformers") as server:
        yield server


def curl_line(url):
    text = invitation(url)
    return text[text.index("curl") :].strip()


def test_the_readmes_curl_gets_a_call_and_its_result_gets_a_sentence(demo):
    assert curl_line("http://127.0.0.1:9000") in (
        Path(__file__).parents[2] / "README.md"
    ).read_text("utf-8")
    line = curl_line(demo.url)
    eventually(lambda: line in demo.log)
    message = json.loads(subprocess.check_output(line, shell=True))["choices"][0]["message"]
    (call,) = message["tool_calls"]
    assert call["function"] == {"name": "get_weather", "arguments": '{"city": "Paris"}'}
    request = json.loads(line.partition("-d '")[2].removesuffix("'"))
    request["messages"] += [message, result(call["id"], '{"temperature": 18}')]
    reply = demo.chat(request).json()
    assert "18" in reply["choices"][0]["message"]["content"]
    assert "Paris" in reply["choices"][0]["message"]["content"]
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] > 60


def test_check_finds_every_guarantee_kept(demo, capsys):
    assert check(demo.url, None, None, max_tokens=40) == 0
    assert "kept in 54 of 54" in capsys.readouterr().out


def test_check_fails_on_a_server_that_ignores_the_grammar(capsys):
    with replaying("v3-sentencepiece", [{"output": ["It is 18 C."]}]) as server:
        assert check(f"{server.url}/v1/", None, None, max_tokens=40) == 1
    rows = {line[:18].strip(): line for line in capsys.readouterr().out.splitlines()}
    assert "BROKEN: no call, although one is required" in rows["required"]
    assert "BROKEN: the answer is not JSON" in rows["JSON schema"]
    assert "did not call get_weather" in rows["auto"]
    assert rows["auto"].endswith("kept")
