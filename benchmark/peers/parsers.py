"""Time vLLM's and SGLang's streaming parsers, each behind vLLM's detokenizer. JSON in, JSON out."""

import json
import sys
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import regex._main
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.mistral_detector import MistralDetector
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.parser_manager import ParserManager
from vllm.sampling_params import SamplingParams
from vllm.tokenizers.mistral import MistralTokenizer
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.detokenizer import IncrementalDetokenizer

Step = Callable[[str, int, bool], str]
_PROMPT = [1, 3, 1097, 4]
_GIVE_UP_SECONDS = 5
load_tokenizer = cache(MistralTokenizer.from_pretrained)


def vllm_step(tokenizer: Any, chat: dict[str, Any]) -> Step:
    request = ChatCompletionRequest(**chat, stream=True)
    reasoning = "mistral" if tokenizer.version >= 11 else None
    kind = ParserManager.get_parser("mistral", reasoning, True, tokenizer=tokenizer)
    parser = kind(tokenizer, request.tools)
    request = parser.adjust_request(request)

    def step(text: str, token: int, last: bool) -> str:
        delta = parser.parse_delta(
            delta_text=text,
            delta_token_ids=[token],
            request=request,
            prompt_token_ids=_PROMPT,
            finished=last,
        )
        if delta is None:
            return ""
        arguments = "".join(call.function.arguments or "" for call in delta.tool_calls or ())
        return str((delta.content or "") + (delta.reasoning or "") + arguments)

    return step


def sglang_step(tokenizer: Any, chat: dict[str, Any]) -> Step:
    detector, tools = MistralDetector(), [Tool(**tool) for tool in chat["tools"]]

    def step(text: str, token: int, last: bool) -> str:
        result = detector.parse_streaming_increment(text, tools)
        return str(result.normal_text + "".join(call.parameters for call in result.calls))

    return step


def microseconds(
    make: Callable[..., Step], cell: dict[str, Any], chat: dict[str, Any]
) -> float | None:
    """None if the result is wrong or takes too long. Building the parser is not timed."""
    tokenizer = load_tokenizer(cell["model"])
    step, ids, parts = make(tokenizer, chat), cell["ids"], []
    sampling = SamplingParams(skip_special_tokens=False)
    request = EngineCoreRequest("0", _PROMPT, None, sampling, None, 0.0, None, None, None)
    detokenizer = IncrementalDetokenizer.from_new_request(tokenizer, request)
    began = time.perf_counter()
    for at, token in enumerate(ids, 1):
        last = at == len(ids)
        detokenizer.update([token], last)
        parts.append(step(detokenizer.get_next_output_text(last, True), token, last))
        if at % 256 == 0 and time.perf_counter() - began > _GIVE_UP_SECONDS:
            return None
    elapsed = time.perf_counter() - began
    return elapsed / len(ids) * 1e6 if "".join(parts) == cell["text"] else None


def best_of_five(
    make: Callable[..., Step], cell: dict[str, Any], chat: dict[str, Any]
) -> float | None:
    timings: list[float] = []
    while len(timings) < 5:
        if (timing := microseconds(make, cell, chat)) is None:
            return None
        timings.append(timing)
    return min(timings)


if __name__ == "__main__":
    regex._main._MAXCACHE = 5000
    job = json.load(sys.stdin)
    makers = {"vLLM": vllm_step, "SGLang": sglang_step}
    table = [
        {peer: best_of_five(make, cell, job["request"]) for peer, make in makers.items()}
        for cell in job["cells"]
    ]
    print(json.dumps(table))
