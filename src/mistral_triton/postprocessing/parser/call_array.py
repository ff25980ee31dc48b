"""Calls written as `[{"name": …, "arguments": …}, …]`: v3 and v7, and bare arrays on any format.

The grammar reads top to bottom as generators, which pause whenever the text runs out. Text that
turns out not to be a call is handed back, so nothing is lost.
"""

from collections.abc import Callable, Container, Generator
from typing import TypeVar

import msgspec

from mistral_triton.postprocessing.parser.event_writer import EventWriter
from mistral_triton.postprocessing.parser.json_value import WHITESPACE, JsonValue

Result = TypeVar("Result")
Reading = Generator[None, str, Result]


class CallArray:
    def __init__(self, writer: EventWriter, offered: Container[str], *, bare: bool) -> None:
        self._writer = writer
        self._offered = offered
        self._unproven = bare  # a bare array is content until its first element shows otherwise
        self._unclaimed: list[str] | None = []  # text that belongs to no call yet
        self._text = ""
        self._at = 0
        self._steps = self._array()
        next(self._steps)

    def read(self, text: str) -> str | None:
        """None while the array goes on; then the text that is not part of any call."""
        if self._unclaimed is not None:
            self._unclaimed.append(text)
        try:
            self._steps.send(text)
        except StopIteration:
            return self._text[self._at :] if self._unclaimed is None else "".join(self._unclaimed)
        return None

    def close(self, *, cut: bool) -> str:
        """The text that is not part of any call. A call that was cut before its name has none."""
        unclaimed = "".join(self._unclaimed or ())
        if self._unproven or (not cut and unclaimed.strip(WHITESPACE + "[{")):
            return unclaimed
        return ""

    def _array(self) -> Reading[None]:
        bracketed = (yield from self._peek()) == "["
        self._at += bracketed
        while (yield from self._peek()) == "{":
            if not (yield from self._element()) or not bracketed:
                return
            yield from self._peek(WHITESPACE + ",")
            self._unclaimed = [self._text[self._at :]]
        if self._text[self._at] == "]" and not self._unproven:
            self._at += 1
            self._unclaimed = None

    def _element(self) -> Reading[bool]:
        """Read one object. True if it was a call."""
        self._at += 1
        name: str | None = None
        early_arguments: list[str] | None = None
        started = False
        while (yield from self._peek(WHITESPACE + ",")) == '"':
            key = yield from self._whole_value()
            if (yield from self._peek()) != ":":
                return False
            self._at += 1
            if key == '"arguments"' and early_arguments is None:
                early_arguments = []
                if name is None:
                    yield from self._value(early_arguments.append)
                    continue
                started = started or self._start(name)
                yield from self._value(self._writer.arguments)
            elif key == '"name"' and name is None:
                if not (name := self._name((yield from self._whole_value()))):
                    return False
                if early_arguments is not None or not self._unproven:
                    started = self._start(name)
                    self._writer.arguments("".join(early_arguments or ()))
            else:
                yield from self._whole_value()
        if not started or self._text[self._at] not in "}]":
            return False
        self._at += self._text[self._at] == "}"
        self._writer.end_call()
        return True

    def _name(self, value: str) -> str | None:
        if self._unproven:  # spelled exactly, which is what the grammar guards against
            return value[1:-1] if value[:1] == '"' and value[1:-1] in self._offered else None
        try:
            return msgspec.json.decode(value, type=str).strip()
        except msgspec.DecodeError:
            return None

    def _start(self, name: str) -> bool:
        self._unproven, self._unclaimed = False, None
        self._writer.start_call(name)
        return True

    def _peek(self, skipped: str = WHITESPACE) -> Reading[str]:
        while True:
            while self._at < len(self._text):
                if self._text[self._at] not in skipped:
                    return self._text[self._at]
                self._at += 1
            self._text, self._at = (yield), 0

    def _value(self, write: Callable[[str], None]) -> Reading[None]:
        end_in = JsonValue((yield from self._peek())).end
        text, at = self._text, self._at
        while (end := end_in(text, at)) < 0:
            write(text[at:] if at else text)
            text, at = (yield), 0
        write(text[at:end])
        self._text, self._at = text, end

    def _whole_value(self) -> Reading[str]:
        parts: list[str] = []
        yield from self._value(parts.append)
        return "".join(parts)
