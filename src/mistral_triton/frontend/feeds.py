"""Which feed new requests go on.

Triton 2.51 keeps about 2 kB for each response until its request ends, so a feed cannot stay open
for ever. A worn feed takes no new requests, and is closed when its last one ends.
"""

import time
from collections.abc import Iterable

_MESSAGES_PER_FEED = 1000


class Feeds:
    def __init__(self) -> None:
        self.current = ""
        self.last_heard = time.monotonic()
        self._messages = 0
        self._worn: set[str] = set()
        self._awaits_new = False

    def heard(self, feed: str, *, is_first: bool) -> None:
        self.last_heard = time.monotonic()
        if is_first:
            self._worn |= {self.current} - {""}
            self.current, self._messages, self._awaits_new = feed, 0, False
        self._messages += feed == self.current

    def should_open_another(self) -> bool:
        if self._awaits_new or (self.current and self._messages < _MESSAGES_PER_FEED):
            return False
        self._awaits_new = True
        return True

    def take_unused(self, in_use: Iterable[str]) -> set[str]:
        unused = self._worn.difference(in_use)
        self._worn -= unused
        return unused
