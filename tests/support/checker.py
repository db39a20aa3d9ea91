"""The promises, checked by comparing the input, the output topics and the ledger."""

import json
import math
import signal
import time
import zipfile
from collections import Counter
from contextlib import suppress
from itertools import pairwise

import msgspec
import numpy as np
from msgspec import structs

from labelsieve.assurance.certificate import fewest_audits
from labelsieve.core.entries import Blank, Change, Erased, Example, identity
from labelsieve.core.messages import ROLES, Answer, Event, Question, key_of
from labelsieve.evaluation.crowd import EXPERT
from labelsieve.features.pretrained import key_of as vector_key
from labelsieve.inputs.schema import Schema
from labelsieve.labellers.prompt import Prompt
from labelsieve.ledger.changes import Changes, counter_of
from labelsieve.ledger.format import encode_entry
from labelsieve.ledger.history import History
from labelsieve.ledger.task_classes import ADDED_AT_PREFIX, known_classes
from labelsieve.serving.parts import unarchive
from labelsieve.serving.storage import load_model
from labelsieve.task.settings import count_per_period
from labelsieve.training.encodings import KeptEncodings
from labelsieve.training.groups import read_groups
from labelsieve.training.kept_models import kept_models, load_kept
from labelsieve.training.sample import unpack_sample
from tests.support.topics import read_topic, read_values
from tests.support.waiting import PATIENCE_SECONDS

SECONDS_ON_THE_WAY = 2
"""The longest that a reply may take from the endpoint to Kafka, while both are up."""


def settled_violations(rig, timeout=PATIENCE_SECONDS):
    """Stop the load, and return what is still wrong once the services have had time to finish."""
    for service in (rig.producer, *rig.simulators):
        service.stop()
    deadline = time.monotonic() + timeout
    while True:
        length = rig.store.length()
        found = violations(rig)
        if (not found and rig.store.length() == length) or time.monotonic() > deadline:
            return found
        time.sleep(1)


def violations(rig):
    """Each broken promise, with a few instances."""
    ledger = [entry for page in rig.store.pages() for entry in page]
    sent = _well_formed(rig, "questions", "role") + _well_formed(rig, "reviews", "role")
    sent += _well_formed(rig, "calls", "to") if rig.endpoint else []
    sent = list({question["id"]: question for question in sent}.values())
    found = {
        **_events(rig),
        **_questions(ledger, sent),
        **_answers(rig, ledger, sent),
        **amendment_violations(rig.kafka.bootstrap, rig.topic("changes"), ledger),
        **_changelog(rig, ledger),
        **_changes(rig, ledger),
        **_erasures(rig, ledger, sent),
        **_budgets(rig, ledger, sent),
        **(_cascade(rig, ledger) if rig.endpoint else {}),
        **(_payments(rig) if rig.endpoint else {}),
        **_certificate(rig, ledger),
        **_encodings(rig, ledger),
        **_model(rig, ledger),
        **_counters_and_labels(rig, ledger),
    }
    return {promise: sorted(map(str, cases))[:3] for promise, cases in found.items() if cases}


def _well_formed(rig, topic, field):
    values = []
    for record in read_topic(rig.kafka.bootstrap, rig.topic(topic)):
        with suppress(ValueError, TypeError, RecursionError):
            value = json.loads(record.value)
            if isinstance(value, dict) and field in value:
                values.append(value)
    return values


def _events(rig):
    bootstrap, topic = rig.kafka.bootstrap, rig.topic("events")
    events = {
        (record.partition, record.offset)
        for record in read_topic(bootstrap, topic)
        if record.value is not None
    }
    places = [prediction["position"] for prediction in read_values(bootstrap, rig.topic("predictions"))]
    places += [
        rejection
        for rejection in read_values(bootstrap, rig.topic("rejected"))
        if rejection["topic"] == topic
    ]
    return {
        "an event has no prediction or rejection": events
        - {(at["partition"], at["offset"]) for at in places},
        "more events were counted than exist": [len(events)] if rig.total("events") > len(events) else [],
    }


