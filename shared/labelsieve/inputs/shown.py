"""An event as whoever answers sees it: the fields that the model reads, and no others."""

from collections.abc import Iterator
from typing import Any

from labelsieve.core.batch import Record
from labelsieve.inputs.fields import Fields, as_paths
from labelsieve.inputs.values import fold, lookup
from labelsieve.task import Input


class ShownFields:
    def __init__(self, spec: Input) -> None:
        self.fields = Fields(spec)
        self._hidden = {
            fold(path) for path in (spec.label, spec.outcome or spec.label, *as_paths(spec.ignore))
        }

    def of(self, data: Record) -> tuple[dict[str, str], Record]:
        """The texts and the other values, by their paths."""
        fields, record = self.fields, self.without_hidden(data)
        text = {path: _text(value) for path in fields.text if (value := lookup(record, path)) is not None}
        if fields.named:
            table = {
                path: lookup(record, path) for path in (*fields.categorical, *fields.numeric, *fields.time)
            }
        else:
            table = dict(self._features(record, ""))
        return text, {path: value for path, value in table.items() if value is not None}

    def without_hidden(self, record: Record, parent: str = "") -> Record:
        return {
            key: self.without_hidden(value, f"{parent}{key}.") if isinstance(value, dict) else value
            for key, value in record.items()
            if fold(parent + key) not in self._hidden
        }

    def _features(self, record: Record, parent: str) -> Iterator[tuple[str, Any]]:
        for key, value in record.items():
            if self.fields.is_reserved(path := parent + key):
                continue
            if isinstance(value, dict):
                yield from self._features(value, f"{path}.")
            else:
                yield path, value


def _text(value: Any) -> str:
    return (
        "\n".join(str(part) for part in value if part is not None) if isinstance(value, list) else str(value)
    )
