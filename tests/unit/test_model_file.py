"""A model as one file."""

import io
import json
import logging
import os
import shutil
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
from PIL import Image

from labelsieve import Loop, ModelError, Predictor, SieveClassifier, Task
from tests.support.command import run
from tests.support.fixtures import FORMAT_1
from tests.support.pictures import data_uri
from tests.support.tickets import tickets
from tests.support.tiny_models import sentence_folder, vision_folder

ROWS, TEAMS = tickets(500)


def write_rows(path, rows, teams):
    lines = (json.dumps(row | {"label": team}, default=str) for row, team in zip(rows, teams, strict=True))
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A certified task's state, its exported model, and new rows."""
    folder = tmp_path_factory.mktemp("export")
    task = {
        "name": "tickets",
        "held_out": str(write_rows(folder / "held.jsonl", ROWS[100:400], TEAMS[100:400])),
        "input": {"text": "body", "numeric": "amount", "categorical": "plan"},
        "routing": {"held_out_is_representative": True, "precision": 0.9},
    }
    with Loop(Task.from_dict(task), folder / "state") as loop:
        loop.add_examples(ROWS[:100], TEAMS[:100])
    write_rows(folder / "new.jsonl", ROWS[400:], TEAMS[400:])
    said = run("models", "export", folder / "model.labelsieve", "--state", folder / "state").stderr
    assert f"certified at 0.9, by audits up to {time.strftime('%Y-', time.gmtime())}" in said
    return folder


