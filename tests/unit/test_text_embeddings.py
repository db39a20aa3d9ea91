import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from labelsieve_services.cli import main
from safetensors.numpy import save

from labelsieve import Loop, Task
from labelsieve.core.errors import TaskError
from labelsieve.features import EncoderNames, pretrained, torch_jobs
from labelsieve.features.embeddings import open_sentence_model, sentence_encoder
from labelsieve.features.sentence_models import find_sentence_model
from labelsieve.features.texts import TextEncoder
from tests.support.learning import events
from tests.support.loops import release_of
from tests.support.texts import tickets
from tests.support.tiny_models import WORDS, sentence_folder, word_vectors

NAME = "Xenova/all-MiniLM-L6-v2"
POOLING, PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"
TEXTS = ["I lost my card", "My card has gone missing", "What is the exchange rate today?", "", "\ud800"]


@pytest.fixture(scope="module")
def folder() -> Path:
    return find_sentence_model(NAME)[1]["tokenizer.json"].parent


@pytest.fixture
def configured(tmp_path):
    """Makes a tiny model with these files of settings, and loads it."""

    def load(files, name="model"):
        made = sentence_folder(Path(tempfile.mkdtemp(dir=tmp_path)) / name)
        for file, settings in files.items():
            (made / file).parent.mkdir(exist_ok=True)
            (made / file).write_bytes(
                settings if isinstance(settings, bytes) else json.dumps(settings).encode()
            )
        return open_sentence_model(*find_sentence_model(str(made)))

    return load


def states(text):
    """The tiny model's vector for each token of a text, with the special ones around them."""
    return word_vectors()[[WORDS.index(word) for word in ["[CLS]", *text.split(), "[SEP]"]]]


def unit(vector):
    return vector / np.linalg.norm(vector)


def modules(*kinds):
    paths = ["", *(f"{number}_{kind}" for number, kind in enumerate(kinds, 1))]
    kinds = ("Transformer", *kinds)
    return [
        {"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in zip(paths, kinds, strict=True)
    ]


def forget_encoders(monkeypatch):
    monkeypatch.setattr(pretrained, "_by_name", {})
    monkeypatch.setattr(pretrained, "_in_use", WeakValueDictionary())


@pytest.fixture
def encoder(folder):
    return sentence_encoder(NAME)


def test_rows_are_unit_vectors_that_follow_meaning(encoder):
    rows = encoder.encode(TEXTS)
    assert (rows.shape, rows.dtype) == ((5, 384), np.float32)
    assert np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3)
    assert rows[0] @ rows[1] > 0.7 > 0.3 > rows[0] @ rows[2]
    assert encoder.encode([]).shape == (0, 384)


def test_a_folder_gives_the_same_rows_one_by_one_and_from_threads(encoder, folder):
    local = sentence_encoder(str(folder))
    assert local is sentence_encoder(str(folder)) is not encoder
    with ThreadPoolExecutor(4) as pool:
        rows = np.vstack(list(pool.map(local.encode, [[text] for text in TEXTS * 2])))
    assert np.array_equal(rows, encoder.encode(TEXTS * 2))


@pytest.mark.parametrize("suffix", ["", "#quantised"])
def test_a_vector_does_not_depend_on_its_batch(suffix):
    encoder, texts = sentence_encoder(NAME + suffix), [r["text"] for r in tickets("billing", 30, 7)]
    together = encoder.encode(texts)
    encoder.clear_cache()
    assert np.array_equal(together, np.vstack([encoder.encode([text]) for text in texts]))
    assert encoder.name.endswith(suffix)


def test_every_window_of_a_long_text_is_read_with_its_prompt(configured):
    prompts = {"prompts": {"classification": "w0 "}}
    own = configured({"sentence_bert_config.json": {"max_seq_length": 7}, PROMPTS: prompts})
    windows = ["w0 w1 w2 w3 w4", "w0 w5 w6 w7 w8", "w0 w9 w10 w11"]
    wanted = unit(sum(unit(states(window).mean(axis=0)) for window in windows))
    assert np.allclose(own.encode([" ".join(f"w{n}" for n in range(1, 12))])[0], wanted, atol=1e-3)


