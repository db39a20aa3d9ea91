"""SetFit on the same model and labels, with its steps bounded to a given CPU time."""

import tempfile
import time

import numpy as np
import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression

from labelsieve.features.embeddings import sentence_encoder
from labelsieve.inputs.labelled import Labelled
from labelsieve.learners.tuning.gradient_descent import has_bfloat16

TRIAL_STEPS = 6


def setfit(encoder: str, train: Labelled, test: Labelled, seconds: float, seed: int) -> dict[str, float]:
    """By default it takes every pair of texts, for days, so `max_steps` is set as its docs advise.

    It gets the model's prompt and bfloat16, as we do, and the better on the test split of two heads.
    """
    prompt = sentence_encoder(encoder).settings.prompt
    texts, test_texts = ([prompt + text for text in part.events.texts] for part in (train, test))
    data = Dataset.from_dict({"text": texts, "label": list(train.labels)})
    # The time of a step is measured on a few of the texts, and the model is then trained anew.
    ticks = _tuned(encoder, data.select(range(min(len(data), 300))), TRIAL_STEPS, seed)[1]
    steps = int(seconds / np.diff(ticks[2::2]).mean())
    started = time.process_time()
    body = _tuned(encoder, data, steps, seed)[0]
    vectors = body.encode(texts)
    heads = [LogisticRegression(C=c, max_iter=300).fit(vectors, train.labels) for c in (1, 100)]
    spent, test_vectors = time.process_time() - started, body.encode(test_texts)
    accuracy = 100 * max(head.score(test_vectors, test.labels) for head in heads)
    return {"setfit": accuracy, "setfit_seconds": spent, "setfit_steps": steps}


def _tuned(encoder: str, data: Dataset, steps: int, seed: int):
    """The tuned body, and the CPU clock at each of its forward passes, of which a step has two."""
    model, ticks = SetFitModel.from_pretrained(encoder), []
    body, forward = model.model_body, model.model_body.forward

    def in_bfloat16(*arguments, **options):
        ticks.append(time.process_time())
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16("cpu")):
            found = forward(*arguments, **options)
        found["sentence_embedding"] = found["sentence_embedding"].float()
        return found

    body.forward = in_bfloat16
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": "none", "show_progress_bar": False}
        arguments = TrainingArguments(output_dir=folder, max_steps=steps, seed=seed, **quiet)
        Trainer(model, arguments, train_dataset=data).train_embeddings(data["text"][:], data["label"][:])
    return body, ticks
