"""Notice clients that have gone.

Triton does not tell a running step that its ensemble request was cancelled. It only stops
delivering that step's responses. So the engine asks postprocessing what has arrived. The question
waits in the same queue as the batches, so a slow server is never mistaken for a hang-up.
"""

import logging
from collections.abc import Callable
from threading import Event, Thread

from mistral_triton.engine.outbox import Outbox
from mistral_triton.wire.jobs import Roll, RollCall, Stop

_ROLL_CALL_SECONDS = 0.15
_log = logging.getLogger(__name__)


class HangUpWatch:
    def __init__(self, outbox: Outbox, ask: Callable[[RollCall], Roll]) -> None:
        self._outbox = outbox
        self._ask = ask
        self._closed = Event()
        Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        sent_earlier: dict[str, int] = {}
        roll = Roll({}, 0, 0)
        while not self._closed.wait(_ROLL_CALL_SECONDS):
            sent = self._outbox.batches_sent()
            if not sent and not roll.open_channels:
                continue
            try:
                roll = self._ask(RollCall(list(sent)))
            except ConnectionError as error:  # as while Triton shuts down: let the streams finish
                _log.warning("Hang-ups go unnoticed while postprocessing is away: %s", error)
                self._closed.wait(5)
                continue
            # Batches from a round ago have had time to reach the queue.
            for key, count in sent_earlier.items():
                if roll.batches_arrived.get(key, 0) < count:
                    self._outbox.stop(Stop(key))
            sent_earlier = sent
