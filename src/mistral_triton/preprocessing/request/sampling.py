"""Sampling settings and stop strings, from the request over the checkpoint's defaults."""

from mistral_triton import limits
from mistral_triton.checkpoint.files import Checkpoint
from mistral_triton.errors import RequestError
from mistral_triton.preprocessing.request.bodies import GenerationBody
from mistral_triton.wire.jobs import Sampling

_AS_GOOD_AS_ZERO = 1e-5  # dividing by less would overflow


class SamplingReader:
    def __init__(self, checkpoint: Checkpoint, vocabulary_size: int) -> None:
        config = checkpoint.read_json("generation_config.json")
        temperature = config.get("temperature", 0.0 if config.get("do_sample") is False else None)
        self._temperature = 1.0 if temperature is None else temperature
        self._top_p = config.get("top_p") or 1.0
        self._top_k = config.get("top_k") or 0
        self._vocabulary_size = vocabulary_size

    def read(self, body: GenerationBody, room: int, top_logprobs: int | None) -> Sampling:
        temperature = self._temperature if body.temperature is None else body.temperature
        top_p = self._top_p if body.top_p is None else body.top_p
        top_k = self._top_k if body.top_k is None else body.top_k
        seed = body.random_seed if body.seed is None else body.seed
        if seed is not None and not -(2**63) <= seed < 2**64:
            raise RequestError("`seed` must fit in 64 bits.", "seed")
        biases = body.logit_bias or {}
        limits.enforce(len(biases), limits.LOGIT_BIASES, "logit biases", "logit_bias")
        check_token_ids(list(biases), self._vocabulary_size, "logit_bias")
        limits.enforce(top_logprobs or 0, limits.TOP_LOGPROBS, "top_logprobs", "top_logprobs")
        return Sampling(
            max_tokens=min(room, body.max_completion_tokens or body.max_tokens or room),
            temperature=0.0 if min(temperature, top_p) < _AS_GOOD_AS_ZERO else temperature,
            top_p=top_p or 1.0,
            top_k=top_k if 0 < top_k < self._vocabulary_size else 0,
            min_p=body.min_p or 0.0,
            presence_penalty=body.presence_penalty or 0.0,
            frequency_penalty=body.frequency_penalty or 0.0,
            repetition_penalty=body.repetition_penalty or 1.0,
            seed=seed,
            logit_bias=biases,
            top_logprobs=top_logprobs,
        )


def stop_strings(body: GenerationBody) -> list[str]:
    strings = [body.stop] if isinstance(body.stop, str) else body.stop or []
    limits.enforce(len(strings), limits.STOP_STRINGS, "stop strings", "stop")
    longest = max(map(len, strings), default=0)
    limits.enforce(longest, limits.STOP_STRING_CHARS, "a stop string's characters", "stop")
    return [string for string in strings if string]


def check_token_ids(ids: list[int], vocabulary_size: int, param: str) -> None:
    if ids and not 0 <= min(ids) <= max(ids) < vocabulary_size:
        raise RequestError(f"`{param}` has a token id outside 0 to {vocabulary_size - 1}.", param)
