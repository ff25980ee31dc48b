"""One call written as `name[CALL_ID]id[ARGS]{…}`: v11 and later. Both markers are optional."""

import re
from collections.abc import Callable, Container

from mistral_triton.postprocessing.parser.event_writer import EventWriter
from mistral_triton.postprocessing.parser.json_value import WHITESPACE, JsonValue

_looks_like_name = re.compile(r"[\w.:/-]+").fullmatch


class NamedCall:
    def __init__(self, writer: EventWriter, offered: Container[str], *, native: bool) -> None:
        self._writer = writer
        self._offered = offered
        self._native = native  # on v3 and v7, a word after the marker is not normally a name
        self._name: list[str] | None = []  # None once the call has started
        self._in_id = False
        self._end_in: Callable[[str], int] | None = None

    def read(self, text: str) -> str | None:
        """None while the call goes on; then the text that is not part of it."""
        if self._end_in is None:
            return self._read_head(text)
        end = self._end_in(text)
        if end < 0:
            self._writer.arguments(text)
            return None
        self._writer.arguments(text[:end])
        return text[end:]

    def call_id_marker(self) -> None:
        self._in_id = True

    def arguments_marker(self) -> None:
        if self._name is not None and (name := "".join(self._name).strip()):
            self._start(name)

    def close(self, *, cut: bool) -> str:
        """The text that is not part of the call. A name that was cut may be wrong, so it goes."""
        written = "".join(self._name or ())
        if self._is_name(written.strip()):
            if not cut:
                self._start(written.strip())
            return ""
        return written

    def _read_head(self, text: str) -> str | None:
        if self._name is not None:
            head, brace, tail = text.partition("{")
            if not self._in_id:
                self._name.append(head)
            if not brace:
                return None
            written, text = "".join(self._name), brace + tail
            if not self._is_name(written.strip()):
                return written + text
            self._start(written.strip())
        if not (text := text.lstrip(WHITESPACE)):
            return None
        value = JsonValue(text[0])
        # What is not JSON has no end of its own, and the client should see all of it.
        self._end_in = (lambda _: -1) if value.is_scalar else value.end
        return self.read(text)

    def _is_name(self, name: str) -> bool:
        return name in self._offered or (self._native and bool(_looks_like_name(name)))

    def _start(self, name: str) -> None:
        self._name = None
        self._writer.start_call(name)
