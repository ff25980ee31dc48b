"""A reply as a client would put it together, with any breach of the protocol on the way."""

import json
from dataclasses import dataclass, field

from mistral_triton.commands.check.scenarios import Json


@dataclass
class Observed:
    content: str = ""
    reasoning: str = ""
    calls: dict[int, dict[str, str]] = field(default_factory=dict)
    finish_reasons: list[str] = field(default_factory=list)
    breaches: list[str] = field(default_factory=list)

    def add(self, choice: Json, part: Json) -> None:
        self.content += part.get("content") or ""
        self.reasoning += part.get("reasoning") or part.get("reasoning_content") or ""
        for position, delta in enumerate(part.get("tool_calls") or ()):
            blank = dict.fromkeys(("id", "name", "arguments"), "")
            call = self.calls.setdefault(delta.get("index", position), blank)
            for key in call:
                call[key] += {**delta, **(delta.get("function") or {})}.get(key) or ""
        if choice.get("finish_reason"):
            self.finish_reasons.append(choice["finish_reason"])


def observe(text: str, *, streamed: bool) -> Observed:
    observed = Observed()
    if not streamed:
        (choice,) = json.loads(text)["choices"]
        observed.add(choice, choice["message"])
        return observed
    payloads = [line[5:].strip() for line in text.split("\n") if line.startswith("data:")]
    if payloads[-1:] != ["[DONE]"]:
        observed.breaches.append("the stream does not end with [DONE]")
    roles = 0
    for chunk in (json.loads(payload) for payload in payloads if payload != "[DONE]"):
        if "error" in chunk:
            observed.breaches.append(f"error event: {json.dumps(chunk['error'])[:120]}")
        for choice in chunk.get("choices", ()):
            roles += bool(choice["delta"].get("role"))
            observed.add(choice, choice["delta"])
    if roles != 1:
        observed.breaches.append(f"role is sent {roles} times")
    return observed
