import asyncio
import json
import os
import pickle
import re
import time
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from transformers import PreTrainedTokenizerFast

from tensorrt_llm.llmapi.parameters import KvCacheConfig

_DEFAULTS = {
    "guided_decoding_backend": None,
    "checkpoint_format": "HF",
    "kv_cache_config": KvCacheConfig(),
    "scheduler_config": None,
    "tensor_parallel_size": 1,
    "pipeline_parallel_size": 1,
    "max_seq_len": None,
    "max_batch_size": 2048,
    "max_num_tokens": 8192,
    "enable_chunked_prefill": False,
    "sampler_type": "auto",
}
_BLOCK = 32
_CLOSERS = [b'"', b"}", b"]"]


def log(**entry):
    with open(os.environ["TRTLLM_DOUBLE_LOG"], "a", encoding="utf-8") as file:
        file.write(json.dumps({**entry, "time": time.time()}) + "\n")


class LLM:
    def __init__(self, model, tokenizer=None, **options):
        if unknown := set(options) - set(_DEFAULTS):
            raise ValueError(f"LLM got invalid argument: {unknown.pop()}")
        if any(name.startswith(("OMPI_COMM_WORLD_", "PMIX_")) for name in os.environ):
            raise RuntimeError("joined an MPI job that is not its own")
        self.args = args = SimpleNamespace(**{**_DEFAULTS, **options})
        self._tokenizer = tokenizer
        params = Path(model, "params.json")
        if args.checkpoint_format == "mistral" and "vision_encoder" in params.read_text("utf-8"):
            self._tokenizer = SimpleNamespace(tokenizer=object())
        inner = pickle.loads(pickle.dumps(self.tokenizer.tokenizer))  # as for its workers
        if not isinstance(inner, PreTrainedTokenizerFast):
            raise ValueError("llguidance needs a PreTrainedTokenizerFast")
        self.masks = LLTokenizer(
            inner.backend_tokenizer.to_str(), n_vocab=len(inner) + 64, eos_token=inner.eos_token_id
        )
        self.vocabulary_size = len(inner)
        self._request_ids = count()
        self._blocks = set()
        shown = {**vars(args), "kv_cache_config": asdict(args.kv_cache_config)}
        log(event="start", llguidance=version("llguidance"), **shown)

    @property
    def tokenizer(self):
        return self._tokenizer

    def generate_async(self, inputs, sampling_params=None, lora_request=None, *, streaming=False):
        asyncio.get_running_loop()
        if lora_request is not None or not isinstance(streaming, bool):
            raise TypeError("streaming must be a bool, passed by keyword")
        if not isinstance(inputs, list) or not all(type(token) is int for token in inputs):
            raise TypeError("inputs must be a list of ints")
        if len(inputs) > self.args.max_num_tokens and not self.args.enable_chunked_prefill:
            raise ValueError("The sum of prompt length and query length exceeds max_num_tokens")
        if sampling_params.guided_decoding and self.args.guided_decoding_backend != "llguidance":
            raise ValueError("a Lark grammar needs the llguidance backend")
        bias = sampling_params.embedding_bias
        if bias is not None and len(bias) != self.vocabulary_size:
            raise ValueError("embedding_bias needs one value for each token")
        result = RequestOutput(self, next(self._request_ids), inputs, sampling_params)
        if self.args.kv_cache_config.enable_block_reuse:
            blocks = {hash(tuple(inputs[:end])) for end in range(_BLOCK, len(inputs), _BLOCK)}
            result.cached_tokens = _BLOCK * len(blocks & self._blocks)
            self._blocks |= blocks
        shown = {
            **asdict(sampling_params),
            "guided_decoding": bool(sampling_params.guided_decoding),
        }
        shown["embedding_bias"] = bias and {at: amount for at, amount in enumerate(bias) if amount}
        log(event="request", request=result.request_id, tag=result.wish.get("tag"), **shown)
        return result

    def shutdown(self):
        log(event="shutdown")


class RequestOutput:
    """Generates whether or not anyone reads it, until it ends or is aborted."""

    def __init__(self, llm, request_id, prompt, sampling):
        self.request_id = request_id
        self.finished = False
        self.cached_tokens = 0
        self.outputs = [SimpleNamespace(token_ids=[], logprobs=[], finish_reason=None)]
        wishes = re.findall(rb"WISH(\{.*?\})", llm.masks.decode_bytes(prompt))
        self.wish = json.loads(wishes[-1]) if wishes else {}
        self._masks, self._sampling = llm.masks, sampling
        self._matcher = None
        if sampling.guided_decoding:
            grammar = LLMatcher.grammar_from_lark(sampling.guided_decoding.grammar)
            self._matcher = LLMatcher(llm.masks, grammar)
        self._steps = asyncio.Queue()
        self._task = asyncio.create_task(self._generate())

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self.finished and self._steps.empty():
            raise StopAsyncIteration
        if error := await self._steps.get():
            raise error
        return self

    def abort(self):
        self._task.cancel()
        self._finish("cancelled")

    def _finish(self, reason):
        self.finished, self.outputs[0].finish_reason = True, reason
        self._steps.put_nowait(None)
        log(
            event="end",
            tag=self.wish.get("tag"),
            reason=reason,
            steps=len(self.outputs[0].token_ids),
        )

    async def _generate(self):
        output, wish = self.outputs[0], self.wish
        wanted = wish.get("ids", []) * wish.get("times", 1)
        await asyncio.sleep(wish.get("prefill_seconds", 0))
        while len(output.token_ids) < self._sampling.max_tokens:
            if len(output.token_ids) == wish.get("fail_after"):
                if wish.get("reason"):
                    return self._finish(wish["reason"])
                return self._steps.put_nowait(RuntimeError("CUDA error near SECRET"))
            token = self._choose(wanted)
            output.token_ids.append(token)
            if self._sampling.logprobs:
                likeliest = enumerate(range(token, token + self._sampling.logprobs), 1)
                output.logprobs.append({t: SimpleNamespace(logprob=-r / 2) for r, t in likeliest})
            if token == self._sampling.end_id:
                return self._finish("stop")
            self._steps.put_nowait(None)
            await asyncio.sleep(wish.get("step_seconds", 0))
        return self._finish("length")

    def _choose(self, wanted):
        end = self._masks.eos_token
        if self._matcher is None:
            return wanted.pop(0) if wanted else end
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise RuntimeError(self._matcher.get_error())
        allowed = np.unpackbits(mask, bitorder="little")
        # Like a model that is kept from its plan, it skips what is forbidden and then winds up.
        while wanted and not self._matcher.validate_tokens(wanted[:1]):
            wanted.pop(0)
        token = wanted.pop(0) if wanted else self._wind_up(np.flatnonzero(allowed).tolist())
        self._matcher.consume_token(token)
        return token

    def _wind_up(self, allowed):
        if self._masks.eos_token in allowed[:3]:
            return self._masks.eos_token
        spelled = {self._masks.decode_bytes([token]): token for token in allowed[:2000]}
        if b"}" in spelled and b"a" not in spelled:
            return spelled[b"}"]
        closing = [spelled[closer] for closer in _CLOSERS if closer in spelled]
        visible = [token for text, token in spelled.items() if text.strip()]
        return (closing or visible or allowed)[0]
