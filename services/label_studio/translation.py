"""A question as a task of Label Studio, and that task's annotations as answers."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from labelsieve.core.keys import fingerprint
from labelsieve.core.messages import Answer, Question, Role
from labelsieve.inputs.images import viewable
from labelsieve.inputs.schema import Schema
from labelsieve.task import Task

from .rest_api import Annotation, StudioTask

NO_CLASS = "(None of these)"
META = "labelsieve"
_TITLE_CHARS = 50
_IMAGE = '\n  <Image name="image" value="$image" zoom="true" zoomControl="true"/>'
_NEW_CLASS = (
    '<TextArea name="new_class" toName="text" rows="1" maxSubmissions="1" placeholder="Or a new class"/>'
)


class Sent(Struct, frozen=True):
    """The latest annotation by one person that was sent as an answer."""

    id: str
    annotation: int
    updated_at: datetime
    skip: bool


class State(Struct, frozen=True):
    """The question that one Label Studio task shows, and the answers that were sent for it.

    Label Studio calls each item to label a task. This is kept in that item's `meta`.
    """

    question: str
    exclude: tuple[str, ...] = ()
    sent: dict[str, Sent] = {}


class NewAnswers(NamedTuple):
    """The answers to send for a Label Studio task, and its state once they are sent."""

    answers: list[Answer]
    state: State
    uncounted: set[str]
    """The people who labelled the task but are not allowed to."""


def marker(task: Task, role: Role) -> str:
    """The comment in a project's layout by which it is found, even after it is renamed."""
    return f"<!-- labelsieve finds this project by this line: {fingerprint(task.name, role)} -->"


def new_project(task: Task, role: Role) -> dict[str, Any]:
    # Each task lists its own choices, so the project outlasts any change of classes.
    config = f"""<View>
  {marker(task, role)}{_IMAGE if task.input.image else ""}
  <Text name="text" value="$text"/>
  <Text name="fields" value="$fields"/>
  <Choices name="label" toName="text" value="$choices" choice="single" showInline="true"/>
  {_NEW_CLASS if role == "expert" else ""}
</View>"""
    suffix = f": {role}s"
    return {"title": task.name[: _TITLE_CHARS - len(suffix)] + suffix, "label_config": config}


def new_task(question: Question, task: Task, users: Mapping[int, str]) -> dict[str, Any]:
    """A question as a Label Studio task, with only the fields that the desk would show."""
    texts, values = Schema(task.input).shown(question.event.data)
    lines = [
        f"{path}: {v if isinstance(v, str) else msgspec.json.encode(v).decode()}"
        for path, v in values.items()
    ]
    hints = task.descriptions
    data = {
        # PostgreSQL, which may be its database, cannot store a NUL.
        "text": "\n\n".join(texts.values()).replace("\0", ""),
        "fields": "\n".join(lines).replace("\0", ""),
        "choices": [{"value": name, "hint": hints.get(name, "")} for name in (*question.classes, NO_CLASS)],
        "event": question.key,
    }
    if task.input.image:
        data["image"] = viewable(Schema(task.input).image_of(question.event.data)) or ""
    exclude = tuple(name.lower() for name in question.exclude)
    # Label Studio cannot assign tasks, so exclude people by marking the task as skipped by them.
    skips = [
        {"completed_by": user, "was_cancelled": True, "result": []}
        for user, name in users.items()
        if name in exclude
    ]
    return {
        "data": data,
        "meta": {META: msgspec.to_builtins(State(question.id, exclude))},
        "annotations": skips,
    }


def state_of(task: StudioTask) -> State | None:
    """The state that labelsieve keeps in a task, or None if somebody else added the task."""
    try:
        return msgspec.convert((task.meta or {}).get(META), State)
    except msgspec.ValidationError:
        return None


def author(annotation: Annotation) -> int | None:
    """The user whom an annotation counts for: whoever edited it last."""
    return annotation.updated_by or annotation.completed_by


def new_answers(
    task: StudioTask, state: State, users: Mapping[int, str], allowed: Collection[str] | None
) -> NewAnswers:
    """The answers that have appeared since `state`. If `allowed` is None, anyone may answer."""
    latest = {
        users.get(user, f"label-studio-user-{user}"): annotation
        for annotation in sorted(task.annotations, key=lambda annotation: annotation.updated_at)
        if (user := author(annotation)) is not None
    }
    answers, sent, uncounted = [], dict(state.sent), set()
    for name, annotation in latest.items():
        earlier = sent.get(name)
        version = (annotation.id, annotation.updated_at)
        if earlier and version == (earlier.annotation, earlier.updated_at):
            continue
        # Deleting the later of two annotations brings back the first, which must not pass for a repeat.
        own = Sent(fingerprint(version, earlier and earlier.id), *version, annotation.was_cancelled)
        if name in state.exclude or (allowed is not None and name not in allowed):
            uncounted |= set() if own.skip else {name}
            continue
        if own.skip:
            answers += _undo(state, name, earlier)
            answers.append(Answer(state.question, name, None, own.id, skip=True))
        else:
            label = _label(annotation)
            answers.append(
                Answer(
                    state.question,
                    name,
                    None if label == NO_CLASS else label,
                    own.id,
                    answered_at=annotation.updated_at.timestamp(),
                    none_of_these=label == NO_CLASS,
                    supersedes=earlier.id if earlier and not earlier.skip else None,
                )
            )
        sent[name] = own
    present = {annotation.id for annotation in task.annotations}
    for name in [name for name, earlier in sent.items() if earlier.annotation not in present]:
        answers += _undo(state, name, sent.pop(name))
    return NewAnswers(answers, State(state.question, state.exclude, sent), uncounted)


def _undo(state: State, name: str, earlier: Sent | None) -> list[Answer]:
    if earlier is None or earlier.skip:
        return []
    return [Answer(state.question, name, None, f"{earlier.id}-undo", supersedes=earlier.id, undo=True)]


def _label(annotation: Annotation) -> str | None:
    """The annotation's class, or None to abstain. A ticked class beats typed text, which may be a remark."""
    values = {result.from_name: result.value for result in annotation.result or ()}
    ticked, typed = (
        _first(values.get(control, {}).get(key))
        for control, key in (("label", "choices"), ("new_class", "text"))
    )
    return (typed or ticked) if ticked in (None, NO_CLASS) else ticked


def _first(given: object) -> str | None:
    match given:
        case [str(label), *_] if label.strip():
            return label
    return None
