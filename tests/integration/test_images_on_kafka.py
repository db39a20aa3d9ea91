"""Images through the learner service."""

import uuid

from deploy.stack import Service
from tests.support.pictures import data_uri, saved, stripes
from tests.support.topics import read_values, write_topic
from tests.support.waiting import until

TASK = 'name = "{name}"\nexamples = "scans"\ninput.image = "scan"\nlearner.image_encoder = "pixels"'
KINDS = ("across", "down")


def test_images_are_predicted_and_bad_ones_rejected(kafka_server, redis_server, tmp_path):
    for kind in KINDS:
        (tmp_path / "scans" / kind).mkdir(parents=True)
        for number in range(4):
            (tmp_path / "scans" / kind / f"{number}.png").write_bytes(saved(stripes(kind, number)))
    name, kafka = f"scans-{uuid.uuid4().hex[:8]}", kafka_server.bootstrap
    (task := tmp_path / "task.toml").write_text(TASK.format(name=name))
    env = {"LABELSIEVE_KAFKA": kafka, "LABELSIEVE_REDIS": redis_server.url}
    good = [
        {"id": f"{kind}-{n}", "scan": data_uri(stripes(kind, n), "TIFF")} for kind in KINDS for n in (5, 6)
    ]
    bad = [{"scan": data_uri(stripes("down", 0))[:422]}, {"scan": str(tmp_path / "scans/down/0.png")}]

    def values(topic, count):
        return until(lambda: len(found := read_values(kafka, f"{name}.{topic}")) >= count and found, topic)

    with Service(tmp_path, "learner", ["serve", "learner", "--task", task], env):
        write_topic(kafka, f"{name}.events", [*bad, *good])
        assert {p["id"]: p["label"] for p in values("predictions", 4)} == {
            e["id"]: e["id"][:-2] for e in good
        }
        reasons = sorted(found["reason"] for found in values("rejected", 2))
        assert ["damaged" in reasons[0], "base64" in reasons[1]] == [True, True]
        assert values("questions", 1)[0]["event"]["data"] in good
