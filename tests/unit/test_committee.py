"""The classifiers, their blend, and refits."""

import re
from concurrent.futures import Executor, Future
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from labelsieve import Loop, Task
from labelsieve.assurance.policy import Policy
from labelsieve.core.errors import ModelError, TaskError
from labelsieve.inputs.schema import Schema
from labelsieve.learners import classifiers, make_learner
from labelsieve.learners.base import Case
from labelsieve.learners.classifiers import classifier_type, registered
from labelsieve.learners.model import CommitteeModel, blended
from labelsieve.learners.options import Options
from labelsieve.serving.parts import Parts
from labelsieve.serving.release import Release
from labelsieve.serving.storage import ReleaseWriter, load_model, pack, unpack
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Input
from tests.support.learning import CLASSES, accuracy, cases, draw, events, taught, training_set


def worded(count, seed):
    records, labels = draw(count, seed)
    pairs = enumerate(zip(records, labels, strict=True))
    return [
        {**r, "text": f"{label * 3} n{row % 9}", "shop": f"s{row % 20}"} for row, (r, label) in pairs
    ], labels


def released(model, version=1):
    return Release(model, "sieve", version, 0, 0.0, Schema(Input()), frozenset(), Policy())


@pytest.mark.parametrize("name", list(registered()))
def test_a_classifier_learns_stays_out_of_sample_and_loads_the_same(name):
    records, labels = worded(520, 0)
    columns = np.array([CLASSES.index(label) for label in labels])
    classifier, batch = classifier_type(name)(Options()), events(records)
    classifier.fit(training_set(batch, columns))
    assert np.mean(classifier.logits.argmax(axis=1) == columns) > 0.95
    loaded = classifier.predictor_type.load(*classifier.predictor.dump())
    assert loaded.logits(batch) == pytest.approx(classifier.predictor.logits(batch))
    shuffled = np.random.default_rng(1).permutation(columns)
    classifier.fit(training_set(batch, shuffled))
    assert np.mean(classifier.logits.argmax(axis=1) == shuffled) < 0.3


@pytest.mark.parametrize("classes", [2, 3])
def test_boosted_trees_sum_as_scikit_learn_sums_them(classes, monkeypatch):
    fitted, fit = [], HistGradientBoostingClassifier.fit
    monkeypatch.setattr(
        HistGradientBoostingClassifier, "fit", lambda *given, **named: fitted.append(fit(*given, **named))
    )
    numbers = np.random.default_rng(2).normal(size=(200, 3))
    batch, boosting = events([{"x": row} for row in numbers.tolist()]), classifier_type("boosting")(Options())
    boosting.fit(training_set(batch, numbers[:, :classes].argmax(axis=1)))
    theirs = fitted[-1].decision_function(boosting.predictor.table.encode(batch)).reshape(200, -1)
    assert boosting.predictor.logits(batch)[:, -theirs.shape[1] :] == pytest.approx(theirs, abs=1e-4)


def test_a_tie_breaker_scores_only_the_events_whose_label_it_could_change():
    rng, asked = np.random.default_rng(0), []
    logits = {"leader": 3 * rng.normal(size=(500, 3)), "minor": rng.uniform(-2, 2, size=(500, 3))}

    def logits_of(name, rows):
        asked.append((name, 500 if rows is None else len(rows)))
        return logits[name] if rows is None else logits[name][rows]

    found, whole = (
        blended(logits_of, {"leader": 1, "minor": 0.1}, {"minor": 4}),
        logits["leader"] + logits["minor"] / 10,
    )
    assert (
        found.argmax(axis=1).tolist()
        == whole.argmax(axis=1).tolist()
        != logits["leader"].argmax(axis=1).tolist()
    )
    assert dict(asked)["minor"] < 100


def test_a_classifier_with_little_say_is_stored_as_a_tie_breaker_unless_the_task_is_audited():
    fit = taught(cases(*worded(100, 0)), classifiers=["gaussian-process", "naive-bayes"])._fit
    fit.committee.weights["naive-bayes"] /= 1000
    fit.committee.find_tie_breakers(replace(fit.data, audited=np.arange(30)))
    assert fit.committee.tie_breakers == {}
    fit.committee.find_tie_breakers(fit.data)
    fit._build_model()
    assert list(CommitteeModel.load(*fit.model.dump()).tie_breakers) == ["naive-bayes"]


