import base64
import csv
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from labelsieve_services.cli import main
from PIL import Image
from sklearn.datasets import load_sample_images

from labelsieve import Loop, SieveClassifier, Task, clean
from labelsieve.core.errors import InputError
from labelsieve.core.messages import Event
from labelsieve.features.pretrained import key_of
from labelsieve.features.vision_models import vision_encoder
from labelsieve.inputs import images
from labelsieve.inputs.files import load_file
from labelsieve.inputs.records import MAX_RECORD_BYTES
from labelsieve.inputs.schema import Schema
from labelsieve.inputs.survey import infer_file
from labelsieve.task import Input
from tests.support.endpoint import Endpoint
from tests.support.pictures import data_uri, saved, stripes
from tests.support.tiny_models import vision_folder

SCHEMA = Schema(Input(image="scan"))
PIXELS = {"image_encoder": "pixels"}


def seen(value):
    """The pixels that a model gets for this value of the image's field."""
    return np.asarray(images.decode(SCHEMA.batch([{"scan": value}]).images[0])).astype(int)


def task(learner=PIXELS, **fields):
    return Task.from_dict({"name": "t", "input": {"image": "scan", **fields}, "learner": learner})


def examples(kinds, count, seed=0):
    labels = [kind for kind in kinds for _ in range(count)]
    return [
        {"id": f"{seed}-{n}", "scan": data_uri(stripes(k, [seed, n]))} for n, k in enumerate(labels)
    ], labels


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_each_format_is_read_in_each_spelling(kind):
    file = saved(picture := Image.new("RGB", (9, 6), (200, 40, 90)), kind)
    encoded, safe = base64.encodebytes(file).decode(), base64.urlsafe_b64encode(file).decode().rstrip("=")
    for value in (file, encoded, safe, f"data:image/any;base64,{encoded}", picture):
        assert np.abs(seen(value) - np.asarray(picture)).max() <= 3


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "TIFF"])
@pytest.mark.parametrize("side", [32, 640])
def test_an_image_is_turned_as_its_exif_says(kind, side):
    upright = Image.new("L", (side, side))
    upright.paste(255, (0, 0, side, side // 2))
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = seen(saved(upright.rotate(90), kind, exif=exif))
    assert pixels[:8].min() > 240 > 15 > pixels[-8:].max()


def test_greys_and_transparency_keep_their_picture():
    deep = Image.fromarray(np.array([[0, 16384, 65535]], dtype=np.uint16))
    assert seen(saved(deep, "TIFF"))[0, :, 0].tolist() == seen(saved(deep))[0, :, 1].tolist() == [0, 64, 255]
    for ink, background in ((0, 255), (255, 0)):
        drawing = Image.fromarray(np.array([[[ink, 255], [ink, 0]]], dtype=np.uint8))
        assert seen(saved(drawing))[0, :, 0].tolist() == [ink, background]


def test_a_bad_image_is_rejected_with_its_reason_and_the_rest_are_kept():
    good = saved(stripes("across", 0))
    scans = saved(stripes("across", 0), "JPEG", progressive=True)
    bad = {
        "damaged": good[: len(good) // 2],
        "limit of 50,000,000 pixels": saved(Image.new("1", (8000, 8000))),
        "scans": scans[:-2] + scans[scans.rindex(b"\xff\xda") : -2] * 200 + scans[-2:],
        "not a PNG, JPEG, WebP or TIFF": saved(stripes("across", 0), "GIF"),
    }
    values = {why: "data:image/png;base64," + base64.b64encode(file).decode() for why, file in bad.items()}
    values |= {"No URL is ever fetched": "https://example.invalid/a.png", "'a.png'": "a.png", "'7'": 7}
    records = [{"scan": value} for value in (*values.values(), base64.b64encode(good).decode())]
    batch, problems = SCHEMA.sift(records, list(map(str, range(len(records)))))
    assert batch.images == [good]
    assert [why for row, why in enumerate(values) if why not in problems[row]] == []


def test_a_large_photo_is_shrunk_to_fit_an_event():
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(900, 1200, 3), dtype=np.uint8))
    batch = SCHEMA.batch([{"scan": saved(noise, "TIFF")}])
    assert len(json.dumps(batch.records[0])) < MAX_RECORD_BYTES
    stored = images.decode(images.file_of(batch.records[0]["scan"]))
    assert stored.width / stored.height == pytest.approx(4 / 3, abs=0.01)
    assert images.decode(batch.images[0]).size == (256, 256)


def test_rows_that_differ_only_in_their_image_are_different_events():
    first, second = (Event("same", {"id": "same", "scan": data_uri(stripes("across", n))}) for n in (0, 1))
    assert SCHEMA.content_key(first) != SCHEMA.content_key(second)
    assert SCHEMA.fingerprint != Schema(Input(image="other")).fingerprint


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet"])
def test_a_file_may_name_images_under_its_own_folder_only(tmp_path, name):
    (folder := tmp_path / "data").mkdir()
    for file in (folder / "a.png", tmp_path / "outside.png"):
        file.write_bytes(picture := saved(stripes("across", 0)))
    (folder / "link.png").symlink_to(tmp_path / "outside.png")

    def written(*paths):
        rows = [{"scan": path, "size": n} for n, path in enumerate(paths)]
        with (folder / "rows.csv").open("w") as file:
            csv.writer(file).writerows([rows[0], *map(dict.values, rows)])
        (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        pq.write_table(pa.Table.from_pylist(rows), folder / "rows.parquet")
        return folder / name

    spec = infer_file(written("a.png", None, "a.png"), Input())[0].input
    assert (spec.image, spec.numeric) == ("scan", ("size",))
    events = load_file(folder / name, Schema(spec)).events
    assert events.images == [picture, b"", picture]
    assert images.file_of(events.records[0]["scan"]) == picture
    refused = dict.fromkeys(
        ("../outside.png", str(tmp_path / "outside.png"), "link.png"), "outside the folder"
    )
    for path, why in (
        refused | {"https://example.invalid/a.png": "no URL", "lost.png": "nor a file"}
    ).items():
        with pytest.raises(InputError, match=f"(line|row) 20[12]: the image in scan.*{why}"):
            load_file(written(*["a.png"] * 200, path), Schema(spec))
    assert infer_file(written("lost.png", "gone.png"), Input())[0].input.image is None


def test_a_folder_for_each_class_is_a_labelled_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in ("across", "down"):
        (folder := tmp_path / "photos" / kind).mkdir(parents=True)
        (folder / "notes.txt").touch()
        for number in range(15):
            (folder / f"{number}.JPG").write_bytes(saved(stripes(kind, number), "JPEG"))
    run = CliRunner().invoke
    options = ["--set", "image_encoder=pixels", "--labels", "6", "--noise", "0", "--state", "state", "--json"]
    assert (
        json.loads(run(main, ["simulate", "photos", "--test", "photos", *options]).stdout)["test_accuracy"]
        == 1
    )
    found = list(
        map(json.loads, run(main, ["predict", "photos/down", "--state", "state"]).stdout.splitlines())
    )
    assert {(row["id"], row["label"]) for row in found} == {(f"{n}.JPG", "down") for n in range(15)}
    pq.write_table(pa.table({"image": ["photos/across/3.JPG"]}), "rows.parquet")
    assert run(main, ["models", "export", "m.labelsieve", "--state", "state"]).exit_code == 0
    assert (
        json.loads(run(main, ["predict", "rows.parquet", "--model", "m.labelsieve"]).stdout)["label"]
        == "across"
    )
    assert run(main, ["init", "photos"]).exit_code == 0
    drafted = Task.load("photos.toml")
    assert (drafted.input.image, drafted.class_names) == ("image", ("across", "down"))
    (folder / "broken.png").write_bytes(saved(stripes("down", 0))[:60])
    assert "down/broken.png: it is damaged" in run(main, ["simulate", "photos"]).output
    (folder / "broken.png").unlink()
    assert "--set image_encoder=pixels" in run(main, ["simulate", "photos", "--encoder", "pixels"]).output


def write_images(folder, *names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        stripes("across", number).save(folder / name)


def test_an_image_has_the_label_of_its_own_folder_and_other_files_are_counted(tmp_path, caplog):
    write_images(tmp_path, "top.png", "test/cat/a.png", "train/ship/b.png")
    (tmp_path / "train/notes.txt").touch()
    (tmp_path / "dog").symlink_to(tmp_path / "test/cat")
    assert list(load_file(tmp_path, SCHEMA).labels) == [None, "cat", "ship"]
    assert "left out 2 of its files, such as 'dog'" in caplog.text


def test_a_folders_unusable_images_are_named_together(tmp_path):
    write_images(tmp_path, "cat/a.bmp", "cat/b.png", "ship/c.gif")
    (tmp_path / "ship/d.png").write_bytes(saved(stripes("down", 0))[:60])
    with pytest.raises(
        InputError, match=r"3 of its.*\n  cat/a.bmp: it is not.*\n  ship/c.gif.*\n  ship/d.png"
    ):
        load_file(tmp_path, SCHEMA)
    write_images(tmp_path, *(f"cat/{n}.bmp" for n in range(30)))
    with pytest.raises(InputError, match=r"more than 20 of its images cannot be used:(\n.*){20}$"):
        load_file(tmp_path, SCHEMA)


def test_a_moved_image_stays_the_same_event(tmp_path):
    write_images(folder := tmp_path / "photos", "cat/a.png", "cat/b.png", "cat/c.png", "ship/d.png")

    def imported(loop):
        loop.maintenance.import_file(folder, labeller="ann")
        return {row.event.id: row.answers[-1]["label"] for row in loop.labels()}

    with Loop(task(), tmp_path / "state") as loop:
        imported(loop)
        loop.maintenance.erase("id", "cat/a.png")
    (folder / "cat/a.png").rename(folder / "ship/a.png")
    (folder / "cat/b.png").rename(folder / "ship/renamed.png")
    with Loop(task(), tmp_path / "state") as loop:
        assert imported(loop) == {"cat/b.png": "ship", "cat/c.png": "cat", "ship/d.png": "ship"}
        assert loop.maintenance.erase("id", "ship/renamed.png").events == 1
        assert imported(loop) == {"cat/c.png": "cat", "ship/d.png": "ship"}


def test_an_image_is_learned_beside_text_and_numbers():
    """The class is the pair of the image's direction and the text's word, so neither field is enough."""

    def rows(seed):
        records, kinds = examples(("across", "down"), 30, seed)
        words = np.random.default_rng(seed).choice(["invoice", "receipt"], len(records))
        records = [
            {**r, "note": f"a {word}", "size": n % 7}
            for n, (r, word) in enumerate(zip(records, words, strict=True))
        ]
        return records, [f"{kind} {word}" for kind, word in zip(kinds, words, strict=True)]

    with Loop(task(text="note", numeric="size")) as loop:
        loop.add_examples(*rows(0))
        records, labels = rows(1)
        assert [found.label for found in loop.predict(records)] == labels
        assert loop.predict([{"note": "a receipt", "size": 1}])[0].label.endswith("receipt")


def test_images_of_a_new_kind_are_unfamiliar_and_form_a_group():
    with Loop(task()) as loop:
        loop.add_examples(*examples(("across", "down"), 40))
        new, usual = examples(("slanted",), 12, 1)[0], examples(("across", "down"), 20, 2)[0]
        found = [prediction.unfamiliar for prediction in loop.classify(new + usual)]
        assert all(found[:12])
        assert sum(found[12:]) <= 4
        assert all(member.id.startswith("1-") for member in loop.groups()[0].typical)


def test_clean_finds_the_images_in_the_wrong_folder(tmp_path):
    for number in range(60):
        kind, other = ("across", "down") if number % 2 else ("down", "across")
        (folder := tmp_path / (other if number < 4 else kind)).mkdir(exist_ok=True)
        (folder / f"{number}.png").write_bytes(saved(stripes(kind, number)))
    changed = {row.event.id for row in clean(tmp_path, learner=PIXELS).rows if row.label != row.given}
    assert changed == {"across/0.png", "down/1.png", "across/2.png", "down/3.png"}


def test_a_frame_may_hold_pillows_images():
    kinds = ["across", "down"] * 15
    frame = pd.DataFrame({"scan": [stripes(kind, n) for n, kind in enumerate(kinds)]})
    assert (
        SieveClassifier(learner=PIXELS).fit(frame[:20], kinds[:20]).predict(frame[20:]).tolist() == kinds[20:]
    )


def test_an_erased_image_and_its_vector_leave_the_state(tmp_path):
    colours = [(250 - n, n, 20) if n % 2 else (20, n, 250 - n) for n in range(10)]
    records = [{"id": str(n), "scan": data_uri(Image.new("RGB", (4, 4), c))} for n, c in enumerate(colours)]
    with Loop(task({"image_encoder": str(vision_folder(tmp_path / "model"))}), tmp_path / "state") as loop:
        loop.add_examples(records, ["blue", "red"] * 5)
        assert loop.predict([{"scan": Image.new("RGB", (30, 20), "red")}])[0].label == "red"
        loop.maintenance.erase("id", "0")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").iterdir())
    assert [record["scan"].encode() in stored for record in records[:2]] == [False, True]
    assert [key_of(images.file_of(record["scan"])) in stored for record in records[:2]] == [False, True]


def test_a_language_model_gets_each_image_with_examples_like_it():
    def direction(content):
        pixels = np.asarray(images.decode(images.file_of(content[0]["image_url"]["url"]))).astype(int)
        return (
            "across"
            if np.abs(np.diff(pixels, axis=0)).sum() > np.abs(np.diff(pixels, axis=1)).sum()
            else "down"
        )

    kinds = ["across", "down"] * 3
    records = [{"scan": data_uri(stripes(kind, n + 50), "TIFF")} for n, kind in enumerate(kinds)]
    with Endpoint(direction) as endpoint:
        tables = {
            "labellers": {"llm": endpoint.table(examples=2)},
            "routing": {"defer": "llm", "agreement": 1},
        }
        with Loop(
            Task.from_dict({"name": "t", "input": {"image": "scan"}, "learner": PIXELS, **tables})
        ) as loop:
            loop.add_examples(*examples(("across", "down"), 3))
            assert [(p.label, p.source) for p in loop.classify(records)] == [(kind, "llm") for kind in kinds]
    assert len(endpoint.requests) == 6
    for request in endpoint.requests:
        _, first, said, second, _, asked = (message["content"] for message in request["messages"])
        assert asked[0]["image_url"]["url"].startswith("data:image/png;base64,")
        assert direction(first) == direction(second) == direction(asked) == json.loads(said)["label"]


def test_the_default_model_tells_real_photos_apart_whatever_their_batch():
    photos = map(Image.fromarray, load_sample_images().images)
    files = [saved(p.convert(mode), "JPEG") for p in photos for mode in ("RGB", "L")]
    encoder = vision_encoder("facebook/dinov2-small")
    vectors = encoder.encode(files)
    assert (np.argsort(vectors @ vectors.T)[:, -2]).tolist() == [1, 0, 3, 2]
    encoder.clear_cache()
    assert np.array_equal(encoder.encode(files[:1]), vectors[:1])
