"""Runs labelsieve with one fault built in: python -m tests.support.sabotage FAULT serve ...

A fault is a point of a commit order at which the process kills itself, or a safeguard that is taken out.
The fault `when-told` kills it at a point once the file POINT is in the task's folder, and removes that file.
"""

import inspect
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

TRAINING = "labelsieve_services.learner.trainer_agent:TrainerAgent"
TRANSPORT = "labelsieve_services.learner.transport:KafkaTransport"
SCORING = "labelsieve_services.learner.scorer_agent:ScorerAgent"
WRITER = "labelsieve.kafka.writer:Writer"
READER = "labelsieve.kafka.reader:Reader"
STORE = "labelsieve.stores.redis:RedisStore"


def always(*_):
    return True


def sends_to(suffix):
    return lambda _, topic, messages: topic.endswith(suffix) and bool(messages)


def appends(kind):
    return lambda _, entries, counts: any(type(entry).__name__ == kind for entry in entries)


def puts(name):
    return lambda _, values: name in values


def has_labels(_, encoder, labels=None):
    return bool(labels)


def commits(suffix):
    return lambda reader, *_: reader.topic.endswith(suffix) and bool(reader.finished())


# The method after which the process dies, and the calls that count.
SCORER_POINTS = {
    "scored": (SCORING, "_predict", always),
    "predictions-sent": (WRITER, "send", sends_to(".predictions")),
    "events-counted": (STORE, "count", always),
    "events-committed": (READER, "commit", commits(".events")),
}
TRAINER_POINTS = {
    "answers-recorded": (STORE, "append", appends("Answer")),
    "answers-cursor-moved": (STORE, "put", puts("answers_read")),
    "answers-committed": (READER, "commit", commits(".answers")),
    "model-published": (STORE, "put", puts("model")),
    "questions-charged": (STORE, "append", appends("Question")),
    "questions-sent": (WRITER, "send", sends_to(".questions")),
    "labels-sent": (WRITER, "send", sends_to(".labels")),
    "outbox-cursor-moved": (STORE, "put", puts("sent_through")),
    "taking-over": (STORE, "take_over", always),
}
SIMULATOR_POINTS = {
    "answer-made": ("labelsieve.evaluation.crowd:Crowd", "answer", always),
    "answer-sent": (WRITER, "send", sends_to(".answers")),
    "question-committed": (READER, "commit", commits("s")),
}
CASCADE_POINTS = {
    "events-deferred": (STORE, "post", lambda _, inbox, message: inbox == "deferrals"),
    "calls-sent": (WRITER, "send", sends_to(".calls")),
    "decisions-published": (STORE, "put", puts("decisions")),
}
LLM_POINTS = {
    "reply-made": ("labelsieve.labellers.language_model:LanguageModel", "answer", always),
    "reply-sent": (WRITER, "send", sends_to(".answers")),
}
TUNING_POINTS = {
    "tuning-finished": ("labelsieve.learners.tuning.tuner:TunedEncoder", "__init__", has_labels),
    "tuned-encoder-stored": (STORE, "put", lambda _, values: bool(values.get("tuned_encoder"))),
}
IMAGE_POINTS = {"vectors-stored": (STORE, "put", puts("image_encodings"))}
CHECKPOINT_POINTS = {"checkpoint-stored": (STORE, "put", lambda _, values: bool(values.get("checkpoint")))}
KILL_POINTS = SCORER_POINTS | TRAINER_POINTS | SIMULATOR_POINTS | CASCADE_POINTS | LLM_POINTS


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_after(owner, name, counts, agreed=always):
    original = getattr(resolve_name(owner), name)

    def call(*arguments, **options):
        fatal, result = counts(*arguments), original(*arguments, **options)
        return die() if fatal and agreed() else result

    async def await_call(*arguments, **options):
        fatal, result = counts(*arguments), await original(*arguments, **options)
        return die() if fatal and agreed() else result

    setattr(resolve_name(owner), name, await_call if inspect.iscoroutinefunction(original) else call)


def tune_without_pytorch():
    """The job still runs in its own process, but a tiny function takes the place of gradient descent."""
    resolve_name("labelsieve.features.torch_jobs").is_installed = always
    resolve_name("labelsieve.learners.tuning.tuner").JOB = "tests.support.tiny_models:tune"


def die_when_told():
    *_, service, _, task_file = sys.argv
    points = {"learner": SCORER_POINTS | TRAINER_POINTS | CASCADE_POINTS, "llm-labeller": LLM_POINTS}
    points["learner"] |= IMAGE_POINTS | CHECKPOINT_POINTS
    if Path(task_file).with_name("model").exists():
        points["learner"] |= TUNING_POINTS
        tune_without_pytorch()
    for point, place in points.get(service, SIMULATOR_POINTS if service.endswith("-sim") else {}).items():

        def told(order=Path(task_file).with_name(point)):  # noqa: B008
            # Of several replicas, only one can remove it.
            with suppress(FileNotFoundError):
                order.unlink()
                return True

        die_after(*place, told)


def commit_before_predicting():
    async def handle(self, records):
        self.reader.finish(records)
        if await self.reader.commit():
            die()

    resolve_name(SCORING).handle = handle


def take_every_delivery():
    resolve_name("labelsieve.ledger.history:History").holds = lambda self, entry: False


def skip_recovery():
    async def restore_nothing(self, transport):
        return set(), {"scanned:nothing": 0}

    resolve_name(TRAINING)._restore_questions = restore_nothing
    resolve_name("labelsieve.kafka.changelog:Changelog").restore = lambda self, found: 0


def move_cursor_before_sending():
    send = resolve_name(TRANSPORT).send

    def mark_sent_first(self, questions):
        if questions:
            self.advance({"sent_through": self.ledger.length})
            die()
        send(self, questions)

    resolve_name(TRANSPORT).send = mark_sent_first


def pay_for_every_call_twice():
    model = resolve_name("labelsieve.labellers.language_model:LanguageModel")
    answer = model.answer
    model.answer = lambda *arguments: answer(*arguments) and answer(*arguments)


def leave_an_audit_out():
    certifier = resolve_name("labelsieve.assurance.certifier")
    settled = certifier.settled
    certifier.settled = lambda audits, now: settled(audits, now)[1:]


def keep_erased_encodings():
    resolve_name("labelsieve.training.encodings:KeptEncodings").forget_erased = lambda self, ledger: None


def leave_an_answer_out():
    learner = resolve_name("labelsieve.learners.learner:SieveLearner")
    learn, left_out = learner.learn, []

    def learn_all_but_one(self, cases, classes):
        left_out.extend([case.key for case in cases if case.votes][: 1 - len(left_out)])
        learn(self, [case for case in cases if case.key not in left_out], classes)

    learner.learn = learn_all_but_one


WITHOUT_SAFEGUARD = {
    remove.__name__: remove
    for remove in (
        commit_before_predicting,
        take_every_delivery,
        skip_recovery,
        move_cursor_before_sending,
        pay_for_every_call_twice,
        leave_an_audit_out,
        keep_erased_encodings,
        leave_an_answer_out,
    )
}


def run():
    from labelsieve_services.cli import main

    for fault in sys.argv[1].split(","):
        if fault in KILL_POINTS:
            die_after(*KILL_POINTS[fault])
        else:
            (WITHOUT_SAFEGUARD | {"when-told": die_when_told})[fault]()
    main(sys.argv[2:])


if __name__ == "__main__":
    run()
