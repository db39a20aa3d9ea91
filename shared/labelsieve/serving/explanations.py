"""The reasons for a prediction, found by occlusion: take a field or a word out, and predict again.

It needs only a model's probabilities, so one method serves every classifier and the committee as a whole.
A word is taken out by deleting it. A field is taken out by giving it the values of a few typical events in
turn, and averaging the probabilities, as SHAP does.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from labelsieve.core.batch import ROWS_AT_A_TIME, Batch, Floats, Ints, Record
from labelsieve.core.messages import Reason
from labelsieve.core.values import as_text, fold, leaves
from labelsieve.inputs.records import lookup
from labelsieve.inputs.schema import Schema
from labelsieve.learners.base import Model
from labelsieve.serving.release import Release

T = TypeVar("T")

STAND_INS = 32
"""How many typical events lend their values to a field that is taken out."""
MAX_TRIALS = 64
"""An event with more fields and words than this has them tried in groups first, and then the best groups'."""
SHARE_KEPT = 4
"""One group in this many is searched further."""
CANDIDATES = 2
"""How many parts are candidates for each reason. More than two found no truer reasons."""
EVENTS_AT_A_TIME = 256
CHARACTERS_AT_A_TIME = 4_000_000
LEAST_CHANCE = 1e-30
PLACES = 3

# Chinese, Japanese and Thai put no spaces between words, so two characters count as one. So does an emoji.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff"
_LETTER = f"(?:[^\\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])"
_WORD = re.compile(
    f"([{_UNSPACED}]{{1,2}}|{_LETTER}+(?:['’]{_LETTER}+)*|[\u2600-\u27bf\U0001f300-\U0001faff])"
)


@dataclass(frozen=True, slots=True)
class Word:
    """A word of an event's text, in lower case. Taking it out deletes it wherever it stands."""

    text: str


Part = str | Word
"""What can be taken out of an event: a field, by its name, or a word."""
Trial = tuple[int, Sequence[Part]]
"""The row of an event, and the parts to take out of it together."""


