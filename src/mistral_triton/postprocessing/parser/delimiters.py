"""Pass text on up to the first of some strings, holding back only what could begin one."""

import re


class Delimiters:
    __slots__ = ("_held", "_longest", "_next_initial", "_strings", "found", "rest")

    def __init__(self, strings: list[str]) -> None:
        self._strings = strings
        self._longest = max(map(len, strings))
        initials = "".join(re.escape(string[0]) for string in strings)
        self._next_initial = re.compile(f"[{initials}]").search
        self._held = ""
        self.found: str | None = None
        self.rest = ""  # what followed `found`

    def admit(self, text: str) -> str:
        """The text that is now known to come before any delimiter."""
        if not self._held and not self._next_initial(text):
            return text
        text, self._held = self._held + text, ""
        # The match that ends first wins, so that token boundaries make no difference.
        matches = [(at + len(s), at, s) for s in self._strings if (at := text.find(s)) >= 0]
        if matches:
            end, start, self.found = min(matches)
            self.rest = text[end:]
            return text[:start]
        at = max(0, len(text) - self._longest + 1)
        while initial := self._next_initial(text, at):
            tail = text[initial.start() :]
            if any(string.startswith(tail) for string in self._strings):
                self._held = tail
                return text[: initial.start()]
            at = initial.end()
        return text

    def release(self) -> str:
        held, self._held = self._held, ""
        return held