def altered(folder, target, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(folder / "model.labelsieve") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(target, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return target


def test_the_file_predicts_as_the_state_does(folder, tmp_path):
    copy = shutil.copy(folder / "model.labelsieve", tmp_path / "renamed.bin")
    options = "predict", folder / "new.jsonl", "--explain", "--probabilities"
    assert run(*options, "--model", copy).stdout == run(*options, "--state", folder / "state").stdout
    found = (predictor := Predictor(copy)).predict(ROWS[400:])
    with Predictor(folder / "state") as served:
        assert found == served.predict(ROWS[400:])
    assert sum(each.sure for each in found) > 50
    assert (predictor.manifest.task, predictor.manifest.certificate.precision) == ("tickets", 0.9)


def test_the_file_brings_its_encoders_to_a_process_that_has_no_other_copy(tmp_path):
    rows = [
        {"text": f"w{n % 2} w{n}", "scan": data_uri(Image.new("RGB", (8, 8), (200 * (n % 3 == 0), 90, n)))}
        for n in range(60)
    ]
    labels = ["red" if n % 3 == 0 else f"w{n % 2}" for n in range(60)]
    words, colours = sentence_folder(tmp_path / "words"), vision_folder(tmp_path / "colours")
    model = SieveClassifier(
        encoder=str(words), learner={"image_encoder": str(colours)}, fields={"image": "scan"}
    )
    model.fit(rows, labels).export(path := tmp_path / "model.labelsieve")
    assert sorted(kind for kind, _ in Predictor(path).manifest.encoders) == ["image", "text"]
    shutil.rmtree(words)
    shutil.rmtree(colours)
    command = [sys.executable, "-m", "labelsieve_services", "predict", "--model", path, "--explain"]
    command.append(write_rows(tmp_path / "rows.jsonl", rows, labels))
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    found = list(map(json.loads, done.stdout.splitlines()))
    assert [row["label"] for row in found] == model.predict(rows).tolist() == labels, done.stderr
    assert found[0]["reasons"][0]["field"] == "scan"


def test_a_certificate_older_than_the_audits_window_is_pointed_out(folder, monkeypatch, caplog):
    Predictor(folder / "model.labelsieve")
    assert not caplog.text
    later = time.time() + 31 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    with caplog.at_level(logging.WARNING):
        Predictor(folder / "model.labelsieve")
    assert "export the model again" in caplog.text


def test_any_damage_gets_a_clear_error_or_changes_nothing(folder, tmp_path):
    whole, path = (folder / "model.labelsieve").read_bytes(), tmp_path / "damaged.labelsieve"
    expected, refused = Predictor(folder / "model.labelsieve").predict(ROWS[:5]), 0
    places = [
        *range(0, 120, 3),
        *range(120, len(whole), len(whole) // 20),
        *range(len(whole) - 140, len(whole), 3),
    ]
    for place in places:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert Predictor(path).predict(ROWS[:5]) == expected
        except ModelError:
            refused += 1
    assert refused > len(places) / 2
    for content in (b"", whole[: len(whole) // 2], b"label,text\n"):
        path.write_bytes(content)
        assert (
            "is damaged, or is no model file"
            in run("predict", folder / "new.jsonl", "--model", path, code=1).stderr
        )
    with pytest.raises(ModelError, match="No such file"):
        Predictor(tmp_path / "absent.labelsieve")


def test_a_newer_or_a_compressed_file_is_refused(folder, tmp_path):
    newer = altered(
        folder, tmp_path / "newer", lambda members: members.update({"manifest.json": '{"format": 99}'})
    )
    with pytest.raises(ModelError, match=r"it has format 99, .* upgrade labelsieve"):
        Predictor(newer)
    with pytest.raises(ModelError, match="compressed"):
        Predictor(altered(folder, tmp_path / "packed", len, zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize("fault", ["only named", "no graph"])
def test_an_encoder_that_the_file_does_not_hold_is_refused_and_not_fetched(
    folder, tmp_path, monkeypatch, fault
):
    def change(members):
        if fault == "no graph":
            manifest = json.loads(members["manifest.json"]) | {"encoders": [["text", "some/model"]]}
            members["manifest.json"] = json.dumps(manifest)
            members["encoders/0/encoder.json"] = '{"source": "some/model"}'
        arrays = dict(np.load(io.BytesIO(members["release.npz"])))
        header = arrays["__header__"].tobytes().replace(b'"encoder":"tfidf"', b'"encoder":"some/model"')
        np.savez(packed := io.BytesIO(), **arrays | {"__header__": np.frombuffer(header, np.uint8)})
        members["release.npz"] = packed.getvalue()

    for fetching in ("model_files._download", "embeddings.LibrarySentenceEncoder"):
        monkeypatch.setattr(f"labelsieve.features.{fetching}", lambda *_: pytest.fail("it was fetched"))
    with pytest.raises(ModelError, match="needs the encoder 'some/model' but does not hold it"):
        Predictor(altered(folder, tmp_path / "model", change))


def test_a_pickle_inside_is_never_loaded(folder, tmp_path):
    class Mark:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(packed := io.BytesIO(), __header__=np.array([Mark()]))
    with pytest.raises(ModelError, match="is damaged"):
        Predictor(altered(folder, tmp_path / "model", lambda m: m.update({"release.npz": packed.getvalue()})))
    assert not (tmp_path / "ran").exists()


def test_an_export_needs_a_model_and_replaces_no_other_kind_of_file(folder, tmp_path):
    refusal = run("models", "export", folder / "new.jsonl", "--state", folder / "state", code=1).stderr
    assert "should end in .labelsieve" in refusal
    with Loop(Task(name="empty")) as loop, pytest.raises(ModelError, match="no model yet"):
        loop.maintenance.export_model(tmp_path / "model.labelsieve")


@pytest.mark.parametrize("learner", ["nb-em", "paper", "sieve"])
def test_the_first_formats_models_are_exported_too(learner, tmp_path):
    state = shutil.copytree(FORMAT_1 / learner, tmp_path / "state")
    run("models", "export", tmp_path / "model.labelsieve", "--state", state)
    predict = "predict", FORMAT_1 / "new.jsonl"
    assert (
        run(*predict, "--model", tmp_path / "model.labelsieve").stdout
        == run(*predict, "--state", state).stdout
    )


def test_a_model_file_of_format_3_keeps_giving_its_predictions():
    folder = FORMAT_1.parent / "format-3"
    labels, confidences = zip(*json.loads((folder / "expected.json").read_text()), strict=True)
    found = Predictor(folder / "tickets.labelsieve").predict(tickets(12, seed=1)[0])
    assert [p.label for p in found] == list(labels) == tickets(12, seed=1)[1]
    assert [p.confidence for p in found] == pytest.approx(confidences, abs=1e-3)