class Occlusion:
    """Predicts the events of one batch with some of their parts taken out."""

    def __init__(self, model: Model, schema: Schema, events: Batch, stand_ins: int = STAND_INS) -> None:
        self._model, self._schema = model, schema
        background = model.background().span(0, stand_ins)
        # A quoted number arrives as a category, and must leave as a number does.
        quoted = [name for name in events.categories if name in background.names]
        names = tuple(dict.fromkeys([*events.names, *quoted]))
        self._events = events = replace(events.without(quoted), names=names, numbers=events.columns(names))
        self._draws = max(1, len(background))
        self._numbers = background.aligned(names) if len(background) else np.full((1, len(names)), np.nan)
        self._categories = {
            name: np.array(background.categories.get(name, [None] * self._draws), dtype=object)
            for name in events.categories
        }
        times = {f"{path}[{part}]": path for path, parts in schema.time.items() for part in parts}
        self._fields = [times.get(name, name) for name in names]
        """The field of each column of numbers. A time has several."""
        self._columns: dict[Part, list[int]] = defaultdict(list)
        for column, field in enumerate(self._fields):
            self._columns[field].append(column)
        self._pieces = [_WORD.split(text) for text in events.texts or ()]
        """Each text cut into pieces, of which every second one is a word."""
        self._places: list[dict[Part, list[int]]] = [{} for _ in self._pieces]
        for pieces, places in zip(self._pieces, self._places, strict=True):
            for place in range(1, len(pieces), 2):
                places.setdefault(Word(pieces[place].lower()), []).append(place)

    def fields(self, row: int) -> list[Part]:
        """The fields, other than texts, in which this event has a value."""
        events = self._events
        present = [self._fields[column] for column in np.flatnonzero(~np.isnan(events.numbers[row]))]
        present += [self._schema.image] if self._schema.image and events.images and events.images[row] else []
        return [*dict.fromkeys(present + [name for name, values in events.categories.items() if values[row]])]

    def words(self, row: int) -> list[Part]:
        return list(self._places[row]) if self._places else []

    def probabilities(self, trials: Sequence[Trial]) -> Floats:
        """For each trial, the classes' probabilities with its parts taken out."""
        found = np.empty((len(trials), len(self._model.classes)))
        has_fields = np.array([any(isinstance(part, str) for part in parts) for _, parts in trials], bool)
        longest = max(map(len, self._events.texts or [""]))
        size = min(ROWS_AT_A_TIME, CHARACTERS_AT_A_TIME // (longest + 1))
        for chosen, draws in ((has_fields, self._draws), (~has_fields, 1)):
            for numbers in _in_lists(np.flatnonzero(chosen).tolist(), max(1, size // draws)):
                chances = self._model.probabilities(self._altered([trials[n] for n in numbers], draws))
                found[numbers] = chances.reshape(len(numbers), draws, -1).mean(axis=1, dtype=float)
        return found

    def reason(self, row: int, part: Part, weight: float) -> Reason:
        """Name a part as the event's record spells it."""
        events, schema, record = self._events, self._schema, self._events.records[row]
        if isinstance(part, Word):
            word = self._pieces[row][self._places[row][part][0]]
            field = next((path for path in schema.text if part in words_at(record, path)), schema.text[0])
            return Reason(field, word, weight)
        if part == schema.image:
            return Reason(part, "", weight)
        if part in schema.time:
            value = lookup(record, part)
        elif part in events.categories and events.categories[part][row]:
            value = events.categories[part][row]
        else:
            value = float(events.numbers[row, self._columns[part][0]])
        field = spelling(record, part)
        return Reason(field, as_text(record.get(field, value)) or "", weight)

    def _altered(self, trials: Sequence[Trial], draws: int) -> Batch:
        """The trials' events without their parts, each once for every one of `draws` stand-ins."""
        events, rows = self._events, [row for row, _ in trials]
        taken = np.zeros((len(trials), 1, len(events.names)), dtype=bool)
        categories = {
            name: np.array([values[row] for row in rows], dtype=object)[:, None].repeat(draws, axis=1)
            for name, values in events.categories.items()
        }
        texts, images = [], []
        for number, (row, parts) in enumerate(trials):
            pieces = self._pieces[row].copy() if self._pieces else []
            for part in parts:
                if isinstance(part, Word):
                    for place in self._places[row][part]:
                        pieces[place] = ""
                        pieces[place + 1] = pieces[place + 1].removeprefix(" ")
                    continue
                taken[number, 0, self._columns[part]] = True
                if part in categories:
                    categories[part][number] = self._categories[part][:draws]
            texts += ["".join(pieces)] * draws
            images += [
                events.images[row] if events.images and self._schema.image not in parts else b""
            ] * draws
        numbers = np.where(taken, self._numbers[:draws], events.numbers[rows, None])
        return replace(
            events.without([*events.names, *events.categories]).pick(np.repeat(rows, draws)),
            names=events.names,
            numbers=numbers.reshape(len(texts), len(events.names)),
            categories={name: values.ravel().tolist() for name, values in categories.items()},
            texts=texts if self._pieces else None,
            images=images if events.images else None,
        )


def reasons(release: Release, events: Batch, columns: Ints) -> list[list[Reason]]:
    """For each event, the `release.explain` parts that most speak for the class in its column."""
    return [
        found
        for start in range(0, len(events), EVENTS_AT_A_TIME)
        for found in _reasons(
            release, events.span(start, start + EVENTS_AT_A_TIME), columns[start : start + EVENTS_AT_A_TIME]
        )
    ]


def _reasons(release: Release, events: Batch, columns: Ints) -> list[list[Reason]]:
    occlusion, rows, count = (
        Occlusion(release.model, release.schema, events),
        range(len(events)),
        release.explain,
    )
    whole = _log_odds(occlusion.probabilities([(row, ()) for row in rows]), columns)

    def ranked(choices: Mapping[int, list[list[Part]]]) -> dict[int, list[tuple[float, list[Part]]]]:
        """By row, its sets of parts with the fall in log-odds that each causes, largest first."""
        trials = [(row, parts) for row in choices for parts in choices[row]]
        owners = np.array([row for row, _ in trials], dtype=np.intp)
        falls = iter((whole[owners] - _log_odds(occlusion.probabilities(trials), columns[owners])).tolist())
        return {
            row: sorted(zip(islice(falls, len(own)), own, strict=True), key=lambda pair: -pair[0])
            for row, own in choices.items()
        }

    # 1. Find the parts that are strongest alone. Where there are many, try groups of them first.
    searched = {row: occlusion.fields(row) + occlusion.words(row) for row in rows}
    weights: dict[int, dict[Part, float]] = {}
    while searched:
        groups = {
            row: list(_in_lists(parts, -(-len(parts) // MAX_TRIALS))) for row, parts in searched.items()
        }
        for row, best in ranked(groups).items():
            if len(best) < len(searched.pop(row)):
                searched[row] = [
                    part for _, group in best[: max(len(best) // SHARE_KEPT, count)] for part in group
                ]
            else:
                rounded = ((part, round(fall, PLACES)) for fall, (part,) in best[: CANDIDATES * count])
                weights[row] = {part: fall for part, fall in rounded if fall > 0}
    # 2. Choose among them, one at a time, those that together lower the label most.
    chosen = {row: list(weights[row])[: 1 if len(weights[row]) > count else count] for row in rows}
    for _ in range(count - 1):
        more = {
            row: [[*parts, part] for part in weights[row] if part not in parts]
            for row, parts in chosen.items()
            if len(weights[row]) > count
        }
        chosen |= {row: best[0][1] for row, best in ranked(more).items()}
    return [
        [occlusion.reason(row, part, weight) for part, weight in weights[row].items() if part in chosen[row]]
        for row in rows
    ]


def field_importances(release: Release, events: Batch) -> dict[str, float]:
    """For each field, most important first: the share of the probability that moves when it is taken out.

    It is the mean over these events. A text counts as one field, and so does a list.
    """
    occlusion, moved = Occlusion(release.model, release.schema, events), defaultdict[str, float](float)
    whole = occlusion.probabilities([(row, ()) for row in range(len(events))])
    for row, record in enumerate(events.records):
        fields: dict[str, list[Part]] = defaultdict(list)
        for name in map(str, occlusion.fields(row)):
            fields[spelling(record, name if name in record else name.partition("[")[0])].append(name)
        for path in release.schema.text:
            fields[path] += filter(words_at(record, path).__contains__, occlusion.words(row))
        trials = [(row, parts) for parts in fields.values()]
        changes = np.abs(occlusion.probabilities(trials) - whole[row]).sum(axis=1) / 2
        for name, change in zip(fields, changes.tolist(), strict=True):
            moved[name] += change / len(events) if fields[name] else 0
    return {name: share for name, share in sorted(moved.items(), key=lambda item: -item[1]) if share}


def words_at(record: Record, path: str) -> set[Part]:
    value = lookup(record, path)
    return {Word(word.lower()) for word in _WORD.findall("" if value is None else str(value))}


def spelling(record: Record, name: str) -> str:
    """A feature's name as the record writes it, since a task that names no features folds their case."""
    return name if name in record else next((path for path, _ in leaves(record) if fold(path) == name), name)


def _log_odds(probabilities: Floats, columns: Ints) -> Floats:
    # The other classes are added up, as 1 minus a probability near 1 would keep no digits.
    own = np.arange(probabilities.shape[1]) == columns[:, None]
    chances, rest = (probabilities.sum(axis=1, where=mask).clip(LEAST_CHANCE) for mask in (own, ~own))
    return np.asarray(np.log(chances / rest))


def _in_lists(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk
