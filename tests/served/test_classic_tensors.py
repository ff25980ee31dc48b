"""The exact tensors of NVIDIA's OpenAI frontend, and Triton's `/generate`."""

import json

import httpx
import numpy as np
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from mistral_triton.commands.triton_process import model_repository
from tests.support.bare import infer
from tests.support.requests import CITY, END_THINK, THINK, chat, tool, written_call
from tests.support.servers import wish

TOOLS = [tool("clock", {"type": "object"}), tool()]


def as_nvidias_frontend(server, message, stream, **more):
    template = (model_repository() / "chat_template.jinja").read_text("utf-8")
    (text,), _ = render_jinja_template([[message]], tools=TOOLS, chat_template=template)
    inputs = {
        "text_input": text,
        "stream": np.bool_([[stream]]),
        "max_tokens": np.int32([[99]]),
        "temperature": np.float32([[0]]),
        "top_p": np.float32([[1]]),
        "frequency_penalty": np.float32([[0]]),
        "presence_penalty": np.float32([[0]]),
        "seed": np.uint64([[2**64 - 1]]),
        "stop_words": np.array([["END", "FIN"]], np.object_),
        "return_num_input_tokens": np.bool_([[True]]),
        "return_num_output_tokens": np.bool_([[True]]),
    }
    responses = infer(server.triton_port("gRPC"), {**inputs, **more})
    assert stream or len(responses) == 1
    return b"".join(response["text_output"] for response in responses).decode(), responses


@pytest.mark.parametrize("stream", [False, True])
def test_new_formats_come_back_in_the_form_that_its_parser_knows(trtllm, stream):
    message = wish([THINK, "Hm.", END_THINK, *written_call(), *written_call("Rome")])
    text, responses = as_nvidias_frontend(trtllm, message, stream)
    calls = [{"name": "get_weather", "arguments": {"city": city}} for city in ("Oslo", "Rome")]
    assert text == "[TOOL_CALLS]" + json.dumps(calls)
    steps = [response["text_output"] for response in responses]
    assert steps.count(b'"name": "get_weather"') == (2 if stream else 0)
    usage = trtllm.chat(chat(message, tools=TOOLS)).json()["usage"]
    assert responses[0]["num_input_tokens"] == usage["prompt_tokens"]
    assert (
        sum(response["num_output_tokens"] for response in responses) == usage["completion_tokens"]
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_forced_tool_gives_only_its_arguments(trtllm, stream):
    guide = {"guided_decoding_guide_type": "json_schema", "guided_decoding_guide": json.dumps(CITY)}
    text, _ = as_nvidias_frontend(trtllm, wish(["No.", *written_call()]), stream, **guide)
    assert text == '{"city": "Oslo"}'


def test_stop_words(trtllm):
    assert as_nvidias_frontend(trtllm, wish(["Snø FIN more"]), stream=True)[0] == "Snø "


def test_generate_takes_plain_text(trtllm):
    url = f"http://{trtllm.triton_port('HTTP')}/v2/models/ensemble/generate"
    body = {"text_input": wish(["one two three"])["content"], "max_tokens": 2}
    assert httpx.post(url, json={**body, "bad_words": "", "stop_words": ""}).status_code == 200
    mixed = httpx.post(url, json={"request": json.dumps(chat()), "max_tokens": 2})
    assert (mixed.status_code, "max_tokens" in mixed.text) == (400, True)
    assert httpx.post(url, json=body).json()["text_output"] == "one two"
    refusal = httpx.post(url, json={"max_tokens": 2})
    assert (refusal.status_code, "text_input" in refusal.text) == (400, True)
