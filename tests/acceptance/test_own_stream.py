"""docs/guides/own-stream.md, played on banking77 through Kafka and Redis, with two browsers at once."""

import csv
import gzip
import json
import random
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer
from playwright.sync_api import expect

from deploy.stack import Service
from tests.support.desk import chromium, labelsieve, post, press, shown, sign_in, take
from tests.support.topics import read_topic
from tests.support.waiting import until

TOPIC, TASK = "support.tickets", "own-stream"
BACKLOG, LATER = 1000, 1000
SCRIPTED_ANSWERS = 150
AUDITS = 5
NEW_CLASS = "Something else"


class Story:
    """The user's side: a topic of tickets whose true classes only the people know."""

    def __init__(self, datasets, folder, kafka, redis):
        with gzip.open(datasets / "banking77-train.jsonl.gz") as file:
            rows = [json.loads(line) for line in file]
        self.truth = {row["text"]: row["label"] for row in rows}
        self.texts = random.Random(0).sample(sorted(self.truth), BACKLOG + LATER)
        self.folder, self.kafka, self.task = folder, kafka.bootstrap, folder / "task.toml"
        self.env = {
            "LABELSIEVE_KAFKA": kafka.bootstrap,
            "LABELSIEVE_REDIS": redis.url,
            "LABELSIEVE_DESK_DATA": str(folder / "desk"),
        }

    def command(self, *args):
        return labelsieve(*args, "--task", self.task, env=self.env)

    def status(self):
        return json.loads(self.command("status", "--json"))

    def send_tickets(self, numbers):
        with closing(KafkaProducer(bootstrap_servers=self.kafka, acks="all")) as producer:
            for number in numbers:
                ticket = {
                    "ticket": {"id": f"T-{number}", "body": self.texts[number]},
                    "customer": {"email": f"customer{number}@example.com"},
                }
                producer.send(TOPIC, json.dumps(ticket).encode(), key=f"T-{number}".encode())
            producer.flush()

    def write_task(self):
        labelsieve("init", "--topic", TOPIC, "--name", TASK, "--out", self.task, env=self.env)
        draft = self.task.read_text()
        assert tomllib.loads(draft)["input"]["text"] == ["ticket.body"]
        for old, new in {
            "classes = []": f"classes = {json.dumps(sorted(set(self.truth.values()), key=str.lower))}",
            "# pass_through = []": 'pass_through = ["customer.email"]',
            'rate = "50/day"': "total = 200\nshare = 0.05",
        }.items():
            assert old in draft
            draft = draft.replace(old, new)
        self.task.write_text(draft)

    def records(self, topic):
        # In a thread, as Playwright holds this one's event loop.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(read_topic, self.kafka, f"{TASK}.{topic}").result()

    def predictions(self):
        return {record.key.decode(): json.loads(record.value) for record in self.records("predictions")}

    def answer(self, page):
        """Answer the question on the page truly, by search. Returns its text."""
        text = shown(page)
        page.keyboard.insert_text(self.truth[text])
        press(page, "Enter")
        return text


@pytest.fixture
def story(datasets, tmp_path, kafka_server, redis_server):
    with closing(KafkaAdminClient(bootstrap_servers=kafka_server.bootstrap)) as admin:
        admin.create_topics({TOPIC: {"num_partitions": 2}}, wait_for_metadata=True)
    return Story(datasets, tmp_path, kafka_server, redis_server)


