"""Predicting with a release. The scorer, `Loop`, the desk and the command line all predict through here."""

import logging
import threading
import time
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Self

from labelsieve.core.batch import EMPTY, Batch, in_parts
from labelsieve.core.errors import ModelError, StoreError
from labelsieve.core.messages import Prediction
from labelsieve.inputs.files import load_file
from labelsieve.inputs.frames import FrameOrigin, Records, as_frame, records_of
from labelsieve.learners import learner_for
from labelsieve.ledger.store import Store, stored_task
from labelsieve.serving.explanations import reasons
from labelsieve.serving.exported_model import Manifest, ModelFile, is_model_file
from labelsieve.serving.prediction_list import Predictions
from labelsieve.serving.release import Release
from labelsieve.serving.scores import RawScores, Scores
from labelsieve.serving.storage import StoredRelease
from labelsieve.stores.sqlite import SqliteStore

FOLLOW_SECONDS = 1.0
"""How often a store is checked for a newer release."""

log = logging.getLogger(__name__)


class Predictor:
    """Turns records into predictions. It writes nothing, and threads may share one.

    Given a model file, it predicts with that model, and needs nothing else. Given the state folder of an
    embedded task, it follows the latest model that is stored there. For a task in Redis, use
    `labelsieve.predictor_for`.
    """

    def __init__(self, state: str | Path | Store | Release | None) -> None:
        self._stored = StoredRelease()
        self._store: Store | None = None
        self.manifest: Manifest | None = None
        """What a model file says about itself: its task, version, classes and dated certificate."""
        if isinstance(state, str | Path) and is_model_file(path := Path(state)):
            loaded = ModelFile.read(path, path)
            loaded.warn_if_old(path)
            state, self.manifest = loaded.release, loaded.manifest
        if state is None or isinstance(state, Release):
            self._stored.release = state
            return
        self._store = state if isinstance(state, Store) else SqliteStore(state, create=False)
        # This checks the task's learner, and tells it where the task's encoder is.
        learner_for(stored_task(self._store))
        self._stored.refresh(self._store)
        self._refreshed_at = time.monotonic()
        self._refreshing = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def release(self) -> Release:
        if (release := self._stored.release) is None:
            raise ModelError("there is no model yet, as nothing has been labelled")
        return release

    def predict(self, records: Records, *, explain: int | None = None) -> Predictions:
        """Predict each row of a data frame, or each dict of an iterable.

        `explain` is how many reasons each prediction carries. By default it is the task's `routing.explain`.
        While the store is unreachable, the last model answers.
        """
        self._refresh()
        # Another thread may refresh meanwhile, and one release must both read and score the records.
        fixed, frame = Predictor(self.release.explaining(explain)), as_frame(records)
        events = fixed.read(frame or records)
        return Predictions(fixed.predict_batch(events), frame.origin if frame else FrameOrigin())

    def read(self, records: Records, *, warn: bool = True) -> Batch:
        """Parse records as the model's input. A record with no id is numbered from 1.

        With `warn`, the columns that a frame lacks are logged.
        """
        schema, frame = self.release.schema, as_frame(records)
        if frame and not len(frame.table):
            return EMPTY
        if frame:
            # One blank row among millions must not stop a job. The model fills in its blanks as usual.
            used = frame.select(set(schema.used_columns(frame.table.column_names)))
            events = load_file(used.flattened(schema), schema, blank_rows=True, warn=warn).events
        else:
            events = schema.batch(records_of(records)[0])
        # One call may well lack an optional field, so this raises only if it has none of the model's.
        if events.features or not schema.named:
            schema.lacks(events, self.release.features)
        return events

    def predict_batch(self, events: Batch) -> list[Prediction]:
        """One prediction for each event of a batch, which may be of any size."""
        return [
            prediction
            for part in in_parts(events)
            for prediction in self.assess(part)[0].predictions(part, self.release.schema, repeat(None))
        ]

    def assess(self, events: Batch) -> tuple[Scores, RawScores]:
        """A batch's predictions in columns, and the model's raw output from which they were made."""
        release = self.release
        raw = RawScores.of(release, events)
        scores = Scores.of(release, raw)
        if release.explain:
            scores = replace(scores, reasons=partial(reasons, release, events, raw.columns))
        return scores, raw

    def close(self) -> None:
        """Let go of the state folder or of Redis. Leaving a `with` block does this too."""
        if self._store:
            self._store.close()

    def _refresh(self) -> None:
        if self._store is None or time.monotonic() - self._refreshed_at < FOLLOW_SECONDS:
            return
        if self._refreshing.acquire(blocking=False):
            try:
                self._stored.refresh(self._store)
            except (StoreError, ModelError) as error:
                log.warning("cannot read the latest model: %s", error)
            finally:
                self._refreshed_at = time.monotonic()
                self._refreshing.release()