def _questions(ledger, sent):
    charged = Counter(entry.id for entry in ledger if isinstance(entry, Question))
    erased = _erased(ledger)
    on_topics = {question["id"] for question in sent if key_of(question["id"]) not in erased}
    return {
        "a charged question was not sent": charged.keys() - on_topics,
        "a sent question was not charged": on_topics - charged.keys(),
        "a question was charged twice": [name for name, times in charged.items() if times > 1],
    }


def _answers(rig, ledger, sent):
    erased = _erased(ledger)
    asked = {question["id"] for question in sent if key_of(question["id"]) not in erased}
    given = {
        (answer["question"], answer["labeller"], answer["id"])
        for answer in _well_formed(rig, "answers", "labeller")
        if answer.get("question") in asked
    }
    kept = Counter(
        (entry.question, entry.labeller, entry.id) for entry in ledger if isinstance(entry, Answer)
    )
    return {
        "an acknowledged answer is not in the ledger": given - kept.keys(),
        "an answer is in the ledger twice": [answer for answer, times in kept.items() if times > 1],
    }


def amendment_violations(bootstrap, topic, ledger):
    sent = [json.loads(record.value) for record in read_topic(bootstrap, topic) if record.value[:1] == b"{"]
    changes = Counter(entry.id for entry in ledger if isinstance(entry, Change))
    labels = {(e.event.id, e.labeller, e.label) for e in ledger if isinstance(e, Example)}
    erased = _erased(ledger)
    imported = {
        (e["event"]["id"], e["labeller"], e["label"])
        for part in sent
        for e in part.get("labels", ())
        if Event(**e["event"]).key not in erased
    }
    return {
        "a change is not in the ledger once": [
            a["id"] for a in sent if "change" in a and changes[a["id"]] != 1
        ],
        "an imported label is not in the ledger": imported - labels,
        "an event that was to be erased is not": {key for a in sent for key in a.get("keys", ())}
        - erased.keys(),
    }


def _erased(ledger):
    return {entry.key: entry for entry in ledger if isinstance(entry, Erased)}


def _compacted(rig, topic):
    """What is left once Kafka has compacted it."""
    latest = {record.key: record.value for record in read_topic(rig.kafka.bootstrap, rig.topic(topic))}
    return {key.decode(): value for key, value in latest.items() if value is not None}


def _changelog(rig, ledger):
    copied, held = _compacted(rig, "ledger"), {identity(entry): encode_entry(entry) for entry in ledger}
    return {
        "an entry is not in the changelog": [name for name in held if name not in copied],
        "the changelog has an entry that the ledger lacks": copied.keys() - held.keys() - {"cursors"},
        "an entry is in the ledger twice": [
            name for name, n in Counter(map(identity, ledger)).items() if n > 1
        ],
    }


def _changes(rig, ledger):
    counters, report = rig.store.counters(), rig.status().report
    recounted = Counter({counter_of(e): n for n, e in enumerate(ledger, 1) if isinstance(e, Change)})
    changes, histories = Changes(recounted), _histories(ledger)
    for history in histories:
        recounted.update(history.tally())
    names = {*counters, *recounted} - {"events", "rejected", "skipped", "missed"}
    said = {(h.key, answer.labeller) for h in histories for role in ROLES for answer in h.said_by(role)}
    followed = (known_classes(rig.task, counters).names, changes.pinned)
    return {
        "a counter is not the sum of the ledger": [
            name
            for name in names
            if counters.get(name, 0) != recounted[name] and not name.startswith(ADDED_AT_PREFIX)
        ],
        "an excluded labeller's answer counts": [pair for pair in said if pair[1] in changes.excluded],
        "the trainer's classes or pin are not the ledger's": (
            [] if report and (report.classes, report.pinned) == followed else [followed]
        ),
    }


