"""A label is judged without its copies, and changed only on evidence about its own row."""

import json
import re

import numpy as np
import pytest

from labelsieve import clean
from labelsieve.core.messages import Vote
from labelsieve.learners import copies
from labelsieve.learners.base import Case
from labelsieve.learners.classifiers import registered
from tests.support.command import run
from tests.support.learning import CLASSES, cases, draw, events, taught


def saved(folder, records, labels):
    rows = [json.dumps({**record, "label": label}) for record, label in zip(records, labels, strict=True)]
    (path := folder / "rows.jsonl").write_text("\n".join(rows))
    return path


def every_tenth_wrong(labels):
    others = [CLASSES[(CLASSES.index(label) + 1 + row // 10 % 4) % 5] for row, label in enumerate(labels)]
    return [label if row % 10 else others[row] for row, label in enumerate(labels)]


def texts(count):
    rng = np.random.default_rng(0)
    labels = rng.choice(CLASSES, count).tolist()
    filler = ["".join(rng.choice(list("fghijklmnop"), 6)) for _ in range(1000)]
    words = [
        [*(f"{label * 3}{n}" for n in rng.integers(8, size=4)), *rng.choice(filler, 8)] for label in labels
    ]
    return [{"text": " ".join(each)} for each in words], labels


def with_near_copies(records):
    """Each record three times: numbers are measured again, and texts are quoted in a reply."""
    rng = np.random.default_rng(1)
    return records + [
        {"text": f"Re: {record['text']} {ending}"}
        if "text" in record
        else {"x": rng.normal(record["x"], 0.02).tolist()}
        for ending in ("thanks, Ann", "any news?")
        for record in records
    ]


@pytest.mark.parametrize("classifier", list(registered()))
@pytest.mark.parametrize("page", [1000, 60], ids=["at once", "in the loop"])
def test_near_copies_do_not_vouch_for_each_other(classifier, page, monkeypatch):
    monkeypatch.setattr("labelsieve.learners.classifiers.trees.MIN_ROWS", 0)
    monkeypatch.setattr("labelsieve.learners.classifiers.centroid.NearestCentroid.suits", lambda *_: True)
    records, truths = texts(200) if classifier in ("naive-bayes", "linear") else draw(200, 0)
    given = cases(with_near_copies(records), every_tenth_wrong(truths) * 3)
    learner = taught(given, page=page, classifiers=[classifier])
    verdicts, predicted = learner.verdicts(), learner.out_of_sample([case.key for case in given])
    suspect = np.array([verdicts[case.key].suspect for case in given])
    alone = taught(given[:200], classifiers=[classifier]).verdicts()
    assert suspect[::10].mean() >= np.mean([alone[case.key].suspect for case in given[:200:10]]) - 0.15 > 0.5
    assert np.delete(suspect, np.s_[::10]).mean() < 0.03
    assert np.mean(np.array([label for label, _ in predicted.values()])[::10] == (truths * 3)[::10]) >= 0.9


@pytest.mark.parametrize("records", [draw(100, 0)[0], texts(100)[0]], ids=["numbers", "texts"])
def test_copies_are_grouped_across_blocks_and_nothing_else_is(records, monkeypatch):
    monkeypatch.setattr(copies, "BLOCK_ROWS", 150)
    batch = events(records * 3)
    assert np.mean(copies.Copies.find(batch, batch).groups == np.arange(300) % 100) > 0.93


def test_copies_that_were_made_at_other_times_do_not_vouch_for_each_other(tmp_path):
    records, truths = draw(100, 0)
    timed = [
        record | {"at": f"2024-03-{1 + row % 28:02}T{row * 7 % 24:02}:00:00"}
        for row, record in enumerate(records * 3)
    ]
    found = clean(saved(tmp_path, timed, every_tenth_wrong(truths) * 3))
    assert np.mean([row.suspicion > 0.5 for row in found.rows[::10]]) > 0.8


@pytest.mark.parametrize(("kinds", "field"), [(60, "shop"), (10, "text")])
def test_events_that_recur_by_nature_still_judge_each_other(kinds, field):
    rows = range(kinds * (7 if field == "shop" else 29))
    records = [{field: "".join(np.random.default_rng(row % kinds).choice(list("fghijk"), 9))} for row in rows]
    truths = [CLASSES[row % 5] for row in rows]
    given = ["a" if row % 23 == 0 else truth for row, truth in zip(rows, truths, strict=True)]
    assert [verdict.label for verdict in taught(cases(records, given)).verdicts().values()] == truths


def test_a_small_class_is_not_changed_for_being_small(tmp_path):
    rng, rare = np.random.default_rng(0), np.arange(600) % 14 == 0
    records = [{"x": x, "y": rng.normal()} for x in rng.normal(1.2 * rare).tolist()]
    found = clean(saved(tmp_path, records, np.where(rare, "rare", "usual").tolist()))
    assert found.predictive
    assert sum(row.label != "rare" or row.suspicion > 0.5 for row in found.rows[::14]) <= 4


def test_clean_says_so_when_the_columns_predict_nothing(tmp_path):
    records, labels = draw(400, 0)
    labels = np.random.default_rng(0).permutation(["a"] * 340 + ["b"] * 60).tolist()
    said = run("clean", saved(tmp_path, records, labels), tmp_path / "out.jsonl").stdout
    assert "do not predict the labels" in " ".join(said.split())
    assert [json.loads(line)["label"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == labels


@pytest.mark.parametrize(
    "derive",
    [
        lambda label, row: f"queue {label}",
        lambda label, row: CLASSES.index(label),
        lambda label, row: CLASSES.index(label) + row / 1000,
        lambda label, row: f"{label}-{row // 10 % 2}",
        lambda label, row: "front" if label in "ab" else "back",
    ],
    ids=["name", "code", "score", "finer", "coarser"],
)
def test_a_column_that_is_derived_from_the_label_is_named_and_left_out(tmp_path, derive):
    records, truths = draw(200, 0)
    labels = every_tenth_wrong(truths)
    # `hint` follows the truth and not the label, so it is evidence and stays.
    records = [
        {**record, "team": derive(labels[row], row), "hint": truths[row]}
        for row, record in enumerate(records)
    ]
    said = run("clean", saved(tmp_path, records, labels), tmp_path / "out.jsonl").output
    assert re.search(r"Left out 'team'|team.*gives the label away", said)
    assert "Left out 'hint'" not in said
    assert [json.loads(line)["label"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == truths


def test_the_model_overrules_an_answer_only_once_it_has_predicted_many():
    records, labels = draw(80, 1)
    odd = Case("odd", events([records[0]], "odd"), 0, (Vote("ann", "a" if labels[0] != "a" else "b"),))
    given = cases(records, labels)[1:]
    early, late = (taught([odd, *given[:count]]).verdicts()["odd"] for count in (19, 79))
    assert (early.label, late.label) == (odd.votes[0].label, labels[0])