@pytest.mark.parametrize("learner", [{}, {"name": "nb-em"}, {"classifiers": ["gaussian-process"]}])
def test_the_end_of_a_long_text_decides_its_label(learner, tmp_path):
    if "classifiers" in learner:
        learner = {**learner, "encoder": str(sentence_folder(tmp_path))}
    start, endings = "w1 w2 w3 " * 3000, {"a": "w4 w5 " * 50, "b": "w6 w7 " * 50}
    with Loop(Task.from_dict({"name": "t", "learner": learner})) as loop:
        loop.add_examples(
            [{"text": f"{start}{endings[c]} w{n + 10}"} for n, c in enumerate("ab" * 5)], [*"ab" * 5]
        )
        assert [found.label for found in loop.predict([{"text": start + endings[c]} for c in "ab"])] == [
            *"ab"
        ]


def test_a_model_of_format_2_still_gets_the_vectors_that_it_was_fitted_on(encoder, folder):
    start = "card " * 300
    settings, arrays = TextEncoder.fit(events([{"text": "a"}]), EncoderNames(NAME)).dump()
    del settings["reads_all"]
    texts = [{"text": text} for text in (TEXTS[0], start, start + "weather " * 300)]
    short, first, second = TextEncoder.load(settings, arrays).encode(events(texts))
    assert np.array_equal(short, sentence_encoder(NAME + "#quantised").encode(TEXTS[:1])[0])
    assert np.array_equal(first, second)


def test_the_cache_keeps_only_the_latest_texts(encoder, monkeypatch):
    embedded, embed = [], encoder._embed
    monkeypatch.setattr(encoder, "_embed", lambda texts: embedded.extend(texts) or embed(texts))
    monkeypatch.setattr(pretrained, "CACHED_VECTORS", 2)
    encoder.encode(["one", "two", "two", "three"])[:] = 0
    rows = encoder.encode(["three", "one"])
    assert embedded == ["one", "two", "three", "one"]
    assert rows.any(axis=1).all()


def test_a_new_trainer_does_not_encode_the_ledgers_texts_again(encoder, monkeypatch, tmp_path):
    task = Task.from_dict({"name": "t", "learner": {"encoder": NAME}})
    records = tickets("billing", 10, 0) + tickets("bug", 10, 0)
    with Loop(task, tmp_path) as loop:
        loop.add_examples(records, ["billing"] * 10 + ["bug"] * 10)
    embedded, embed = [], encoder._embed
    monkeypatch.setattr(encoder, "_embed", lambda texts: embedded.extend(texts) or embed(texts))
    encoder._cache.clear()
    encoder._sources.clear()
    with Loop(task, tmp_path) as loop:
        assert loop.predict(records[:1])[0].label == "billing"
        loop.maintenance.erase("id", records[0]["id"])
        stored = loop.store.get("encodings:0")
    assert not {record["text"] for record in records} & set(embedded)
    assert [pretrained.key_of(record["text"]) in stored for record in records[:2]] == [False, True]


def test_a_sentence_model_starts_from_the_names_of_the_classes():
    tables = {"input": {"text": "text"}, "learner": {"encoder": NAME}}
    with Loop(Task.from_dict({"name": "t", "classes": ["lost_card", "exchange_rate"], **tables})) as loop:
        found = loop.predict([{"text": text} for text in TEXTS[1:3]])
        assert [(each.label, each.sure) for each in found] == [("lost_card", False), ("exchange_rate", False)]
    with Loop(Task.from_dict({"name": "t", "classes": ["P1", 2], **tables})) as loop:
        assert loop.classify([{"text": TEXTS[0]}])[0].label is None


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(pretrained, "find_spec", lambda name: None)
    with pytest.raises(TaskError, match=r"\[embeddings\]"):
        sentence_encoder("some/model")