def _erasures(rig, ledger, sent):
    erased = _erased(ledger)
    held = [entry.key for entry in ledger if not isinstance(entry, Erased | Blank)]
    held += [event.key for event in unpack_sample(rig.store.get("sample"))]
    held += [event.key for group in read_groups(rig.store) for event in group.members]
    held += [key for key in erased if key.encode() in _checkpoint_header(rig)]
    asked = Counter(key_of(question["id"]) for question in sent if "to" not in question)
    return {
        "an erased event is in the store": erased.keys() & set(held),
        "an erased event is on the labels topic": erased.keys() & _compacted(rig, "labels").keys(),
        "an erased event's questions are not charged": [
            key
            for key, entry in erased.items()
            if asked[key] > sum(not charge.to for charge in entry.charges)
        ],
    }


def _checkpoint_header(rig):
    """It lists the keys of the events that the stored fit has learned."""
    with suppress(zipfile.BadZipFile, ValueError, EOFError):
        return unarchive(rig.store.get("checkpoint") or b"")["__header__"].tobytes()
    return b""


def _budgets(rig, ledger, sent):
    free = {q.id for h in _histories(ledger) for q in h.questions.values() if h.is_withdrawn(q)}
    sent = [question for question in sent if question["id"] not in free]
    overspent = []
    events = len(read_topic(rig.kafka.bootstrap, rig.topic("events")))
    for role in ROLES:
        budget = rig.task.budget.of(role)
        times = sorted(
            question["asked_at"] for question in sent if question["role"] == role and "to" not in question
        )
        if budget.total is not None and len(times) > budget.total:
            overspent.append(f"{role}'s total")
        if budget.share is not None and len(times) > budget.share * events + 1e-6:
            overspent.append(f"{role}'s share")
        if budget.rate:
            count, period = count_per_period(budget.rate)
            overspent += [
                f"{role}'s rate" for a, b in zip(times, times[count:], strict=False) if b - a < period - 1e-3
            ]
    return {"a budget is overspent": overspent}


def _cascade(rig, ledger):
    histories, budget = _histories(ledger), rig.task.labellers["llm"].budget
    replies = [(call, history.reply_to(call)) for history in histories for call in history.calls]
    times = [call.asked_at for call, reply in replies if not reply or reply.usage.charged]
    times = sorted(times + [c.asked_at for entry in _erased(ledger).values() for c in entry.charges if c.to])
    count, period = count_per_period(budget.rate)
    overspent = [a for a, b in zip(times, times[count:], strict=False) if b - a < period - 1e-3]
    find = known_classes(rig.task, rig.store.counters()).find
    said = {(h.event.id, find(a.label)) for h in histories for a in h.answers if a.labeller == "llm"}
    keys = _erased(ledger)
    erased = {q["event"]["id"] for q in _well_formed(rig, "calls", "to") if key_of(q["id"]) in keys}
    predictions = read_values(rig.kafka.bootstrap, rig.topic("predictions"))
    answers = _well_formed(rig, "answers", "usage")
    written = Counter(question for question, _ in {(a["question"], a["id"]) for a in answers})
    return {
        "a call has no reply": [call.id for call, reply in replies if reply is None],
        "a call has two replies": [question for question, times in written.items() if times > 1],
        "a call went to people": [q["id"] for q in _well_formed(rig, "questions", "to")],
        "the language model's budget is overspent": overspent + times[budget.total :],
        "the calls' counter differs from the ledger": {len(times)}
        - {rig.status().language_models["llm"].calls},
        "a prediction is not its source's answer": [
            p
            for p in predictions
            if p["source"] != "model"
            and p["id"] not in erased
            and (p["sure"] or (p["id"], find(p["label"])) not in said)
        ],
    }


