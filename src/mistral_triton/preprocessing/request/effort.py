"""`reasoning_effort`, however it was asked for."""

from collections.abc import Sequence

from mistral_triton.errors import RequestError
from mistral_triton.preprocessing.request.bodies import ChatBody

_LEVELS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]


def read_effort(body: ChatBody) -> str | None:
    effort, template = body.reasoning_effort, body.chat_template_kwargs
    if effort is None and template:
        switch = {None: None, True: "high", False: "none"}[template.enable_thinking]
        effort = template.reasoning_effort or switch
    if effort is not None and effort not in _LEVELS:
        message = f"`reasoning_effort` must be one of {', '.join(_LEVELS)}."
        raise RequestError(message, "reasoning_effort")
    return effort


def nearest_effort(effort: str, available: Sequence[str]) -> str:
    """Between two equally near levels, the one that reasons more."""
    wanted = _LEVELS.index(effort)
    return _LEVELS[min(map(_LEVELS.index, available), key=lambda at: (abs(at - wanted), -at))]