def test_from_an_existing_topic_to_routing_accuracy_and_export(story):
    story.send_tickets(range(BACKLOG))
    story.write_task()
    passwords = {name: story.command("user", "add", name) for name in ("labeller-1", "labeller-2")}
    passwords["expert-1"] = story.command("user", "add", "expert-1", "--role", "expert")
    third = story.command("user", "add", "labeller-3", "--token")
    helpdesk = story.command("user", "add", "helpdesk", "--role", "expert", "--token")

    with ExitStack() as running:
        learner, desk = (
            Service(story.folder, kind, ["serve", kind, "--task", story.task], story.env)
            for kind in ("learner", "desk")
        )
        for service in (learner, desk):
            running.callback(service.start(wait=False).stop)
        browser = running.enter_context(chromium())
        learner.wait_ready()
        desk.wait_ready()
        # Each page is a browser of its own, with its own cookies.
        one, two, expert = (sign_in(browser.new_page(), desk.url, *account) for account in passwords.items())

        odd_one = label_side_by_side(story, one, two)
        add_a_class(expert, odd_one)
        expect(expert.locator("#why")).to_contain_text("none of the classes fits")
        story.answer(one)
        expect(one.get_by_role("option", name=NEW_CLASS)).to_be_visible()

        for _ in range(SCRIPTED_ANSWERS):
            question = take(desk.url, third)
            label = story.truth[question["text"]["ticket.body"]]
            assert post(desk.url, third, "answer", question=question["id"], label=label)[0] == 200
        until(lambda: story.status()["answers_by"].get("labeller-3") == SCRIPTED_ANSWERS, "the answers")
        routed = route_new_tickets(story)
        audit(story, expert, routed)

        solved = routed[story.texts[-1]]
        outcome = {"label": story.truth[story.texts[-1]], "position": solved["position"]}
        assert post(desk.url, helpdesk, "outcome", **outcome)[0] == 200
        until(lambda: story.status()["totals"]["outcomes"] == 1, "the outcome")
        assert story.status()["report"]["audited"]["audits"] == AUDITS

    story.command("export", story.folder / "labels.csv")
    with (story.folder / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert (rows[solved["id"]]["label"], rows[solved["id"]]["source"]) == (outcome["label"], "outcome")
    assert rows[f"T-{story.texts.index(odd_one)}"]["label"] == NEW_CLASS
    names = {answer["labeller"] for row in rows.values() for answer in json.loads(row["answers"])}
    assert names == {*passwords, "labeller-3", "helpdesk"}
    right = [row["label"] == story.truth[story.texts[int(name[2:])]] for name, row in rows.items()]
    assert len(right) > SCRIPTED_ANSWERS / 2
    assert sum(right) / len(right) > 0.95


def label_side_by_side(story, one, two):
    """Returns the text of the ticket to which a labeller said "none of these"."""
    odd_one = shown(one)
    press(one, "!")
    for _ in range(3):
        assert shown(one) != shown(two)
        assert "@example.com" not in one.content()
        story.answer(one)
        last = story.answer(two)
    press(two, "ArrowLeft")
    assert story.answer(two) == last
    expect(two.locator("#last")).to_have_text(f"Saved: {story.truth[last]}")
    return odd_one


def add_a_class(expert, odd_one):
    while shown(expert) != odd_one:
        press(expert, "ArrowRight")
    expert.keyboard.press("+")
    expert.get_by_role("dialog").get_by_label("Name").fill(NEW_CLASS)
    press(expert, "Enter")
    expect(expert.locator("#last")).to_have_text(f"Saved: {NEW_CLASS}")


def route_new_tickets(story):
    """Returns each ticket's prediction, by its text."""
    numbers = range(BACKLOG, BACKLOG + LATER)
    story.send_tickets(numbers)
    found = until(lambda: len(found := story.predictions()) == BACKLOG + LATER and found, "the predictions")
    routed = {text: found[f"T-{number}"] for number, text in enumerate(story.texts)}
    assert routed[story.texts[-1]]["fields"] == {"customer.email": f"customer{numbers[-1]}@example.com"}

    by_confidence = sorted(story.texts[BACKLOG:], key=lambda text: -routed[text]["confidence"])
    right = [routed[text]["label"] == story.truth[text] for text in by_confidence]
    accuracy, sure = sum(right) / LATER, sum(right[: LATER // 4]) / (LATER // 4)
    # Chance is 1 in 77, and there are two answers for each class.
    assert accuracy > 0.2
    assert sure > accuracy + 0.1
    return routed


def audit(story, expert, routed):
    """The overview's accuracy must be that of the predictions that were published for the audited tickets."""
    right = {}
    while len(right) < AUDITS:
        text = story.answer(expert)
        expect(expert.locator("#last")).to_have_text(f"Saved: {story.truth[text]}")
        if "audit" in expert.locator("#why").inner_text():
            right[routed[text]["id"]] = routed[text]["label"] == story.truth[text]
    expert.get_by_role("link", name="Overview").click()
    expect(expert.locator("#accuracy")).to_contain_text(f"{AUDITS} answered")
    audited = story.status()["report"]["audited"]
    # So few audits weigh almost alike, and one more that is right would add 0.2.
    assert audited["accuracy"] == pytest.approx(sum(right.values()) / AUDITS, abs=0.095)
    interval = f"Too early {audited['low']:.0%} to {audited['high']:.0%}"
    expect(expert.locator("#accuracy")).to_contain_text(interval)
    expect(expert.get_by_role("cell", name="labeller-3")).to_be_visible()
