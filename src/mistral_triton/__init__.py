"""Mistral tool calling and reasoning on NVIDIA Triton.

A request passes through `frontend`, `preprocessing`, `engine` and `postprocessing`, in that
order. `wire` holds the messages that pass between them.
"""
