"""The reasons that a prediction carries."""

import json

import msgspec
import numpy as np
import pytest

from labelsieve import InputError, Loop, Predictor, SieveClassifier, Task
from labelsieve.serving import explanations
from tests.support.command import run
from tests.support.tickets import FILLER, tickets

ROWS, TEAMS = tickets(150)
FIELDS = {"text": ["subject", "body"], "numeric": "amount", "categorical": "plan", "time": "opened"}
NEW = [
    {
        "subject": "Hello",
        "body": "please Refund my account",
        "amount": 20,
        "plan": "pro",
        "opened": "2024-01-03",
    },
    {"subject": "A crash", "body": "help me today", "amount": 50, "opened": "2024-01-04"},
    {"subject": "Hi", "body": "thanks again", "amount": 900.5, "plan": "free", "opened": "2024-01-05"},
]
# A small ticket's team takes both its word and its amount to decide, and a large one's only the amount.
DECISIVE = [
    {("body", "Refund"), ("amount", "20")},
    {("subject", "crash"), ("amount", "50")},
    {("amount", "900.5")},
]


def taught(state=None, fields=FIELDS, rows=ROWS, **routing):
    loop = Loop(Task.from_dict({"name": "tickets", "input": fields, "routing": routing}), state)
    loop.add_examples(rows, TEAMS)
    return loop


def strongest(predictions, counts=(2, 2, 1)):
    pairs = zip(msgspec.to_builtins(list(predictions)), counts, strict=True)
    return [{(reason["field"], reason["value"]) for reason in found["reasons"][:n]} for found, n in pairs]


def test_the_strongest_reason_is_what_decides_the_class(tmp_path):
    with taught(tmp_path, explain=2) as loop:
        found = loop.classify(NEW)
        assert strongest(found) == DECISIVE
        assert found.to_frame()["reasons"][2][0]["field"] == "amount"
    for each in found:
        weights = [reason.weight for reason in each.reasons]
        assert len(weights) <= 2
        assert weights == sorted(weights, reverse=True)
        assert min(weights) > 0
    with Predictor(tmp_path) as predictor:
        assert strongest(predictor.predict(NEW)) == DECISIVE
        assert predictor.predict(NEW, explain=0)[0].reasons is None
        with pytest.raises(InputError, match="up to 20"):
            predictor.predict(NEW, explain=-1)


def test_nothing_is_worked_out_unless_it_is_asked_for(tmp_path, monkeypatch):
    (file := tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, NEW)))
    with monkeypatch.context() as patch, taught(tmp_path / "state") as loop:
        patch.delattr(explanations, "Occlusion")
        assert loop.classify(NEW)[0].reasons is None
        loop.save()
        assert "reasons" not in run("predict", file, "--state", tmp_path / "state").stdout
    lines = run("predict", file, "--state", tmp_path / "state", "--explain").stdout.splitlines()
    assert strongest(map(json.loads, lines)) == DECISIVE


def test_a_words_weight_is_the_fall_in_log_odds_without_it():
    small = [(row["body"], team) for row, team in zip(ROWS, TEAMS, strict=True) if team != "fraud"]
    model = SieveClassifier().fit(*map(list, zip(*small, strict=True)))
    (reason, *_) = model.explain(["refund please, REFUND today"])[0].reasons
    billing, bug = model.predict_proba(["refund please, REFUND today", "please, today"]).T
    whole, without = np.log(billing / bug)
    assert (reason.value, reason.weight) == ("refund", pytest.approx(whole - without, abs=0.01))
    # So many different words are searched in groups.
    long = " ".join([*(f"w{n}" for n in range(300)), "crash", *FILLER])
    assert model.explain([long], 1)[0].reasons[0].value == "crash"
    assert model.explain([""])[0].reasons == []


def test_a_field_is_named_as_the_event_spells_it_and_a_quoted_number_is_a_number():
    rows = [{"Order": {"Amount": row["amount"]}, "text": row["body"]} for row in ROWS]
    with taught(fields={}, rows=rows) as loop:
        new = [{"Order": {"Amount": amount}, "text": "hello"} for amount in (900, "900")]
        assert strongest(loop.predict(new, explain=1), (1, 1)) == [{("Order.Amount", "900")}] * 2


def test_one_of_many_columns_is_found():
    X = np.random.default_rng(0).normal(size=(300, 80))
    X[:, 57] = np.sign(X[:, 57])
    model = SieveClassifier().fit(X, X[:, 57] > 0)
    assert {found.reasons[0].field for found in model.explain(X[:20])} == {"x57"}


def test_the_fields_that_matter_overall():
    with taught() as loop:
        loop.save()
        release = loop.trainer.release
    shares = explanations.field_importances(release, release.schema.batch(tickets(50, seed=1)[0]))
    assert set(list(shares)[:2]) == {"body", "amount"}
    assert max(shares.get(name, 0) for name in ("plan", "opened", "subject")) < 0.05 < shares["body"]
