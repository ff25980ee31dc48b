"""Time single requests."""

import http.client
import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from benchmark.apis import chat_text
from benchmark.servers import Target
from benchmark.workloads import Json

Input = TypeVar("Input")


def timings_ms(work: Callable[[Input], object], inputs: Iterable[Input]) -> list[float]:
    """The first input only warms up."""
    timings = []
    for item in inputs:
        began = time.perf_counter()
        work(item)
        timings.append((time.perf_counter() - began) * 1e3)
    return timings[1:]


def median_ms(work: Callable[[Input], object], inputs: Iterable[Input]) -> float:
    return statistics.median(timings_ms(work, inputs))


def encoded(requests: Iterable[Json]) -> list[bytes]:
    return [json.dumps(request).encode() for request in requests]


@contextmanager
def asking(target: Target, expected: str) -> Iterator[Callable[[bytes], None]]:
    """A function that posts one chat, and checks that its text begins `expected`."""
    with closing(http.client.HTTPConnection(target.url.removeprefix("http://"))) as connection:

        def ask(body: bytes) -> None:
            headers = {"content-type": "application/json"}
            connection.request("POST", "/v1/chat/completions", body, headers)
            reply = json.loads(connection.getresponse().read())
            if not (text := chat_text(reply)) or not expected.startswith(text):
                raise SystemExit(f"{target.url} gave a wrong reply: {str(reply)[:300]}")

        yield ask
