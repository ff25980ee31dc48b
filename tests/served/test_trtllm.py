"""What the engine asks of TensorRT-LLM, as recorded by the strict double inside real Triton."""

import json
import os

import pytest

from tests.support.models import CONTEXT, model_folder
from tests.support.requests import chat, system, tool, written_call
from tests.support.servers import serving, wish


def sampling_sent(server, tag, **request):
    response = server.chat(chat(wish(["Hi"], tag=tag), **request))
    assert response.status_code == 200, response.text
    return server.engine_log("request", tag)[0]


def test_start_up_arguments(trtllm):
    (start,) = trtllm.engine_log("start")
    assert "trtllm engine" in trtllm.log
    assert start["max_seq_len"] == CONTEXT
    assert start["kv_cache_config"]["enable_block_reuse"]
    assert start["llguidance"] == os.environ.get("EXPECTED_LLGUIDANCE", start["llguidance"])


def test_its_defaults_of_32_greedy_tokens_never_apply(trtllm):
    sent = sampling_sent(trtllm, "defaults")
    assert (sent["temperature"], sent["detokenize"], sent["guided_decoding"]) == (1, False, True)
    assert sent["max_tokens"] > CONTEXT - 100


def test_sampling_settings_arrive(trtllm):
    sent = sampling_sent(trtllm, "set", temperature=1.5, top_p=0.5, top_k=7, logit_bias={"9": -5})
    assert (sent["temperature"], sent["top_p"], sent["top_k"]) == (1.5, 0.5, 7)
    assert sent["embedding_bias"] == {"9": -5}
    assert sampling_sent(trtllm, "greedy", top_p=0, top_k=-1, seed=1)["temperature"] == 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "name", ["seed", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty"]
)
def test_what_the_default_sampler_would_ignore_is_refused(trtllm, name, stream):
    response = trtllm.chat(chat(stream=stream), **{name: 3 if name == "seed" else 0.5})
    assert (response.status_code, response.json()["error"]["param"]) == (400, name)


def test_a_long_prompt_is_served_and_its_prefix_reused(trtllm):
    request = chat(system("1" * 10_000), wish(["Hi there"], step_seconds=0.05), stop="Hi")
    first, second = (trtllm.chat(request).json()["usage"] for _ in range(2))
    assert first["prompt_tokens_details"]["cached_tokens"] == 0
    assert 10_000 <= second["prompt_tokens_details"]["cached_tokens"] <= second["prompt_tokens"]


def test_several_greedy_choices(trtllm):
    reply = trtllm.chat(chat(wish(["Hi"]), n=3, temperature=0)).json()
    assert [(c["index"], c["message"]["content"]) for c in reply["choices"]] == [
        (index, "Hi") for index in range(3)
    ]
    assert reply["usage"]["completion_tokens"] == 6


def test_logprobs(trtllm):
    reply = trtllm.chat(chat(wish(["Hello there"]), logprobs=True, top_logprobs=2)).json()
    entries = reply["choices"][0]["logprobs"]["content"]
    assert [(e["token"], e["logprob"]) for e in entries] == [("Hello", -0.5), (" there", -0.5)]
    assert [top["logprob"] for top in entries[0]["top_logprobs"]] == [-0.5, -1]


def test_options_parallelism_and_a_native_vision_checkpoint(tmp_path):
    (tmp_path / "tekken.json").symlink_to(model_folder("v13") / "tekken.json")
    (tmp_path / "params.json").write_text('{"vision_encoder": {}, "max_seq_len": 4096}')
    options = tmp_path / "llm.yaml"
    options.write_text("sampler_type: TRTLLMSampler\nkv_cache_config:\n  dtype: fp8\n")
    sizes = ["--tensor-parallel-size", 4, "--pipeline-parallel-size", 2]
    with serving("--model", tmp_path, "--trtllm-options", options, *sizes, double=True) as server:
        (start,) = server.engine_log("start")
        assert (start["tensor_parallel_size"], start["pipeline_parallel_size"]) == (4, 2)
        assert (start["checkpoint_format"], start["max_seq_len"]) == ("mistral", 4096)
        assert start["kv_cache_config"]["dtype"] == "fp8"
        sent = sampling_sent(server, "all", seed=-1, min_p=0.1, presence_penalty=1)
        assert (sent["seed"], sent["min_p"], sent["presence_penalty"]) == (2**63 - 1, 0.1, 1)
        assert server.chat(chat(logprobs=True, top_logprobs=2)).status_code == 400
        assert server.stop() == 0
        assert server.engine_log("shutdown")


def test_sentencepiece_calls_under_the_mask():
    name = "v3-sentencepiece"
    output = [written_call()[0], '[{"name": "get_weather", "arguments": {"city": "Snø"}}]']
    with serving("--model", model_folder(name), double=True) as server:
        reply = server.chat(chat(wish(output, name), tools=[tool(strict=True)])).json()
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Snø"}


@pytest.mark.parametrize(
    ("options", "word"),
    [("no_such_option: 1", "no_such_option"), ("reasoning_parser: x", "reasoning_parser")],
)
def test_a_wrong_option_stops_the_load_with_one_sentence(tmp_path, options, word):
    (tmp_path / "llm.yaml").write_text(options)
    arguments = [
        "--model",
        model_folder("v3-sentencepiece"),
        "--trtllm-options",
        tmp_path / "llm.yaml",
    ]
    with serving(*arguments, double=True, wait=False) as server:
        assert server.process.wait(120) == 1
        assert word in server.log.splitlines()[-1]
        assert "Traceback" not in server.log