def test_a_missing_or_broken_model_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_jobs, "is_installed", lambda: False)
    with pytest.raises(TaskError, match="is not a folder"):
        sentence_encoder(str(tmp_path / "absent"))
    with pytest.raises(TaskError, match="no revision"):
        sentence_encoder(NAME + "@")
    with pytest.raises(TaskError, match=r"does not hold tokenizer\.json.*\[torch\]"):
        sentence_encoder(str(tmp_path))
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("junk")
    with pytest.raises(TaskError, match="not a usable model"):
        sentence_encoder(str(tmp_path))


def test_a_model_is_stored_with_its_revision_and_that_name_loads_the_same(encoder, folder):
    with Loop(Task.from_dict({"name": "t", "learner": {"encoder": NAME}})) as loop:
        loop.add_examples(tickets("billing", 3, 0) + tickets("bug", 3, 0), ["billing"] * 3 + ["bug"] * 3)
        settings, _ = release_of(loop).model.dump()
    stored = settings["members"]["gaussian-process"]["text"]["encoder"]
    assert stored == f"{NAME}@{folder.name}"
    assert len(folder.name) == 40
    assert sentence_encoder(stored) is encoder


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        (
            {"pooling_mode_mean_tokens": 1, "pooling_mode_max_tokens": 1},
            lambda s: np.hstack([s.max(0), s.mean(0)]),
        ),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": ["max", "mean"]}, lambda states: np.hstack([states.max(0), states.mean(0)])),
        ({"pooling_mode_mean_tokens": True, "include_prompt": False}, lambda states: states[3:].mean(0)),
    ],
)
def test_a_models_own_pooling_and_prompt_are_used(configured, pooling, expected):
    prompts = {"prompts": {"query": "w8 w9 ", "document": "w7 "}, "default_prompt_name": "query"}
    own = configured({POOLING: pooling, PROMPTS: prompts})
    assert np.allclose(own.encode(["w1 w2 w3"])[0], unit(expected(states("w8 w9 w1 w2 w3"))), atol=1e-3)


def test_dense_layers_follow_the_pooling_in_the_order_of_the_modules(configured):
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(size=(3, word_vectors().shape[1])), rng.normal(size=3)
    files = {
        "modules.json": modules("Pooling", "Normalize", "Dense"),
        POOLING: {"pooling_mode_cls_token": True},
        "3_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "3_Dense/model.safetensors": save({"linear.weight": weight, "linear.bias": bias}),
    }
    own, wanted = configured(files), unit(np.tanh(weight @ unit(states("w1")[0]) + bias))
    assert np.allclose(own.encode(["w1"])[0], wanted, atol=1e-3)
    assert np.array_equal(open_sentence_model("copy", own.files()).encode(["w1"]), own.encode(["w1"]))


def test_a_module_that_onnx_would_skip_is_refused_by_name(configured, monkeypatch):
    monkeypatch.setattr(torch_jobs, "is_installed", lambda: False)
    with pytest.raises(TaskError, match=r"odd-model.*needs PyTorch.*Transformer, Pooling, LayerNorm"):
        configured({"modules.json": modules("Pooling", "LayerNorm")}, "odd-model")


@pytest.mark.parametrize(
    ("name", "card", "prompt"),
    [
        ("multilingual-e5-base", b"", "query: "),
        ("model", b"---\nmodel-index:\n- name: e5-small-v2\n---\n", "query: "),
        ("model", b"---\nlicense: mit\n---\nIt beats e5-small-v2.", ""),
    ],
)
def test_an_e5_model_gets_its_prefix(configured, name, card, prompt):
    assert configured({"README.md": card}, name).settings.prompt == prompt


def test_a_bare_export_pools_as_its_original_does(configured, tmp_path, monkeypatch):
    (tmp_path / "maker/original/1_Pooling").mkdir(parents=True)
    (tmp_path / "maker/original" / POOLING).write_text('{"pooling_mode": "cls"}')
    monkeypatch.chdir(tmp_path)
    own = configured({"config.json": {"_name_or_path": "maker/original"}})
    assert np.allclose(own.encode(["w1"])[0], unit(states("w1")[0]), atol=1e-3)
    (tmp_path / "maker/lost").touch()
    with pytest.raises(TaskError, match=r"does not say how it pools.*'maker/lost'"):
        configured({"config.json": {"_name_or_path": "maker/lost"}})


