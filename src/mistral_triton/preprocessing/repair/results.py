"""Put exactly one result after each call, in call order, under an id that Mistral accepts."""

import hashlib
import re
from collections import deque
from dataclasses import dataclass, field

from mistral_triton.errors import RequestError, quoted
from mistral_triton.preprocessing.repair.turns import Call, Content, Turn, concatenated
from mistral_triton.preprocessing.request.tools import prompt_name

_NO_RESULT = "No result was returned for this call."
_is_mistral_id = re.compile(r"[a-zA-Z0-9]{9}").fullmatch


@dataclass(slots=True)
class _Slot:
    call: Call
    results: list[Turn] = field(default_factory=list)


def pair_results(turns: list[Turn], repairs: set[str]) -> list[Turn]:
    slots = iter(_filled_slots(turns))
    paired: list[Turn] = []
    last_position = -1
    for turn in turns:
        if turn.role == "tool":
            continue
        paired.append(turn)
        if turn.position < last_position:
            repairs.add("result_moved")
        calls: dict[str, Call] = {}
        for slot in next(slots) if turn.calls else ():
            call = slot.call
            call_id = call.id or (slot.results[0].call_id if slot.results else "")
            while not _is_mistral_id(call_id) or call_id in calls:
                # From nothing later than the call, so that a longer history renders it the same.
                call_id = hashlib.sha256(f"{len(paired)} {call_id}".encode()).hexdigest()[:9]
            if call_id != call.id:
                repairs.add("call_id_replaced")
                call = Call(call_id, call.name, call.arguments)
            calls[call_id] = call
            paired.append(Turn("tool", _result(slot, repairs), call_id=call_id))
            for result in slot.results:
                if result.position < last_position:
                    repairs.add("result_moved")
                last_position = result.position
        turn.calls = tuple(calls.values())
    return paired


def _result(slot: _Slot, repairs: set[str]) -> Content:
    if len(slot.results) == 1:
        return slot.results[0].content
    repairs.add("results_joined" if slot.results else "result_added")
    contents = [result.content for result in slot.results]
    return concatenated(contents, "\n\n") if contents else (_NO_RESULT,)


def _filled_slots(turns: list[Turn]) -> list[list[_Slot]]:
    """For each turn that has calls, its calls with their results."""
    all_slots: list[list[_Slot]] = []
    by_id: dict[str, deque[_Slot]] = {}
    unmatched: list[tuple[Turn, int]] = []
    for turn in turns:
        if turn.calls:
            all_slots.append([_Slot(call) for call in turn.calls])
            this_turn: dict[str, deque[_Slot]] = {}
            for slot in all_slots[-1]:
                this_turn.setdefault(slot.call.id, deque()).append(slot)
            by_id.update(this_turn)
        elif turn.role == "tool":
            if turn.call_id and (queue := by_id.get(turn.call_id)):
                # Calls that share an id take its results in order; the last takes any extra.
                (queue.popleft() if len(queue) > 1 else queue[0]).results.append(turn)
            else:
                unmatched.append((turn, len(all_slots) - 1))
    free = {at: deque(all_slots[at] if at >= 0 else ()) for at in {at for _, at in unmatched}}
    for result, at in unmatched:
        _free_slot(free[at], result).results.append(result)
    return all_slots


def _free_slot(slots: deque[_Slot], result: Turn) -> _Slot:
    """Where either side has no id: the first unanswered call, by name if the result has one."""
    while slots and slots[0].results:
        slots.popleft()
    for name in (prompt_name(result.call_name), None) if result.call_name else (None,):
        for slot in slots:
            both_have_ids = slot.call.id and result.call_id
            if not slot.results and not both_have_ids and name in (None, slot.call.name):
                return slot
    param = f"messages[{result.position}].tool_call_id"
    raise RequestError(f"`{param}` is {quoted(result.call_id)}, which no earlier call has.", param)
