"""What users install: the wheel, away from the checkout, and the compose files under older releases."""

import json
import shutil
import subprocess
import sys
import uuid

import pytest
from playwright.sync_api import expect

from deploy.stack import Service
from tests.interop.neighbours import TOOLS
from tests.support.compose import DEMO, OWN_TASK, ROOT
from tests.support.desk import chromium, sign_in
from tests.support.loops import blobs, truth
from tests.support.topics import read_values
from tests.support.waiting import until

TASK = """
name = "{name}"
classes = ["a", "b", "c"]
simulation = {{ data = "rows.jsonl", rate = 200 }}
budget.labeller = {{ total = 30 }}
"""


def run(*command, cwd, env=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """With the newest dependencies that it allows, as pip would choose. Its sources are then deleted."""
    folder, uv = tmp_path_factory.mktemp("wheel"), [sys.executable, "-m", "uv", "--quiet"]
    for name in ("shared", "services"):
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    run(*uv, "build", "--out-dir", "dist", "source", cwd=folder)
    shutil.rmtree(folder / "source")
    run(*uv, "venv", "--python", sys.executable, "env", cwd=folder)
    (wheel,) = folder.glob("dist/*.whl")
    run(*uv, "pip", "install", "--python", "env", f"{wheel}[services]", cwd=folder)
    return folder / "env/bin/labelsieve"


def test_the_wheel_runs_the_demo_and_has_every_module(program, tmp_path):
    assert json.loads(run(program, "demo", "--json", cwd=tmp_path))["test_accuracy"] > 0.95
    modules = "labelsieve.inputs.envelopes.registry, labelsieve_services.label_studio"
    where = run(
        program.with_name("python"), "-c", f"import {modules}; print(labelsieve.__file__)", cwd=tmp_path
    )
    assert where.startswith(str(program.parents[1]))


def test_the_wheel_runs_the_services_and_the_desk(program, kafka_server, redis_server, tmp_path, monkeypatch):
    class Installed(Service):
        def _prepare(self):
            return [program, *self._args]

    monkeypatch.chdir(tmp_path)
    name, kafka = f"wheel-{uuid.uuid4().hex[:8]}", kafka_server.bootstrap
    (tmp_path / "task.toml").write_text(TASK.format(name=name))
    (tmp_path / "rows.jsonl").write_text(
        "".join(json.dumps(row | {"label": truth(row)}) + "\n" for row in blobs(600))
    )
    env = {
        "LABELSIEVE_KAFKA": kafka,
        "LABELSIEVE_REDIS": redis_server.url,
        "LABELSIEVE_DESK_DATA": str(tmp_path),
    }
    learner, desk, labellers, producer = (
        Installed(tmp_path, service, ["serve", service, "--task", "task.toml"], env)
        for service in ("learner", "desk", "labeller-sim", "producer")
    )
    added = run(
        program, "user", "add", "expert-1", "--role", "expert", "--task", "task.toml", cwd=tmp_path, env=env
    )
    with learner, desk, labellers, producer:
        until(lambda: len(read_values(kafka, f"{name}.answers")) == 30, "the labellers' answers")
        until(lambda: read_values(kafka, f"{name}.reviews"), "a question for the expert")
        with chromium() as browser:
            page, failed = browser.new_page(), []
            sign_in(page, desk.url, "expert-1", added.split()[-1])
            page.on("response", lambda reply: reply.status >= 400 and failed.append(reply.url))
            page.reload()
            expect(
                page.locator("#desk[aria-busy=false] #work:not(.blocked, .loading) #event")
            ).to_be_visible()
            with page.expect_response(lambda reply: reply.url.endswith("/api/answer"), timeout=30_000):
                page.get_by_role("option").first.click()
            page.get_by_role("link", name="Overview").click()
            page.wait_for_load_state()
        assert failed == []
        until(
            lambda: "expert" in {label["source"] for label in read_values(kafka, f"{name}.labels")},
            "its answer",
        )
        assert any(prediction["label"] for prediction in read_values(kafka, f"{name}.predictions"))


@pytest.mark.parametrize("version", ["2.26.0", "2.32.4"])
@pytest.mark.parametrize("file", [DEMO, OWN_TASK])
def test_older_releases_of_compose_read_the_files(version, file, tmp_path):
    (tmp_path / "label-studio.env").write_text("LABELSIEVE_LABEL_STUDIO_TOKEN=secret\n")
    env = {"TASK_FOLDER": str(tmp_path), "COMPOSE_PROFILES": "llm,label-studio", "HOME": str(tmp_path)}
    compose = TOOLS / f"compose-{version}/bin/docker-compose"
    services = json.loads(run(compose, "--file", file, "config", "--format", "json", cwd=ROOT, env=env))[
        "services"
    ]
    assert services["desk"]["depends_on"].keys() == {"topics", "redis"}
    assert services["desk"]["environment"]["LABELSIEVE_KAFKA"] == "kafka:19092"
    assert [name for name in services if "secret" in str(services[name])] == ["label-studio"] * (
        file == OWN_TASK
    )
