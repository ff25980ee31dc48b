"""Every `tool_choice` under real masks, through the `openai` SDK and bare `tritonclient`."""

import json

import pytest

from tests.support.bare import bare_chat
from tests.support.requests import (
    END_THINK,
    THINK,
    assistant,
    chat,
    named,
    result,
    tool,
    written_call,
)
from tests.support.servers import wish

TOOLS = [tool(strict=True), tool("search", strict=True)]
OSLO, ROME = (("get_weather", {"city": city}) for city in ("Oslo", "Rome"))


def through_sdk(server, request, stream):
    completions = server.openai.chat.completions
    if not stream:
        return completions.create(model="ensemble", **request).choices[0].model_dump()
    with completions.stream(model="ensemble", **request) as events:
        return events.get_final_completion().choices[0].model_dump()


def through_tritonclient(server, request, stream):
    responses = bare_chat(server.triton_port("gRPC"), {**request, "stream": stream})
    if not stream:
        (only,) = responses
        return only["choices"][0]
    deltas = [response["choices"][0]["delta"] for response in responses]
    message = {key: "".join(d.get(key, "") for d in deltas) for key in ("content", "reasoning")}
    message["tool_calls"] = calls = []
    for call in (call for delta in deltas for call in delta.get("tool_calls", ())):
        if "id" in call:
            calls.append(call)
        else:
            calls[call["index"]]["function"]["arguments"] += call["function"]["arguments"]
    return {"message": message, "finish_reason": responses[-1]["choices"][0]["finish_reason"]}


@pytest.fixture(params=[through_sdk, through_tritonclient])
def client(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client, trtllm):
    def send(*messages, **more):
        choice = client(trtllm, chat(*messages, tools=TOOLS, **more), request.param == "streamed")
        functions = [call["function"] for call in choice["message"].get("tool_calls") or ()]
        calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
        assert choice["finish_reason"] == ("tool_calls" if calls else "stop")
        return choice["message"], calls

    return send


@pytest.fixture(params=["", "Let me see."])
def reasoning(request):
    return request.param


def wishing(reasoning, *output):
    return wish([THINK, reasoning, END_THINK, *output] if reasoning else list(output))


def test_auto_gives_text_or_parallel_calls(ask, reasoning):
    message, calls = ask(wishing(reasoning, "Hello."))
    assert (message["content"], message.get("reasoning", ""), calls) == ("Hello.", reasoning, [])
    message, calls = ask(wishing(reasoning, "Both.", *written_call(), *written_call("Rome")))
    assert (message["content"], message.get("reasoning", "")) == ("Both.", reasoning)
    assert calls == [OSLO, ROME]


def test_required_calls_although_the_model_wants_prose(ask, reasoning):
    message, calls = ask(wishing(reasoning, "No"), tool_choice="required")
    assert (message.get("content") or "", message.get("reasoning", "")) == ("", reasoning)
    assert [list(arguments) for _, arguments in calls] == [["city"]]


def test_named_calls_that_tool_although_the_model_wants_another(ask, reasoning):
    _, calls = ask(wishing(reasoning, *written_call()), tool_choice=named("search"))
    assert [(name, list(arguments)) for name, arguments in calls] == [("search", ["city"])]


def test_none_gives_text_although_the_model_wants_a_call(ask, reasoning):
    message, calls = ask(wishing(reasoning, *written_call()), tool_choice="none")
    assert (message["content"], calls) == ('get_weather{"city": "Oslo"}', [])


def test_parallel_calls_can_be_switched_off(ask):
    _, calls = ask(wish([*written_call(), *written_call("Rome")]), parallel_tool_calls=False)
    assert calls == [OSLO]


def test_a_result_sent_back_gives_an_answer(ask, reasoning):
    question = wishing(reasoning, *written_call())
    message, _ = ask(question)
    (call,) = message["tool_calls"]
    said = assistant(message.get("content"), call, reasoning=message.get("reasoning"))
    answer, calls = ask(question, said, result(call["id"], wish(["It is 4 C."])["content"]))
    assert (answer["content"], calls) == ("It is 4 C.", [])
