"""The rows on cifar10-crowd."""

import numpy as np

from benchmarks.pretrained.vectors import CachedVectors
from labelsieve import Task, clean
from labelsieve.evaluation.simulate import simulate, spread
from labelsieve.features.images import DINOV2
from labelsieve.features.vision_models import vision_encoder
from labelsieve.inputs.datasets import load_split
from labelsieve.inputs.labelled import Labelled
from labelsieve.task import Input

NAME, FIELDS = "cifar10-crowd", Input(image="image")
CLEANED_ROWS = 4000


def loaded() -> tuple[Labelled, Labelled, CachedVectors]:
    train, test = (load_split(NAME, split) for split in ("train", "test"))
    return (
        train,
        test,
        CachedVectors(NAME, vision_encoder(DINOV2), [*train.events.images, *test.events.images]),
    )


def through_the_loop(encoder: str, seed: int) -> dict[str, float]:
    """1,000 recorded answers and 20 expert labels, with no free examples."""
    train, test, _vectors = loaded()
    tables = {"learner": {"image_encoder": encoder}, "simulation": {"shuffle": True, "examples_per_class": 0}}
    task = Task.from_dict(
        {"name": "cifar", "seed": seed, "input": {"image": "image"}, "audit": {"share": 0}, **tables}
    )
    result = simulate(spread(task, len(train), labels=1000, expert_labels=20), train, test)
    return {"accuracy": 100 * result.test_accuracy, "labels": result.labels, "expert": result.expert_labels}


def cleaned(seed: int) -> dict[str, float]:
    """Average precision at finding the wrong ones among the first answers about some of the images."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import average_precision_score, log_loss
    from sklearn.model_selection import KFold, cross_val_predict

    train, _, _vectors = loaded()
    train = train.take(np.random.default_rng(seed).permutation(len(train))[:CLEANED_ROWS])
    given, truth = np.array([votes[0].label for votes in train.answers]), np.array(train.labels)
    records = [
        {"image": r["image"], "label": str(g)} for r, g in zip(train.events.records, given, strict=True)
    ]
    rows = clean(records, fields=FIELDS).rows
    vectors, labels = (
        vision_encoder(DINOV2).encode(train.events.images),
        np.unique(given, return_inverse=True)[1],
    )
    folds, models = (
        KFold(5, shuffle=True, random_state=0),
        [LogisticRegression(C=c, max_iter=300) for c in (1, 3, 10, 30)],
    )
    found = [cross_val_predict(model, vectors, labels, cv=folds, method="predict_proba") for model in models]
    chances = min(found, key=lambda each: log_loss(labels, each))
    suspicions = {"ours": [row.suspicion for row in rows]}
    for method in ("self_confidence", "normalized_margin"):
        suspicions[f"cleanlab_{method}"] = 1 - get_label_quality_scores(labels, chances, method=method)
    row = {name: 100 * average_precision_score(given != truth, each) for name, each in suspicions.items()}
    return row | {
        "right_before": 100 * np.mean(given == truth),
        "right_after": 100 * np.mean([r.label for r in rows] == truth),
    }
