"""The kinds of event that a Rig can stream. Each has the classes a, b and c."""

import base64
import io
import json
import random
from collections import Counter

import numpy as np
from PIL import Image

from labelsieve.learners.learner import REFIT_AT_MOST
from tests.support.pictures import data_uri
from tests.support.texts import WORDS

CLASSES = "abc"


class Numbers:
    """Four numbers, of which the class raises one."""

    input = learner = ""
    """Keys for those two tables of the task."""

    def event(self, label, rng):
        return {"x": [round(rng.gauss(2 * (column == label), 1), 5) for column in (*CLASSES, None)]}

    def likeliest(self, event):
        return CLASSES[np.argmax(event["x"][:3])]

    def prepare(self, folder):
        """Write any other files that the task needs, and return its top-level keys that name them."""
        return ""

    def write(self, path, count, seed=0):
        rng = random.Random(seed)
        rows = (self.event(label, rng) | {"label": label} for label in rng.choices(CLASSES, k=count))
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


class ManyNumbers(Numbers):
    """With so many examples that the trainer keeps a checkpoint, and its successor resumes from it."""

    learner = 'classifiers = ["gaussian-process", "linear"]'

    def prepare(self, folder):
        self.write(folder / "examples.jsonl", REFIT_AT_MOST + 50, seed=1)
        return 'examples = "examples.jsonl"'


class Texts(Numbers):
    """Two words of the class, and five of any."""

    input = 'text = ["text"]'

    def __init__(self):
        self.words = {label: words.split() for label, words in zip(CLASSES, WORDS.values(), strict=False)}

    def event(self, label, rng):
        words = [rng.choice(self.words[name]) for name in (label, label, *rng.choices(CLASSES, k=5))]
        return {"text": " ".join(rng.sample(words, len(words)))}

    def likeliest(self, event):
        said = Counter(event["text"].split())
        return max(self.words, key=lambda label: sum(said[word] for word in self.words[label]))


class TunedTexts(Texts):
    """Texts for a tiny sentence model, with enough examples to tune it on."""

    learner = 'encoder = "model"\nfine_tune = true\nclassifiers = ["gaussian-process"]'

    def __init__(self):
        self.words = {label: [f"w{40 * n + word}" for word in range(40)] for n, label in enumerate(CLASSES)}

    def event(self, label, rng):
        return {"text": " ".join(rng.choices(self.words[label], k=5))}

    def prepare(self, folder):
        from tests.support.tiny_models import sentence_folder  # Only these streams need ONNX.

        sentence_folder(folder / "model")
        self.write(folder / "examples.jsonl", 430, seed=1)
        return 'examples = "examples.jsonl"'


class Images(Numbers):
    """Noisy squares in which the class raises one colour, for a tiny vision model."""

    input, learner = 'image = "scan"', 'image_encoder = "model"'

    def event(self, label, rng):
        colour = [rng.gauss(100 + 50 * (channel == label), 20) for channel in CLASSES]
        noise = np.frombuffer(rng.randbytes(8 * 8 * 3), np.uint8).reshape(8, 8, 3) / 16
        return {"scan": data_uri(Image.fromarray((colour + noise).clip(0, 255).astype(np.uint8)))}

    def likeliest(self, event):
        """Of an event, or of the parts of the message that shows it to a language model."""
        uri = event["scan"] if isinstance(event, dict) else event[0]["image_url"]["url"]
        image = Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))
        return CLASSES[np.asarray(image.convert("RGB")).mean(axis=(0, 1)).argmax()]

    def prepare(self, folder):
        from tests.support.tiny_models import vision_folder

        vision_folder(folder / "model")
        return ""


STREAMS = {
    "tuned": TunedTexts(),
    "numbers": Numbers(),
    "images": Images(),
    "many": ManyNumbers(),
    "texts": Texts(),
}
