"""Encoding the shortlists that scorers leave in Redis for the trainer."""

import msgspec

from labelsieve.assurance.draws import Draws
from labelsieve.core.messages import Event
from labelsieve.inputs.schema import Schema
from labelsieve.serving.deferral import CallCounts
from labelsieve.serving.shortlist import Shortlist, events_of

UNREADABLE_MODEL = "unreadable_model"


class _Packed(msgspec.Struct):
    candidates: list[Event]
    sample: list[Event]
    draws: Draws
    unfamiliar: list[Event]
    calls: CallCounts | None = None


def pack_shortlist(shortlist: Shortlist) -> bytes:
    candidates, sample = events_of(shortlist.candidates), events_of(shortlist.sample)
    packed = _Packed(candidates, sample, shortlist.draws, shortlist.unfamiliar, shortlist.calls)
    return msgspec.json.encode(packed)


def unpack_shortlist(packed: bytes, fields: Schema) -> Shortlist:
    try:
        shortlist = msgspec.json.decode(packed, type=_Packed)
    except ValueError:
        return Shortlist()
    candidates, sample = fields.of_events(shortlist.candidates), fields.of_events(shortlist.sample)
    return Shortlist(candidates, sample, shortlist.draws, shortlist.unfamiliar, calls=shortlist.calls)
