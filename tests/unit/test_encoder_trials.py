import json

import numpy as np
import pytest
from click.testing import CliRunner
from labelsieve_services.cli import main

from labelsieve import Task
from labelsieve.evaluation import encoder_trials
from labelsieve.evaluation.encoder_trials import EncoderTrial, best_of
from labelsieve.inputs.datasets import load_split
from labelsieve.inputs.language import is_english
from labelsieve.inputs.template import MULTILINGUAL_MODEL
from tests.support.tiny_models import sentence_folder, word_graph, word_vectors


def written(path, texts, labels):
    path.write_text(
        "\n".join(json.dumps({"text": t, "label": c}) for t, c in zip(texts, labels, strict=True))
    )
    return str(path)


def test_init_and_simulate_use_the_encoder_that_did_best(tmp_path, monkeypatch):
    # No word recurs, so only a model that knows which words belong together can learn these texts.
    knowing, vectors = sentence_folder(tmp_path / "knowing"), word_vectors()
    vectors[3::2, 0] += 20
    (knowing / "model.onnx").write_bytes(word_graph(vectors))
    names = "tfidf", str(sentence_folder(tmp_path / "random")), str(knowing), str(tmp_path / "absent")
    monkeypatch.setattr(encoder_trials, "FOR_ENGLISH", names)
    numbers = np.random.default_rng(0).permutation(3000)[:120]
    file = written(tmp_path / "rows.jsonl", [f"w{n}" for n in numbers], [f"c{n % 2}" for n in numbers])
    said = CliRunner().invoke(main, ["init", file, "--try-encoders", "--out", tmp_path / "task.toml"]).stderr
    assert Task.load(tmp_path / "task.toml").learner == {"encoder": str(knowing)}
    rows = {words[0]: words[1:] for words in map(str.split, said.splitlines()) if words[0] in names}
    assert rows[names[2]][0] == "100.0%"
    assert float(rows[names[1]][0].rstrip("%")) < 70
    assert rows[names[3]][:2] == ["Not", "tried:"]
    options = ["--try-encoders", "--test", file, "--noise", "0", "--json"]
    assert json.loads(CliRunner().invoke(main, ["simulate", file, *options]).stdout)["test_accuracy"] == 1


def test_a_slower_encoder_is_chosen_only_if_it_is_clearly_better():
    rows = np.arange(1000)
    fast, close, better = rows >= 100, (rows < 150) | (rows >= 245), rows >= 70
    assert best_of([EncoderTrial("fast", fast, 900), EncoderTrial("slow", close, 90)]).name == "fast"
    assert best_of([EncoderTrial("fast", fast, 900), EncoderTrial("slow", better, 90)]).name == "slow"


@pytest.mark.parametrize(
    "text", ["Ich habe meine Karte verloren", "No puedo pagar con la tarjeta", "我的卡丢了", "Где моя карта"]
)
def test_a_multilingual_model_is_proposed_where_some_texts_are_not_english(tmp_path, text):
    texts = [f"{text if n % 4 == 0 else 'I have lost my card'} {n}" for n in range(40)]
    file = written(tmp_path / "rows.jsonl", texts, "ab" * 20)
    assert MULTILINGUAL_MODEL in CliRunner().invoke(main, ["init", file, "--out", tmp_path / "t.toml"]).stdout
    assert f'# encoder = "{MULTILINGUAL_MODEL}"' in (tmp_path / "t.toml").read_text()
    assert MULTILINGUAL_MODEL in CliRunner().invoke(main, ["simulate", file]).stderr


def test_real_english_is_known_as_such(datasets):
    assert is_english(load_split("banking77", "test").events.texts)
