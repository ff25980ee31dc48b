"""`text_output`: a reply in the one form that the parser of NVIDIA's OpenAI frontend reads."""

import json

from mistral_triton.wire.jobs import Delivery
from mistral_triton.wire.updates import Arguments, CallStart, Content, Event


class ClassicText:
    def __init__(self, delivery: Delivery) -> None:
        self._only_arguments = delivery.text_output == "arguments"
        self._stream = delivery.stream
        self._in_array = False

    def write(self, events: list[Event], finish_reason: str | None) -> str:
        if self._only_arguments:
            return "".join(event.text for event in events if type(event) is Arguments)
        calls: list[str] = []
        # Not streaming, that parser sees calls only at the very start, so their text goes after.
        content = calls if self._stream else []
        for event in events:
            if isinstance(event, Content):
                content.append((self._close() if self._stream else "") + event.text)
            elif isinstance(event, CallStart):
                calls.append("}, " if self._in_array else "[TOOL_CALLS][")
                calls.append(f'{{"name": {json.dumps(event.name)}, "arguments": ')
                self._in_array = True
            elif isinstance(event, Arguments):
                calls.append(event.text)
        if finish_reason not in (None, "length"):  # a cut call must not look whole
            calls.append(self._close())
        return "".join(calls if self._stream else calls + content)

    def _close(self) -> str:
        was_open, self._in_array = self._in_array, False
        return "}]" if was_open else ""