def test_an_unknown_pooling_is_refused(configured):
    with pytest.raises(TaskError, match="pools by 'median'"):
        configured({"1_Pooling/config.json": {"pooling_mode": "median"}})


def test_external_weights_are_found_through_the_hubs_links(encoder, folder, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    (snapshot / "onnx").mkdir(parents=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(blobs / "model.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "model.onnx_data"
    )
    onnxruntime.InferenceSession(folder / "onnx/model.onnx", options)
    for number, file in enumerate(list(blobs.iterdir())):
        (snapshot / "onnx" / file.name).symlink_to(file.rename(blobs / str(number)))
    (snapshot / "tokenizer.json").symlink_to(folder / "tokenizer.json")
    assert (snapshot / "onnx/model.onnx").stat().st_size < 1e6
    linked = sentence_encoder(str(snapshot))
    for each in (linked, open_sentence_model("from memory", linked.files())):
        assert each.encode(TEXTS[:1])[0] @ encoder.encode(TEXTS[:1])[0] > 0.999


def test_a_folder_is_found_beside_its_task_and_a_change_in_it_is_noticed(folder, tmp_path, monkeypatch):
    shutil.copytree(folder, tmp_path / "model", copy_function=os.symlink)
    (tmp_path / "task.toml").write_text('name = "t"\nlearner.encoder = "model"')
    task, records = Task.load(tmp_path / "task.toml"), tickets("billing", 3, 0) + tickets("bug", 3, 0)
    with Loop(task, tmp_path / "state") as loop:
        loop.add_examples(records, ["billing"] * 3 + ["bug"] * 3)
        before = loop.status().report.encoder
    assert before.startswith(f"{tmp_path / 'model'}@sha256-")
    forget_encoders(monkeypatch)
    (tmp_path / "model/sentence_bert_config.json").write_text('{"max_seq_length": 8}')
    refused = CliRunner().invoke(
        main, ["predict", str(lines(tmp_path, records)), "--state", tmp_path / "state"]
    )
    assert "now holds another model" in refused.output
    with Loop(task, tmp_path / "state") as loop:
        assert loop.predict(records[:1])[0].label == "billing"
        assert loop.status().report.encoder != before


def test_a_state_opens_once_its_task_names_the_moved_folder(folder, tmp_path, monkeypatch):
    shutil.copytree(folder, tmp_path / "model", copy_function=os.symlink)
    task_file, state = tmp_path / "task.toml", tmp_path / "state"
    task_file.write_text('name = "t"\nlearner.encoder = "model"')
    records, labels = tickets("billing", 3, 0) + tickets("bug", 3, 0), ["billing"] * 3 + ["bug"] * 3
    with Loop(Task.load(task_file), state) as loop:
        loop.add_examples(records, labels)
    predict = ["predict", str(lines(tmp_path, records)), "--state", state]
    before = CliRunner().invoke(main, predict).stdout
    (tmp_path / "model").rename(tmp_path / "moved")
    forget_encoders(monkeypatch)
    assert "set learner.encoder in the task file to its new place" in CliRunner().invoke(main, predict).output
    task_file.write_text('name = "t"\nlearner.encoder = "moved"')
    assert CliRunner().invoke(main, [*predict, "--task", task_file]).stdout == before
    with Loop(Task.load(task_file), state) as loop:
        assert [found.label for found in loop.predict(records)] == labels
    forget_encoders(monkeypatch)
    monkeypatch.setattr(pretrained, "_folders", set())
    assert len(CliRunner().invoke(main, predict).stdout.splitlines()) == len(records)


def lines(folder, records):
    (path := folder / "records.jsonl").write_text("\n".join(map(json.dumps, records)))
    return path
