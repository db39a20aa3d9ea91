"""Reasons at the desk: beside a doubted label, and from POST /api/predict."""

import pytest
from labelsieve_services.desk import evidence

from labelsieve.core.messages import Question, question_id
from tests.integration.test_desk_api import with_rig

WORDS = ("today", "again", "please", "help", "now", "urgent")
TEXTS = {
    f"{one} {topic} {two}": label
    for topic, label in (("invoice", "billing"), ("crash", "bug"))
    for one in WORDS
    for two in WORDS
}
MISFILED = {f"{word} invoice {word}" for word in WORDS}


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    monkeypatch.setattr(evidence, "REASONS_SECONDS", float("inf"))


def teach(rig):
    texts = TEXTS | dict.fromkeys(MISFILED, "bug")
    rig.loop.maintenance.import_labels([{"text": text} for text in texts], texts.values(), labeller="agency")


def ask_about(rig, chosen, purpose):
    events = [label.event for label in rig.loop.labels() if chosen(label.event.data["text"])]
    rig.loop.trainer.restore(
        [Question(question_id(e.key, purpose, 0), "expert", purpose, e, (), 0, 1e12) for e in events]
    )


@with_rig
async def test_a_doubted_label_has_reasons_and_neighbours_unless_a_question_is_open(rig):
    teach(rig)
    _, words = await rig.page("expert", "/labels?show=doubted")
    assert words.count("For billing : invoice") == len(MISFILED)
    assert words.count("Similar, labelled billing : ") == 3 * len(MISFILED)
    ask_about(rig, lambda text: "invoice" in text and text not in MISFILED, "audit")
    _, words = await rig.page("expert", "/labels?show=doubted")
    assert words.count("Similar, labelled") == words.count("Similar, labelled bug") == 3 * len(MISFILED)
    ask_about(rig, MISFILED.__contains__, "review")
    _, words = await rig.page("expert", "/labels?show=doubted")
    assert "now invoice now" in words
    assert "For billing" not in words
    assert "Similar" not in words


@with_rig
async def test_a_request_may_ask_for_reasons(rig):
    teach(rig)
    rig.tokens["router"] = rig.accounts.add_script("router", "predictor")
    assert "reasons" not in await rig.post("router", "predict", text="a crash")
    for value in ("1", "true"):
        found = await rig.post("router", f"predict?explain={value}", text="a crash")
        assert (found["label"], found["reasons"][0]["value"]) == ("bug", "crash")
    for value in ("21", "many"):
        assert "up to 20" in (await rig.post("router", f"predict?explain={value}", 400, text="a"))["error"]
