"""The requests of the acceptance run."""

from dataclasses import dataclass
from itertools import product
from typing import Any

Json = dict[str, Any]


def _object_of(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


SCHEMAS = {
    "get_weather": _object_of(city={"type": "string", "maxLength": 40}),
    "set_timer": _object_of(minutes={"type": "integer", "minimum": 1, "maximum": 120}),
}
_DESCRIPTIONS = {"get_weather": "Get the current weather in a city", "set_timer": "Set a timer"}
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": text,
            "parameters": SCHEMAS[name],
            "strict": True,
        },
    }
    for name, text in _DESCRIPTIONS.items()
]
_QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
_CALL = {"name": "get_weather", "arguments": '{"city": "Paris"}'}
_FOLLOW_UP = [
    _QUESTION,
    {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": _CALL}]},
    {"role": "tool", "tool_call_id": "call_1", "content": '{"temperature": 18}'},
]


@dataclass(frozen=True)
class Scenario:
    name: str
    request: Json
    permitted: tuple[str, ...] = tuple(SCHEMAS)
    must_call: bool = False
    answer_schema: Json | None = None
    # What a capable model does; None leaves it free.
    should_call: str | None = None
    should_say: str | None = None


def scenarios() -> list[tuple[Scenario, Json]]:
    """Each scenario, with each combination of streaming and reasoning effort."""

    def asking(choice: str | Json, **more: Any) -> Json:
        return {"messages": [_QUESTION], "tools": _TOOLS, "tool_choice": choice, **more}

    def named(name: str) -> Json:
        return asking({"type": "function", "function": {"name": name}}, parallel_tool_calls=False)

    city = SCHEMAS["get_weather"]
    by_schema = {
        "type": "json_schema",
        "json_schema": {"name": "c", "schema": city, "strict": True},
    }
    in_json = [{"role": "user", "content": "Name the capital city of France, in JSON."}]
    listed = [
        Scenario("auto", asking("auto"), should_call="get_weather"),
        Scenario("required", asking("required"), must_call=True, should_call="get_weather"),
        Scenario("named", named("get_weather"), ("get_weather",), must_call=True),
        Scenario("named, unfitting", named("set_timer"), ("set_timer",), must_call=True),
        Scenario("none", asking("none"), ()),
        Scenario("tool result", asking("auto", messages=_FOLLOW_UP), should_say="18"),
        Scenario(
            "JSON object",
            {"messages": in_json, "response_format": {"type": "json_object"}},
            (),
            answer_schema={"type": "object"},
        ),
        Scenario(
            "JSON schema",
            {"messages": in_json, "response_format": by_schema},
            (),
            answer_schema=city,
            should_say="Paris",
        ),
        Scenario("JSON or call", asking("auto", response_format=by_schema), answer_schema=city),
    ]
    efforts: list[Json] = [{}, {"reasoning_effort": "none"}, {"reasoning_effort": "high"}]
    return [
        (scenario, {"stream": stream, **effort})
        for scenario, stream, effort in product(listed, (False, True), efforts)
    ]
