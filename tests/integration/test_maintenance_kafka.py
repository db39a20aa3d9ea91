"""Maintaining a task that runs on Kafka and Redis, and predicting over HTTP."""

import json
import uuid
from urllib.request import Request, urlopen

import redis

import labelsieve
from deploy.stack import Service
from labelsieve.stores.redis import RedisStore
from tests.support.checker import amendment_violations
from tests.support.command import run, run_json
from tests.support.desk import post
from tests.support.loops import blobs, truth
from tests.support.topics import read_values, write_topic
from tests.support.waiting import until

CENTRES = [{"x": 0, "y": 0}, {"x": 10, "y": 0}, {"x": 0, "y": 10}]


def test_every_service_follows_the_changes_and_a_restore_keeps_them(
    kafka_server, redis_server, tmp_path, monkeypatch
):
    name, task_file = f"years-{uuid.uuid4().hex[:8]}", tmp_path / "task.toml"
    task_file.write_text(
        f'name = "{name}"\nclasses = ["a", "b", "c"]\ninput.drop = "email"\nrouting.explain = 1'
    )
    env = {"LABELSIEVE_KAFKA": kafka_server.bootstrap, "LABELSIEVE_REDIS": redis_server.url}
    env["LABELSIEVE_DESK_DATA"] = str(tmp_path / "desk")
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    on, task = ("--task", task_file), labelsieve.Task.load(task_file)
    store = RedisStore(redis_server.url, name)
    desk, learner = (Service(tmp_path, kind, ["serve", kind, *on], env) for kind in ("desk", "learner"))
    old = tmp_path / "old.jsonl"
    old.write_text("".join(json.dumps({**record, "label": truth(record)}) + "\n" for record in blobs(30)))
    token, expert = (
        run("user", "add", r, "--role", r, "--token", *on).stdout.strip() for r in ("predictor", "expert")
    )

    def values(topic):
        return read_values(kafka_server.bootstrap, f"{name}.{topic}")

    def serves(*labels):
        until(
            lambda: tuple(post(desk.url, token, "predict", **c)[1].get("label") for c in CENTRES) == labels,
            labels,
            60,
        )

    with desk, learner:
        assert post(desk.url, token, "predict", x=1, y=1)[0] == 503
        assert post(desk.url, expert, "predict", x=1, y=1)[0] == post(desk.url, token, "next")[0] == 403
        write_topic(kafka_server.bootstrap, f"{name}.changes", [b"no change"])
        early = [{**record, "email": "secret@example.org"} for record in CENTRES]
        write_topic(kafka_server.bootstrap, f"{name}.events", [*early, {"email": "secret@example.org"}])
        until(lambda: len(values("predictions")) == len(values("questions")) == 3, "the early events", 60)
        run("import", old, "--labeller", "ann", "--trusted", *on)
        assert "Imported 0" in run("import", old, "--labeller", "ann", "--trusted", *on).output
        serves("a", "b", "c")
        assert "Wrote 3 " in run("backlog", *on).output
        assert labelsieve.label_backlog(task).labelled == 0
        assert sorted(found["label"] for found in values("backlog")) == ["a", "b", "c"]
        assert post(desk.url, token, "predict", x={"y": [[]]})[0] == 400
        with labelsieve.maintain(task) as maintenance:
            (good,) = until(maintenance.models, "a kept model")
            records = blobs(200, seed=1)
            swapped = [{"a": "b", "b": "a"}.get(truth(record), "c") for record in records]
            maintenance.import_labels(records, swapped, labeller="bad", trusted=True)
            serves("b", "a", "c")
            maintenance.pin(good.version)
            serves("a", "b", "c")
            maintenance.unpin()
        run("labellers", "exclude", "bad", *on)
        form = Request(
            f"{desk.url}/classes", b"action=rename&old=a&new=alpha", {"Authorization": f"Bearer {expert}"}
        )
        with urlopen(form) as page:
            assert b"alpha" in page.read()
        run("classes", "split", "c", "c1", "c2", *on)
        present = ["alpha", "b", "c1", "c2"]
        until(
            lambda: [c["name"] for c in post(desk.url, expert, "next")[1]["classes"]] == present, "the desk"
        )
        assert "bad" in until(lambda: values("questions")[3:], "a question")[0]["exclude"]

        def latest_labels():
            return set({label["key"]: label["label"] for label in values("labels")}.values())

        until(lambda: latest_labels() == {"alpha", "b", None}, "the labels topic", 60)
        before = run_json("classes", "list", *on)

        with redis.Redis.from_url(redis_server.url) as client:
            client.delete(*client.keys(f"labelsieve:{{{name}}}:*"))
        until(lambda: learner.log_text().count("took over") == 2, "the restore", 60)
        until(lambda: store.get("task") and store.get("model"), "a model", 60)
        with labelsieve.maintain(task) as maintenance:
            maintenance.merge_classes("c2", "c1")
            del before["classes"]["c2"]
            assert maintenance.classes() == before["classes"]
            assert [found.name for found in maintenance.labellers() if found.excluded] == ["bad"]
            logged = {found.what: found.by for found in maintenance.history()}
            assert (logged["Renamed “a” to “alpha”"], logged["Excluded bad"]) == ("expert", maintenance.by)
            assert {found.by for found in maintenance.history(kind="import")} == {maintenance.by}
        with labelsieve.predictor_for(task) as predictor:
            assert [found.label for found in predictor.predict(CENTRES[:2])] == ["alpha", "b"]
        run("models", "export", exported := tmp_path / "model.labelsieve", *on)
        write_topic(kafka_server.bootstrap, f"{name}.events", [{"id": "late", **CENTRES[1]}])
        (served,) = until(lambda: [found for found in values("predictions") if found["id"] == "late"], "it")
        (own,) = labelsieve.Predictor(exported).predict(CENTRES[1:2])
        assert (
            (served["label"], served["reasons"][0]["field"])
            == (own.label, own.reasons[0].field)
            == ("b", "x")
        )
    ledger = [entry for page in store.pages() for entry in page]
    assert not any(amendment_violations(kafka_server.bootstrap, f"{name}.changes", ledger).values())
    assert not values("answers")
    assert "secret" not in str([ledger, *map(values, ("questions", "rejected", "backlog"))])
