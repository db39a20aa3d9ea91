"""Answer a desk's questions over its HTTP API, until none waits.

export LABELSIEVE_TOKEN=$(labelsieve user add keywords --token --task tickets.toml)
python examples/answer_over_http.py http://127.0.0.1:8000
"""

import json
import os
import re
import sys
from typing import Any
from urllib.request import Request, urlopen


def choose(text: str, classes: list[str]) -> str | None:
    """The class that shares most words with the text, or None to abstain. Put your own model here."""
    words = set(re.findall(r"[a-z]+", text.lower()))
    shared = {name: len(words.intersection(re.findall(r"[a-z]+", name.lower()))) for name in classes}
    best = max(classes, key=shared.__getitem__)
    return best if shared[best] else None


def call(desk: str, action: str, body: dict[str, Any]) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['LABELSIEVE_TOKEN']}"}
    with urlopen(Request(f"{desk}/api/{action}", json.dumps(body).encode(), headers), timeout=30) as response:
        return json.load(response)


def main(desk: str) -> None:
    while (turn := call(desk, "next", {}))["question"]:
        question, classes = turn["question"], [found["name"] for found in turn["classes"]]
        label = choose(" ".join(question["text"].values()), classes)
        print(json.dumps(call(desk, "answer", {"question": question["id"], "label": label})))


if __name__ == "__main__":
    main(sys.argv[1])
