"""What the server must guarantee whatever the model does, and what is the model's judgement."""

import json
import re

from jsonschema import Draft202012Validator

from mistral_triton.commands.check.observed import Observed
from mistral_triton.commands.check.scenarios import SCHEMAS, Json, Scenario

_MARKER = re.compile(r"\[/?(TOOL_CALLS|ARGS|CALL_ID|THINK|INST|TOOL_RESULTS)\]|</s>")


def broken_guarantees(scenario: Scenario, reply: Observed) -> list[str]:
    broken, calls = list(reply.breaches), list(reply.calls.values())
    cut = reply.finish_reasons == ["length"]
    if not cut and reply.finish_reasons != ["tool_calls" if calls else "stop"]:
        broken.append(f"finish_reason is {reply.finish_reasons} with {len(calls)} calls")
    if marker := _MARKER.search(reply.content + reply.reasoning):
        broken.append(f"{marker[0]} is in the text")
    if len({call["id"] for call in calls} - {""}) < len(calls):
        broken.append("a call has no id of its own")
    if len(calls) > 1 and scenario.request.get("parallel_tool_calls") is False:
        broken.append("several calls, although parallel_tool_calls is false")
    for call in calls:
        if call["name"] not in scenario.permitted:
            broken.append(f"calls {call['name']!r}, which is not permitted")
        elif not (cut and call is calls[-1]) and not _fits(
            call["arguments"], SCHEMAS[call["name"]]
        ):
            broken.append("the arguments do not fit the strict schema")
    if scenario.must_call and not calls and (not cut or reply.content.strip()):
        broken.append("no call, although one is required")
    if scenario.answer_schema and not calls:
        begun = cut and reply.content.lstrip()[:1] in ("", "{")
        if not begun and not _fits(reply.content, scenario.answer_schema):
            broken.append("the answer is not JSON that fits")
    return broken


def judgement(scenario: Scenario, reply: Observed) -> str:
    names = [call["name"] for call in reply.calls.values()]
    if reply.finish_reasons == ["length"]:
        return "ran out of tokens"
    if scenario.should_call and names[:1] != [scenario.should_call]:
        return f"did not call {scenario.should_call}"
    if scenario.should_say and scenario.should_say not in reply.content:
        return f"did not say {scenario.should_say}"
    return "good, reasoned" if reply.reasoning else "good"


def _fits(text: str, schema: Json) -> bool:
    try:
        return Draft202012Validator(schema).is_valid(json.loads(text))
    except ValueError:
        return False
