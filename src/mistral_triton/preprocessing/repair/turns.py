"""A conversation while it is being repaired."""

from typing import Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]


class Thought(Struct, frozen=True, gc=False):
    text: str
    closed: bool = True


# Never an empty string, and never two strings in a row.
Content = tuple[str | Thought, ...]


def text_of(part: str | Thought) -> str:
    return part if isinstance(part, str) else part.text


class Call(Struct, frozen=True, gc=False):
    id: str
    name: str
    arguments: str


class Turn(Struct, gc=False):
    role: Role
    content: Content
    calls: tuple[Call, ...] = ()
    call_id: str = ""  # of a result
    call_name: str = ""  # of a result, if the client gave it
    position: int = 0  # in the client's `messages`

    @property
    def text(self) -> str:
        return "".join([part for part in self.content if isinstance(part, str)])

    @property
    def characters(self) -> int:
        written = sum(len(text_of(part)) for part in self.content)
        return written + sum(len(call.name) + len(call.arguments) for call in self.calls)


def concatenated(contents: list[Content], separator: str) -> Content:
    result: list[str | Thought] = []
    texts: list[str] = []
    for part in (part for content in contents for part in content if part):
        if isinstance(part, str):
            texts.append(part)
        else:
            result += [separator.join(texts), part] if texts else [part]
            texts = []
    return (*result, separator.join(texts)) if texts else tuple(result)
