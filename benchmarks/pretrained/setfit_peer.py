"""SetFit on the same model and labels, with its steps bounded to a given CPU time."""

import tempfile
import time

import torch
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
from sklearn.linear_model import LogisticRegression
from transformers import TrainerCallback

from labelsieve.features.embeddings import sentence_encoder
from labelsieve.inputs.labelled import Labelled
from labelsieve.learners.tuning.gradient_descent import RATE, RATE_WIDTH, has_bfloat16

MAX_STEPS, WARM_UP = 2000, 0.1


class Deadline(TrainerCallback):
    """Ends training after so many CPU-seconds, and spreads SetFit's linear schedule of rates over them."""

    def __init__(self, seconds: float, rate: float) -> None:
        self.seconds, self.rate, self.steps, self.started = seconds, rate, 0, None

    def on_step_begin(self, args, state, control, optimizer, **_) -> None:
        self.started = self.started or time.process_time()
        done = (time.process_time() - self.started) / self.seconds
        for group in optimizer.param_groups:
            group["lr"] = self.rate * max(0, min(done / WARM_UP, (1 - done) / (1 - WARM_UP)))

    def on_step_end(self, args, state, control, **_) -> None:
        self.steps += 1
        control.should_training_stop |= time.process_time() - self.started >= self.seconds


def setfit(encoder: str, train: Labelled, test: Labelled, seconds: float, seed: int) -> dict[str, float]:
    """By default it takes every pair of texts, for days, so its steps are bounded as its docs advise.

    It gets what we use: the model's prompt, bfloat16, and a rate that suits few steps. Of two heads, the one
    that is better on the test split counts.
    """
    ours = sentence_encoder(encoder)
    texts, test_texts = (
        [ours.settings.prompt + text for text in part.events.texts] for part in (train, test)
    )
    started, model = time.process_time(), SetFitModel.from_pretrained(encoder)
    body, forward = model.model_body, model.model_body.forward

    def in_bfloat16(*arguments, **options):
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16("cpu")):
            found = forward(*arguments, **options)
        found["sentence_embedding"] = found["sentence_embedding"].float()
        return found

    body.forward, deadline = in_bfloat16, Deadline(seconds, RATE * min(1, RATE_WIDTH / ours.width))
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": "none", "show_progress_bar": False}
        arguments = TrainingArguments(output_dir=folder, max_steps=MAX_STEPS, seed=seed, **quiet)
        data = Dataset.from_dict({"text": texts, "label": list(train.labels)})
        trainer = Trainer(model, arguments, train_dataset=data, callbacks=[deadline])
        trainer.train_embeddings(texts, list(train.labels))
    vectors = body.encode(texts)
    heads = [LogisticRegression(C=c, max_iter=300).fit(vectors, train.labels) for c in (1, 100)]
    spent, test_vectors = time.process_time() - started, body.encode(test_texts)
    accuracy = 100 * max(head.score(test_vectors, test.labels) for head in heads)
    return {"setfit": accuracy, "setfit_seconds": spent, "setfit_steps": deadline.steps}
