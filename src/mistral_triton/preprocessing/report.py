"""What was done to one request, for the metrics and for `mistral-triton render`."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Report:
    repairs: set[str] = field(default_factory=set)
    cache_hits: int = 0
    cache_misses: int = 0
