"""The rows on text."""

import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.pretrained.vectors import CachedVectors
from labelsieve import Loop, Task
from labelsieve.assurance.quality import accuracy
from labelsieve.core.messages import Vote
from labelsieve.evaluation.datasets import Dataset, load_dataset
from labelsieve.evaluation.simulate import simulate, spread
from labelsieve.evaluation.teaching import taught
from labelsieve.features.embeddings import sentence_encoder
from labelsieve.inputs.labelled import Labelled
from labelsieve.inputs.schema import Schema
from labelsieve.learners import make_learner
from labelsieve.learners.base import Case, Model
from labelsieve.ledger.ledger import all_histories
from labelsieve.stores.sqlite import SqliteStore
from labelsieve.task import Input

MINILM, E5 = "Xenova/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LANGUAGES = ("italian", "chinese", "japanese")
TOPICS = ("ai", "emotion", "food", "gossip", "history", "literature", "money", "movies", "politics", "sports")

TEST_ROWS = 2000

Row = dict[str, float]


def cpu_seconds() -> float:
    """This process's CPU time, with that of its children that have ended."""
    return sum(os.times()[:4])


def loaded(name: str, encoder: str) -> tuple[Dataset, CachedVectors]:
    data = load_dataset(name)
    texts = [*data.train.events.texts, *data.test.events.texts]
    return data, CachedVectors(name, sentence_encoder(encoder), texts)


def drawn(data: Dataset, count: int | None, seed: int) -> Labelled:
    return data.train.take(np.random.default_rng(seed).permutation(len(data.train))[:count])


def gold_labels(name: str, count: int | None, encoder: str, seed: int, *, fine_tune: bool) -> Row:
    """Accuracy on true labels drawn at random. The seconds include encoding them, though that is cached."""
    data, vectors = loaded(name, encoder)
    train, learner = drawn(data, count, seed), {"encoder": encoder, "fine_tune": fine_tune}
    started = cpu_seconds() - vectors.seconds_each * len(train)
    with Loop(Task.from_dict({"name": "gold", "seed": seed, "learner": learner})) as loop:
        loop.add_examples(list(train.events.records), train.labels)
        loop.predict(train.events.records[:1])
        frozen = loop.trainer.release.model
        loop.finish()
        seconds, served = cpu_seconds() - started, loop.trainer.release.model
    row = {"frozen": 100 * accuracy(frozen, data.test), "seconds": seconds}
    return row | (
        {"served": 100 * accuracy(served, data.test), "tuned": bool(served.tuned)} if fine_tune else {}
    )


def from_class_names(seed: int) -> tuple[Row, Labelled]:
    """banking77 through the loop with no examples. Also returns the labels that the loop asked for."""
    data, vectors = loaded("banking77", MPNET)
    simulation = {"shuffle": True, "noise": 0.0, "examples_per_class": 0}
    tables = {"input": {"text": "text"}, "learner": {"encoder": MPNET}, "simulation": simulation}
    task = Task.from_dict({"name": "names", "seed": seed, "audit": {"share": 0}, **tables})
    task = spread(task, len(data.train), labels=300, expert_labels=0)
    with tempfile.TemporaryDirectory() as state:
        result = simulate(task, data.train, data.test, state=Path(state))
        with closing(SqliteStore(Path(state))) as store:
            asked = {history.event.id for page in all_histories(store) for history in page}
    labelled = data.train.take([row for row, name in enumerate(data.train.events.ids) if name in asked])
    started = cpu_seconds() - vectors.seconds_each * len(labelled)
    taught("sieve", {"encoder": MPNET}, labelled)
    seconds = cpu_seconds() - started
    return {"frozen": 100 * result.test_accuracy, "labels": result.labels, "seconds": seconds}, labelled


def with_and_without_tuning(name: str, count: int, labeller: str | None, unlabelled: int, seed: int) -> Row:
    """MiniLM on true labels or on a labeller's answers, with each model's pace on new texts."""
    data = load_dataset(name)
    train, test = (
        drawn(data, count + unlabelled, seed),
        data.test.take(np.random.default_rng(0).permutation(len(data.test))[:TEST_ROWS]),
    )
    learner = make_learner("sieve", {"encoder": MINILM, "fine_tune": True}, np.random.default_rng(seed))
    learner.observe(train.events.span(count, len(train)))
    said = [[v.label for v in votes if labeller in (v.labeller, "anyone")] for votes in train.answers[:count]]
    votes = [tuple(Vote("one", label) for label in labels[:1]) for labels in said]
    trusted = [None if labeller else label for label in train.labels]
    cases = [Case(str(n), train.events.span(n, n + 1), 0, votes[n], trusted[n]) for n in range(count)]
    learner.learn(cases, tuple(sorted(set(data.train.labels))))
    learner.fit()
    frozen = learner.model()
    learner.finish()
    served = learner.model()
    row = {"frozen": 100 * accuracy(frozen, test), "tuned": bool(served.tuned)}
    if unlabelled:
        row |= {"frozen_pace": _pace(frozen, test), "served_pace": _pace(served, test)}
        row |= {
            f"{n}_student": m.student.coverage if m.student else 0
            for n, m in (("frozen", frozen), ("served", served))
        }
    return row | {"served": 100 * accuracy(served, test)}


def _pace(model: Model, test: Labelled) -> float:
    """Texts a CPU-second."""
    (model.tuned.encoder if model.tuned else sentence_encoder(MINILM)).clear_cache()
    started = time.process_time()
    model.assess(test.events)
    return len(test) / (time.process_time() - started)


def across_languages() -> Row:
    """Learn topics from the English lines of chatterbot-corpus, and predict them in its other languages."""
    import yaml
    from chatterbot_corpus import __file__ as package

    def lines(language: str) -> Labelled:
        folder = Path(package).parent / "data" / language
        files = {topic: yaml.safe_load((folder / f"{topic}.yml").read_text()) for topic in TOPICS}
        talks = {
            " ".join(map(str, talk[:2])): topic for topic in TOPICS for talk in files[topic]["conversations"]
        }
        return Labelled(
            Schema(Input()).batch([{"text": text} for text in talks]), [*talks.values()], [()] * len(talks)
        )

    english, others = lines("english"), {language: lines(language) for language in LANGUAGES}
    row: Row = {"english_rows": len(english)}
    for language, test in others.items():
        row[f"{language}_rows"], row[f"{language}_commonest"] = (
            len(test),
            100 * max(map(test.labels.count, TOPICS)) / len(test),
        )
    for short, encoder in (("tfidf", "tfidf"), ("minilm", MINILM), ("multilingual", MULTILINGUAL)):
        task = Task.from_dict({"name": "languages", "learner": {"encoder": encoder}})
        with Loop(task) as loop:
            loop.add_examples(list(english.events.records), english.labels)
            loop.finish()
            model = loop.trainer.release.model
        row |= {f"{language}_{short}": 100 * accuracy(model, test) for language, test in others.items()}
    return row
