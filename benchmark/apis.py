"""For each API: a streamed request, and the text that one of its events carries."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmark.workloads import Json


@dataclass(frozen=True)
class Api:
    path: str
    request: Callable[[Json], Json]  # from a chat request
    text: Callable[[Json], str]


def chat_text(event: Json) -> str:
    text = ""
    for choice in event.get("choices", ()):
        part = choice.get("delta") or choice.get("message") or {}
        text += (part.get("content") or "") + (part.get("reasoning") or "")
        text += "".join(c["function"].get("arguments") or "" for c in part.get("tool_calls") or ())
    return text


def _responses_request(chat: Json) -> Json:
    tools = [{"type": "function", **tool["function"]} for tool in chat["tools"]]
    return {**chat, "input": chat["messages"], "tools": tools}


def _messages_request(chat: Json) -> Json:
    functions = [tool["function"] for tool in chat["tools"]]
    return {**chat, "tools": [{**f, "input_schema": f["parameters"]} for f in functions]}


def _messages_text(event: Json) -> str:
    delta = event.get("delta", {})
    return str(delta.get("text") or delta.get("partial_json") or "")


CHAT = Api("/v1/chat/completions", dict, chat_text)
OTHER_APIS = {
    "Responses": Api("/v1/responses", _responses_request, lambda event: event.get("delta", "")),
    "Messages": Api("/v1/messages", _messages_request, _messages_text),
    "completions, prose only": Api(
        "/v1/completions",
        lambda chat: {**chat, "prompt": chat["messages"][0]["content"]},
        lambda event: event["choices"][0]["text"],
    ),
}
