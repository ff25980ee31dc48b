"""The two kinds of failure that users see."""

import logging
import traceback
from typing import Any

import msgspec


class SetupError(Exception):
    """The server cannot start. The message is one sentence that says what to change."""


class RequestError(Exception):
    """One request failed. `status` says whose fault it was."""

    def __init__(
        self, message: str, param: str | None = None, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.status = status
        self.code = code

    def to_text(self) -> str:
        """Triton's errors carry only text, so the fields travel in it as JSON."""
        return msgspec.json.encode(vars(self)).decode()

    @classmethod
    def from_text(cls, text: str) -> "RequestError":
        """Undo `to_text`, past Triton's prefix. Any other text is an error of Triton's own."""
        start = text.find('{"message":')
        if start < 0:
            return cls(f"Triton failed: {text}", status=503)
        fields: dict[str, Any] = msgspec.json.decode(text[start : text.rindex("}") + 1])
        return cls(**fields)


def as_request_error(cause: BaseException, culprit: str = "The server") -> RequestError:
    """An unexpected exception's message can quote the prompt, so only its type and place go on."""
    if isinstance(cause, RequestError):
        return cause
    kind, place = type(cause).__name__, "".join(traceback.format_tb(cause.__traceback__))
    logging.getLogger(__name__).error("%s failed with %s at:\n%s", culprit, kind, place)
    return RequestError(f"{culprit} failed with {kind}.", status=500)


def overloaded(limit: int, what: str) -> RequestError:
    return RequestError(
        f"The server is at its limit of {limit} open {what}. Retry shortly.",
        status=429,
        code="overloaded",
    )


def quoted(value: str) -> str:
    """A user's name or id, made safe and short enough for an error message."""
    return repr(value if len(value) <= 80 else value[:80] + "…")
