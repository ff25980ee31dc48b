"""A strict double of the part of TensorRT-LLM 1.2.1 that the engine uses.

It refuses what the real API refuses, and masks with real llguidance over the tokenizer that it is
given. In place of a network it has a wish: the ids after `WISH` in the prompt, which it follows as
far as the mask allows. Every call is appended to the file in `TRTLLM_DOUBLE_LOG`.
"""
