"""`labelsieve run` as a process, with people in Chromium and the example script."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from labelsieve.core.messages import Answer
from labelsieve.serving.storage import load_model
from labelsieve.stores.sqlite import SqliteStore
from tests.support.desk import Run, labelsieve, post, press, shown, sign_in, take
from tests.support.endpoint import Endpoint
from tests.support.waiting import until

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
MARKUP = "<img src=x onerror=alert(1)>"
TOPICS = ("billing", "bug", "other")


@pytest.fixture
def tickets(tmp_path):
    rows = ({"text": f"{TOPICS[n % 3]} {n * 7919:x} {n} {MARKUP}", "label": "hidden"} for n in range(90))
    path = tmp_path / "tickets.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def exported(run):
    return [json.loads(line) for line in labelsieve("export", "--state", run.state).splitlines()]


def last_answer(store):
    return max(number for number, entry in enumerate(store.read(0), 1) if isinstance(entry, Answer))


def test_a_language_model_labels_beside_people_and_the_overview_compares_them(tmp_path, tickets, browser):
    with Endpoint(lambda event: event["text"].split()[0]) as endpoint:
        table = "".join(f"{key} = {value!r}\n" for key, value in endpoint.table(total=40, cost=0.02).items())
        (task := tmp_path / "task.toml").write_text(
            f"name = 't'\nclasses = {list(TOPICS)}\n[input]\ntext = 'text'\n"
            f"[routing]\ndefer = 'llm'\n[labellers.llm]\n{table}"
        )
        with Run(tmp_path, tickets, "--task", task) as run, browser.new_page() as page:
            until(lambda: run.totals()["labeller_answers"] == 40, "the budget to be spent")
            token = run.add_user("one")
            sign_in(page, run.url, "one", token)
            press(page, str(TOPICS.index(shown(page).split()[0]) + 1))
            page.context.clear_cookies()
            sign_in(page, run.url, "two", run.add_user("two", "--role", "expert")).goto(f"{run.url}/overview")
            expect(page.locator(".language-model")).to_contain_text("Tokens: 2,000 in, 200 out")
            expect(page.locator("#comparison")).to_contain_text("1 of 1")
    assert len(endpoint.requests) == 40
    assert "hidden" not in str(endpoint.requests)


def test_a_person_works_by_keyboard_through_a_restart(tmp_path, tickets, browser):
    with Run(tmp_path, tickets, "--classes", ",".join(TOPICS)) as run, browser.new_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        sign_in(page, run.url, "one", run.add_user("one"))
        first = shown(page)
        assert MARKUP in first
        assert "hidden" not in page.locator("main").inner_text()

        press(page, "2")
        assert shown(page) != first
        press(page, "ArrowLeft")
        assert (shown(page), run.totals()["labeller_answers"]) == (first, 0)
        press(page, "1")
        expect(page.locator("#last")).to_have_text("Saved: billing")
        skipped = shown(page)
        press(page, "ArrowRight")
        during = shown(page)

        run.kill()
        press(page, "3")
        expect(page.get_by_role("alert")).to_contain_text("Not saved yet")
        run.start()
        expect(page.locator("#last")).to_have_text("Saved: other")
        expect(page.get_by_role("alert")).to_be_hidden()

        said = {row["text"]: [(a["label"], a["superseded"]) for a in row["answers"]] for row in exported(run)}
        assert said == {first: [("bug", True), ("billing", False)], during: [("other", False)]}
        assert skipped not in said
        assert all(url.startswith(f"{run.url}/") for url in requests)

        shown(page)
        labelsieve("user", "remove", "one", "--state", run.state)
        page.keyboard.press("1")
        expect(page).to_have_url(f"{run.url}/sign-in")
        assert len(exported(run)) == 2


def test_a_grid_is_drawn_and_an_idle_page_lets_its_question_go(tmp_path, browser):
    (tmp_path / "dots.csv").write_text("a,b,c,d\n0,1,2,4\n")
    (tmp_path / "task.toml").write_text(
        'name = "dots"\nclasses = [7, 8]\ndesk = {grid = [2, 2], lease = "5s"}'
    )
    with (
        Run(tmp_path, tmp_path / "dots.csv", "--task", tmp_path / "task.toml") as run,
        browser.new_page(viewport={"width": 390, "height": 664}) as page,
    ):
        token = run.add_user("script", "--token")
        sign_in(page, run.url, "one", run.add_user("one"))
        expect(page.locator("#event rect")).to_have_count(4)
        shades = [cell.get_attribute("opacity") for cell in page.locator("#event rect").all()]
        assert shades == ["0", "0.25", "0.5", "1"]
        expect(page.locator("#event svg")).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("heading", name="Paused")).to_be_visible()
        post(run.url, token, "skip", question=take(run.url, token)["id"])
        press(page, "Enter")
        press(page, "8")
        expect(page.locator("#last")).to_have_text("Saved: 8")
        expect(page.get_by_role("heading", name="This file is finished")).to_be_visible()
        expect(page.locator("#finished")).to_contain_text(f"labelsieve export labels.csv --state {run.state}")


def test_the_example_script_spends_the_budget_once_over_two_runs(tmp_path, tickets):
    def answer_all():
        command = [sys.executable, EXAMPLES / "answer_over_http.py", run.url]
        subprocess.run(command, env=os.environ | {"LABELSIEVE_TOKEN": token}, check=True)
        return run.totals()["labeller_answers"] == 30

    with Run(tmp_path, tickets, "--classes", ",".join(TOPICS), "--labels", "30") as run:
        token = run.add_user("keywords", "--token")
        post(run.url, token, "answer", question=take(run.url, token)["id"], label=None)
    assert run.exit_code == 0

    with Run(tmp_path, tickets) as run:
        until(answer_all, "30 answers")
        assert (run.totals()["label_questions"], run.totals()["events"]) == (30, 90)
        assert sum(row["label"] == row["text"].split()[0] for row in exported(run)) == 29

        with closing(SqliteStore(run.state, create=False)) as store:
            until(lambda: (saved := load_model(store)) and saved.entry >= last_answer(store), "the model")
        predictions = labelsieve("predict", tickets, "--state", run.state).splitlines()
        assert len(predictions) == 90


def test_run_imports_no_service_library():
    script = "import sys, labelsieve_services.cli, labelsieve_services.desk.embedded; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"aiokafka", "faust", "kafka", "prometheus_client", "redis"} & set(imported.stdout.split())


def test_skips_do_not_block_a_lone_labeller(tmp_path, tickets):
    with Run(tmp_path, tickets, "--classes", ",".join(TOPICS)) as run:
        token, seen = run.add_user("alone", "--token"), set()
        for _ in range(25):
            seen.add(question := take(run.url, token)["id"])
            assert post(run.url, token, "skip", question=question)[0] == 200
        assert len(seen) == 25


def test_with_default_budgets_an_audited_accuracy_comes_within_30_expert_answers(tmp_path):
    file = tmp_path / "tickets.csv"
    file.write_text("text\n" + "".join(f"{TOPICS[n % 3]} {n * 7919:x}\n" for n in range(200)))

    def answer(token, wrong=False):
        """Returns the question's purpose."""
        question = take(run.url, token)
        label = TOPICS[TOPICS.index(question["text"]["text"].split()[0]) - wrong]
        return post(run.url, token, "answer", question=question["id"], label=label)[1]["purpose"]

    def audited():
        report = json.loads(labelsieve("status", "--state", run.state, "--json"))["report"]
        return report["audited"]["audits"] and report["audited"]

    with Run(tmp_path, file, "--classes", ",".join(TOPICS)) as run:
        labeller = run.add_user("labeller", "--token")
        for number in range(100):
            answer(labeller, wrong=number % 4 == 3)
        expert = run.add_user("expert", "--token", "--role", "expert")
        assert any(answer(expert) == "audit" for _ in range(30))
        found = until(audited, "the report")
        assert found["low"] <= found["accuracy"] <= found["high"]
        assert found["high"] - found["low"] > 0.5, "one audit says little"