def _payments(rig):
    """Compare the labels that the endpoint sold with those that reached the answers topic."""
    # The answers are read first, so that every one's call is read too.
    answered = {a["question"] for a in _well_formed(rig, "answers", "usage") if not a.get("skip")}
    prompt, calls = Prompt(rig.task, "llm"), {call["id"]: call for call in _well_formed(rig, "calls", "to")}

    def shown(call):
        content = prompt.messages(Event(**calls[call]["event"]), {}, [])[-1]["content"]
        return json.dumps(json.loads(content) if isinstance(content, str) else content)

    replies, paid = Counter(map(shown, answered)), list(rig.paid)
    # Nothing can save the replies that were on their way when the service was killed.
    cut_short, at_once = Counter(), rig.task.labellers["llm"].budget.open
    for run, code in enumerate(rig.llm_labellers[0].exits):
        if code == -signal.SIGKILL:
            last = [(event, at) for event, asked_in, at in paid if asked_in == run][-at_once:]
            cut_short.update(event for event, at in last if at > last[-1][1] - SECONDS_ON_THE_WAY)
    sold = Counter(event for event, *_ in paid)
    return {
        "a reply was paid for and lost, or paid for twice": sold - cut_short - replies,
        "a reply was never given by the language model": replies - sold,
        "two calls about one event were answered": [
            key for key, times in Counter(map(key_of, answered)).items() if times > 1
        ],
    }


def _certificate(rig, ledger):
    report, release = rig.status().report, load_model(rig.store)
    if not (report and report.routing and release):
        return {}  # `_model` reports that.
    routing, drawn = report.routing, []
    for history in _histories(ledger):
        asked = (q for q in history.questions.values() if q.role == "expert" and not q.to)
        if history.joined_audits or any(q.purpose == "audit" or q.notes.sampling for q in asked):
            drawn.append(history)
    # A pinned model is judged only on later events, and an audit that expired may or may not count.
    least = 0 if report.pinned else sum(bool(history.said_by("expert")) for history in drawn)
    bootstrap, needed = rig.kafka.bootstrap, fewest_audits(routing.precision)
    answers = (r for r in read_topic(bootstrap, rig.topic("answers")) if EXPERT.encode() in (r.value or b""))
    # Backwards, so that an answer that was delivered twice keeps its first time.
    times = sorted({record.value: record.timestamp for record in reversed(list(answers))}.values())
    earliest = times[needed - 1] if len(times) >= needed else math.inf
    predictions = read_topic(bootstrap, rig.topic("predictions"))
    return {
        "the certificate lacks an audit, or counts one twice": (
            [] if least <= routing.audits <= len(drawn) else [(least, routing.audits, len(drawn))]
        ),
        "the stored model's certificate is not the reported one": (
            {release.policy.has_threshold and not release.policy.suspended} - {routing.certified}
        ),
        "a prediction was sure before there were audits enough": [
            p.value for p in predictions if p.timestamp < earliest and json.loads(p.value)["sure"]
        ],
    }


def _encodings(rig, ledger):
    """What a pretrained encoder made of the ledger must be whole, and hold nothing of an erased event."""
    task = rig.task
    if not task.learner.keys() & {"encoder", "image_encoder"}:
        return {}
    held = [history.event for history in _histories(ledger) if not history.erased]
    events = Schema(task.input).of_events(held)
    items = {vector_key(item): item for item in events.images or events.texts}
    kept = KeptEncodings(structs.replace(task, learner=task.learner | {"fine_tune": False}), rig.store)
    (vectors,) = kept._vectors
    stored, streamed = dict(vectors._kept.vectors), _well_formed(rig, "events", "id")
    vectors._kept.vectors.clear()
    vectors._encoder.clear_cache()
    keys = list(stored.keys() & items.keys())
    fresh = vectors._encoder.encode([items[key] for key in keys])
    sent = {event["id"]: event for event in streamed}
    found = {
        "the stored vectors are not those of the ledger's events": stored.keys() ^ items.keys(),
        "a stored vector is wrong": [
            key for key, own in zip(keys, fresh, strict=True) if not np.allclose(own, stored[key], atol=1e-3)
        ],
        "an event in the ledger is not as it was sent": [
            e.id for e in held if sent.get(e.id, e.data) != e.data
        ],
    }
    if task.learner.get("fine_tune"):
        packed, release = rig.store.get("tuned_encoder"), load_model(rig.store)
        name, _, labels = msgspec.msgpack.decode(packed) if packed else (None, None, {})
        # Each class's name is an example too.
        names = {*task.class_names, *(name for e in ledger if isinstance(e, Change) for name in e.into)}
        served = release and release.model.tuned and release.model.tuned.encoder.name
        is_served = name and (served == name or rig.status().report.pinned)
        found["the tuned encoder is not stored and served"] = [] if is_served else [(name, served)]
        found["the tuned encoder holds a text that the ledger lacks"] = (
            labels.keys() - items.keys() - set(map(vector_key, names))
        )
    return found