def test_the_guides_classifier_joins_from_a_package_of_its_own(tmp_path, monkeypatch, request):
    guide = (Path(__file__).parents[2] / "docs/guides/learners.md").read_text()
    (tmp_path / "centroids.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    group, name, target = re.search(r'entry-points\."(.*)"\]\n(\S+) = "(.*)"', guide).groups()
    (info := tmp_path / "centroids-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: centroids\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    registered.cache_clear()
    request.addfinalizer(registered.cache_clear)
    given = cases(*draw(100, 3), {"ann": 0.2})
    assert name in taught(given).insight().classifiers
    alone = taught(given, page=10, classifiers=[name])
    assert accuracy(alone, *draw(200, 4)) > 0.95
    probe, model = events(draw(5, 5)[0]), alone.model()
    assert unpack(pack(released(model)), SqliteStore(None)).model.probabilities(probe) == pytest.approx(
        model.probabilities(probe)
    )


def test_a_fitted_classifier_can_be_imported_as_predictor():
    assert classifiers.Predictor is classifiers.FittedClassifier


def test_an_unknown_classifier_or_class_is_named():
    with pytest.raises(TaskError, match="'magic' is not installed"):
        taught([], classifiers=["magic"])
    with pytest.raises(TaskError, match="miss_costs: 'frud'"):
        Loop(
            Task.from_dict({"name": "t", "classes": ["ok", "fraud"], "learner": {"miss_costs": {"frud": 5}}})
        )


def test_classifiers_that_add_nothing_rest():
    records, labels = draw(300, 6)
    rng = np.random.default_rng(6)
    chatty = [{**record, "text": " ".join(f"w{n}" for n in rng.integers(50, size=5))} for record in records]
    carriers = taught(cases(chatty, labels, {"ann": 0.2})).insight().classifiers
    assert "naive-bayes" not in carriers
    assert "gaussian-process" in carriers
    assert sum(carriers.values()) == pytest.approx(1)


def test_a_close_rival_stays_once_there_are_audits():
    records, labels = draw(300, 6)
    rng = np.random.default_rng(6)
    chatty = [{**record, "text": " ".join(f"w{n}" for n in rng.integers(50, size=5))} for record in records]
    plain = cases(chatty, labels, {"ann": 0.2})
    audited = [replace(case, audited=row < 40) for row, case in enumerate(plain)]
    before, after = (set(taught(given).insight().classifiers) for given in (plain, audited))
    assert after - before == {"additive", "linear"}
    assert "naive-bayes" not in after


def test_a_useless_column_beside_the_text_costs_nothing():
    def drawn(count, seed, beside):
        rng = np.random.default_rng(seed)
        labels = rng.choice(CLASSES, count).tolist()
        texts = [
            " ".join(f"{rng.choice([c, 'z'], p=[0.3, 0.7])}{rng.integers(20)}" for _ in range(8))
            for c in labels
        ]
        extra = [
            {"one": 1, "noise": rng.normal(), "shop": f"s{rng.integers(3)}"} if beside else {} for _ in texts
        ]
        return [{"text": text, **more} for text, more in zip(texts, extra, strict=True)], labels

    alone, beside = (accuracy(taught(cases(*drawn(200, 7, b))), *drawn(1000, 8, b)) for b in (False, True))
    assert beside > alone - 0.02 > 0.7


def test_a_category_with_a_thousand_values_is_learned():
    def drawn(count, seed):
        rng = np.random.default_rng(seed)
        shops = rng.integers(1000, size=count).tolist()
        return [{"shop": f"s{n}", "x": rng.normal()} for n in shops], [CLASSES[n % 5] for n in shops]

    learner = taught(cases(*drawn(3500, 9)), classifiers=["linear", "forest"])
    assert accuracy(learner, *drawn(500, 10)) > 0.93


@pytest.mark.parametrize("deciding", [lambda n: float(n), lambda n: f"kind {n}"], ids=["number", "category"])
def test_it_is_unsure_when_the_deciding_field_is_blank(deciding):
    rng = np.random.default_rng(11)
    kinds = rng.integers(4, size=200).tolist()
    records = [{"kind": deciding(n), "other": rng.normal()} for n in kinds]
    model = taught(cases(records, [CLASSES[n] for n in kinds])).model()
    probes = [{"other": 0.1}, {"kind": None, "other": 0.1}, {"kind": deciding(2)}]
    confidence = model.probabilities(events(probes)).max(axis=1)
    assert confidence[:2].max() < 0.4
    assert confidence[2] > 0.9


def test_a_blank_that_tells_the_class_is_learned():
    rng = np.random.default_rng(12)
    records = [{"income": rng.normal() if row % 2 else None, "age": rng.normal()} for row in range(200)]
    assert accuracy(taught(cases(records[:100], "ab" * 50)), records[100:], "ab" * 50) > 0.95


def test_a_costly_class_is_missed_less_and_its_confidence_stays_a_probability():
    rng = np.random.default_rng(13)
    rare = rng.random(1400) < 0.1
    records, labels = (
        [{"x": x} for x in rng.normal(1.5 * rare).tolist()],
        np.where(rare, "fraud", "ok").tolist(),
    )

    def predictions(costs):
        loop = Loop(Task.from_dict({"name": "t", "learner": {"miss_costs": costs}}))
        loop.add_examples(records[:400], labels[:400])
        return loop.predict([record for record, each in zip(records[400:], rare[400:], strict=True) if each])

    plain, costly = ([p for p in predictions(costs) if p.label == "fraud"] for costs in ({}, {"Fraud": 10}))
    assert len(costly) > 1.5 * len(plain)
    assert min(p.confidence for p in costly) < 0.2


class Held(Executor):
    """Runs its job when told to."""

    job = None

    def submit(self, work):
        self.job = (work, Future())
        return self.job[1]

    def release(self):
        (work, future), self.job = self.job, None
        future.set_result(work())


def test_an_answer_is_in_use_while_a_refit_runs_and_after_it():
    given, held = cases(*draw(420, 14)), Held()
    learner = taught(given[:310])
    learner.refit_in(held)
    learner.learn(given[310:], CLASSES)
    learner.fit()
    far = events([{"x": [-6, -6, -6, 9, -6]}], "far")
    learner.learn([Case("far", far, 420, trusted="a")], CLASSES)
    learner.fit()
    during = learner.model()
    held.release()
    learner.fit()
    assert learner.model() is not during
    assert [model.probabilities(far).argmax() for model in (during, learner.model())] == [0, 0]


def test_the_stored_model_stands_until_a_large_ledger_is_fitted(monkeypatch):
    monkeypatch.setattr("labelsieve.learners.learner.REFIT_AT_MOST", 100)
    given, held = cases(*draw(330, 15)), Held()
    standing, learner = taught(given[:50]).model(), make_learner("sieve", {}, np.random.default_rng(0))
    learner.refit_in(held, standing)
    learner.learn(given[:320], CLASSES)
    learner.fit()
    assert learner.model() is standing
    learner.learn(given[320:], CLASSES)
    learner.fit()
    assert learner.model() is standing
    held.release()
    learner.fit()
    assert learner.model() is not standing
    assert len(learner.verdicts()) == 330


def test_only_the_parts_that_changed_are_written_and_fetched(monkeypatch):
    given, store, read = cases(*worded(301, 16)), SqliteStore(None), Parts()
    writer = ReleaseWriter(store)
    monkeypatch.setattr("labelsieve.learners.committee.MIN_ROWS_TO_DROP", 1000)
    learner = taught(given[:300], classifiers=["gaussian-process", "naive-bayes"])
    store.take_over()
    moved, put, get = [], store.put, store.get
    monkeypatch.setattr(store, "put", lambda values: (moved.extend(map(len, values.values())), put(values)))
    monkeypatch.setattr(store, "get", lambda name: (moved.append(len(get(name) or b"")), get(name))[1])
    sizes = []
    for version in (1, 2):
        writer.write(released(learner.model(), version))
        loaded, probe = load_model(store, read).model, events(worded(9, 17)[0])
        assert loaded.probabilities(probe) == pytest.approx(learner.model().probabilities(probe))
        sizes.append(sum(moved))
        moved.clear()
        learner.learn([replace(given[300], trusted="a")], CLASSES)
        learner.fit()
    assert sizes[1] < sizes[0] / 4
    put({f"model:{next(iter(read.digests))}": b""})
    with pytest.raises(ModelError, match="part"):
        load_model(store)
    # A later trainer deletes the parts even if the header that listed them is damaged.
    put({"model": b"damaged"})
    assert any(map(get, store.names("model:")))
    ReleaseWriter(store).write(None, whole=True)
    assert not any(map(get, store.names("model:")))
