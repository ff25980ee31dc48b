"""Find where a JSON value ends, in text that arrives in pieces. It need not be valid."""

import re

WHITESPACE = " \t\r\n"
_next_in_string = re.compile(r'["\\]').search
_next_structure = re.compile(r'["{}\[\]]').search
_scalar_end = re.compile(r"[,}\] \t\r\n]").search


class JsonValue:
    __slots__ = ("_depth", "_escaped", "_in_string", "is_scalar")

    def __init__(self, first_character: str) -> None:
        self.is_scalar = first_character not in '"[{'
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def end(self, text: str, at: int = 0) -> int:
        """The index just past the value, or -1 if it runs on beyond `text`."""
        if self.is_scalar:
            mark = _scalar_end(text, at)
            return mark.start() if mark else -1
        while True:
            if self._in_string:
                if self._escaped:
                    if at == len(text):
                        return -1
                    self._escaped = False
                    at += 1
                if not (mark := _next_in_string(text, at)):
                    return -1
                at = mark.end()
                if mark[0] == "\\":
                    self._escaped = True
                    continue
                self._in_string = False
            else:
                if not (mark := _next_structure(text, at)):
                    return -1
                at = mark.end()
                if mark[0] == '"':
                    self._in_string = True
                    continue
                self._depth += 1 if mark[0] in "[{" else -1
            if not self._depth:
                return at