def _histories(ledger):
    by_key = {}
    for entry in ledger:
        if not isinstance(entry, Change):
            by_key.setdefault(entry.key, []).append(entry)
    return [History(key, entries) for key, entries in by_key.items()]


def _best_given(history, classes):
    trusted, votes = history.trusted(), history.votes(classes)
    return classes.find(trusted[0]) if trusted else votes[-1].label if votes else None


def _rows(release):
    settings, arrays = release.model.dump()
    return set(zip(map(tuple, arrays["numbers"].tolist()), settings["labels"], strict=True))


def _model(rig, ledger):
    versions = [version for _, version in sorted(rig.versions)]
    release, report = load_model(rig.store), rig.status().report
    last_answer = max(
        (number for number, entry in enumerate(ledger, 1) if isinstance(entry, Answer) and not entry.skip),
        default=0,
    )
    current = release and report and report.model_version == release.version
    current = current and (report.pinned or report.model_entry >= last_answer)
    missing = [] if current else ["the stored model is behind the ledger"]
    classes = known_classes(rig.task, rig.store.counters())
    if report and report.labels_learned is not None:
        labels = sum(len(h.votes(classes)) + bool(h.trusted()) for h in _histories(ledger))
        missing += [f"it learned {report.labels_learned} of {labels} labels"] * (
            report.labels_learned != labels
        )
    if release and rig.task.learner.get("strategy") == "trust":
        given = (
            (history, _best_given(history, classes))
            for history in _histories(ledger)
            if not history.is_audited()
        )
        wanted = {(tuple(history.event.data["x"]), label) for history, label in given if label}
        for model in kept_models(rig.store):
            if report and model.version == report.pinned:
                wanted = _rows(load_kept(rig.store, model.version))
        missing += _rows(release) ^ wanted
    return {
        "an answer is not in the model": missing,
        "a model version fell": [pair for pair in pairwise(versions) if pair[0] > pair[1]],
    }


def _counters_and_labels(rig, ledger):
    histories, totals = _histories(ledger), rig.status().totals
    roles = {entry.id: entry.role for entry in ledger if isinstance(entry, Question)}
    answers = Counter(
        roles[entry.question] for entry in ledger if isinstance(entry, Answer) and not entry.skip
    )
    people = Counter(entry.role for entry in ledger if isinstance(entry, Question) and not entry.to)
    charges = (charge for entry in _erased(ledger).values() for charge in entry.charges if not charge.to)
    people.update("labeller" if charge.purpose == "label" else "expert" for charge in charges)
    counted = (
        totals.questions("labeller"),
        totals.questions("expert"),
        totals.labeller_answers,
        totals.expert_answers,
    )
    recounted = (*(people[role] for role in ROLES), *(answers[role] for role in ROLES))
    labels = {}
    for label in _well_formed(rig, "labels", "answers"):
        labels[label["key"]] = max(labels.get(label["key"], 0), len(label["answers"]))
    return {
        "the counters differ from the ledger": [] if counted == recounted else [(counted, recounted)],
        "an answer is not on the labels topic": [
            h.key for h in histories if labels.get(h.key, 0) < len(h.answers)
        ],
    }
