"""The arguments of `tensorrt_llm.SamplingParams`. What 1.2.1 would silently ignore is refused."""

from typing import Any

from mistral_triton import limits
from mistral_triton.engine.interface import Generation
from mistral_triton.errors import RequestError

_NEUTRAL = {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1, "min_p": 0}


def sampling_arguments(
    generation: Generation, vocabulary_size: int, *, torch_sampler: bool
) -> dict[str, Any]:
    sampling = generation.sampling
    # max_tokens defaults to 32, and with no temperature TensorRT-LLM is greedy.
    arguments: dict[str, Any] = {
        "max_tokens": sampling.max_tokens,
        "temperature": sampling.temperature,
        "detokenize": False,
    }
    if sampling.temperature:
        arguments.update(top_p=sampling.top_p, top_k=sampling.top_k or None)
    extras = {name: getattr(sampling, name) for name in _NEUTRAL}
    extras = {name: value for name, value in extras.items() if value != _NEUTRAL[name]}
    if not sampling.temperature:  # neither changes which token is likeliest
        extras.pop("min_p", None)
    elif generation.seed is not None:
        extras["seed"] = generation.seed
    if extras and torch_sampler:
        name = next(iter(extras))
        raise RequestError(
            f"TensorRT-LLM's default sampler would ignore `{name}`. Leave it out, or have the "
            "operator set `sampler_type: TRTLLMSampler`.",
            name,
        )
    if sampling.top_logprobs and not torch_sampler:
        raise RequestError("TRTLLMSampler would ignore `top_logprobs`.", "top_logprobs")
    if sampling.top_logprobs is not None:
        # The default sampler may report only the likeliest tokens, and not the sampled one.
        arguments["logprobs"] = limits.TOP_LOGPROBS if torch_sampler else 1
    if sampling.logit_bias:
        arguments["embedding_bias"] = bias = [0.0] * vocabulary_size
        for token, amount in sampling.logit_bias.items():
            bias[token] = amount
    return {**arguments, **extras}
