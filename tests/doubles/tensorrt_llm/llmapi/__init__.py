from tensorrt_llm.llmapi.llm import LLM
from tensorrt_llm.llmapi.parameters import GuidedDecodingParams, KvCacheConfig, SamplingParams

__all__ = ["LLM", "GuidedDecodingParams", "KvCacheConfig", "SamplingParams"]
