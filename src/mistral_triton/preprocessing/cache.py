"""A least-recently-used cache, bounded in bytes and safe across threads."""

from collections.abc import Hashable
from threading import Lock
from typing import Generic, TypeVar

from cachetools import LRUCache

from mistral_triton.preprocessing.report import Report

Value = TypeVar("Value")
_ENTRY_BYTES = 512


class Cache(Generic[Value]):
    def __init__(self, megabytes: int) -> None:
        self._entries: LRUCache[Hashable, tuple[Value, int]] = LRUCache(
            megabytes << 20, getsizeof=lambda entry: entry[1]
        )
        self._lock = Lock()

    def get(self, key: Hashable, report: Report) -> Value | None:
        with self._lock:
            try:
                value = self._entries[key][0]
            except KeyError:
                report.cache_misses += 1
                return None
        report.cache_hits += 1
        return value

    def put(self, key: Hashable, value: Value, size: int) -> Value:
        """`size` counts the key too."""
        if size + _ENTRY_BYTES <= self._entries.maxsize:
            with self._lock:
                self._entries[key] = value, size + _ENTRY_BYTES
        return value
