"""What every engine provides, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from mistral_triton.errors import RequestError
from mistral_triton.wire.jobs import Sampling, TokenLogprobs


@dataclass(frozen=True)
class Generation:
    prompt: Sequence[int]
    grammar: str | None
    sampling: Sampling
    choice: int

    @property
    def seed(self) -> int | None:
        """Each of a request's choices samples differently, and repeatably."""
        seed = self.sampling.seed
        return None if seed is None else (seed + self.choice) % 2**63


class Sink(Protocol):
    """Takes one generation's tokens, from any thread. After its end it ignores everything."""

    ended: bool  # set from outside when nobody wants more tokens
    cached_tokens: int  # set before the first write: a stop string can end the reply at any token
    on_abort: Callable[[], object] | None

    def write(self, ids: list[int], logprobs: Sequence[TokenLogprobs] = ()) -> None: ...

    def end(self, reason: Literal["stop", "length"]) -> None: ...

    def fail(self, error: RequestError) -> None: ...


class Engine(Protocol):
    def start(self, generation: Generation, sink: Sink) -> None:
        """Return at once. Raise RequestError for a setting that would be ignored."""

    def close(self) -> None: ...
