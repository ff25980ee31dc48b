"""The state that postprocessing keeps between batches."""

from dataclasses import dataclass, field

from mistral_triton.errors import RequestError
from mistral_triton.postprocessing.direct_reply import DirectReply
from mistral_triton.postprocessing.open_reply import OpenReply
from mistral_triton.postprocessing.parser.token_table import TokenTable
from mistral_triton.wire.jobs import Batch, RollCall, Stop
from mistral_triton.wire.updates import Update


@dataclass
class Channel:
    next_number: int = 0
    missed_roll_calls: int = 0
    replies: dict[str, OpenReply] = field(default_factory=dict)
    direct: DirectReply | None = None


class Channels:
    def __init__(self, table: TokenTable) -> None:
        self._table = table
        self._open: dict[str, Channel] = {}
        self.stops: list[Stop] = []  # for the engine, once the clients have their text

    def parse(self, batch: Batch) -> tuple[list[Update], DirectReply | None]:
        channel = self._open.pop(batch.channel, None) or Channel()
        if batch.number != channel.next_number:
            raise RequestError("Part of the reply was lost inside Triton.", status=500)
        channel.next_number += 1
        updates = []
        for piece in batch.pieces:
            if piece.delivery:
                channel.replies[piece.key] = OpenReply(self._table, piece.delivery)
                channel.direct = None if batch.is_feed else DirectReply(piece.delivery)
            reply = channel.replies[piece.key]
            if update := reply.update(piece):
                updates.append(update)
                if update.finish and not piece.end:
                    self.stops.append(Stop(piece.key, piece.choice))
            if not reply.pieces_to_come:
                del channel.replies[piece.key]
        if not batch.is_last:
            self._open[batch.channel] = channel
        return updates, channel.direct

    def answer(self, roll_call: RollCall) -> dict[str, int]:
        """How many batches have arrived on each channel. Forgets those that the engine closed."""
        listed = set(roll_call.channels)
        for key, channel in list(self._open.items()):
            channel.missed_roll_calls = 0 if key in listed else channel.missed_roll_calls + 1
            # A channel that has only just closed may still have its last batch on the way.
            if channel.missed_roll_calls > 10:
                del self._open[key]
        return {key: channel.next_number for key, channel in self._open.items()}
