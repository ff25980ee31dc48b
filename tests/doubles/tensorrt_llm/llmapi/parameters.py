from dataclasses import dataclass


@dataclass(slots=True, kw_only=True)
class KvCacheConfig:
    enable_block_reuse: bool = True
    free_gpu_memory_fraction: float = 0.9
    dtype: str = "auto"


@dataclass(slots=True, kw_only=True)
class GuidedDecodingParams:
    grammar: str | None = None


@dataclass(slots=True, kw_only=True)
class SamplingParams:
    max_tokens: int = 32
    end_id: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    n: int = 1
    stop: list[str] | None = None
    detokenize: bool = True
    logprobs: int | None = None
    embedding_bias: list[float] | None = None
    guided_decoding: GuidedDecodingParams | None = None

    def __post_init__(self):
        if (self.temperature or 0) < 0 or (self.top_k or 0) < 0:
            raise ValueError("temperature and top_k must not be negative")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError("top_p must be in (0, 1]")
        if self.seed is not None and not 0 <= self.seed < 2**64:
            raise ValueError("seed must be unsigned")
        if self.n > 1 and not self.temperature:
            raise ValueError("greedy decoding does not allow n > 1")
        if self.stop and self.end_id is not None:
            raise RuntimeError("stop is not processed by the tokenizer")
