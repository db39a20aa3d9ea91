"""The commented task file that `labelsieve init` writes from a sample."""

import json
import re
from collections.abc import Mapping, Sequence
from statistics import median

from labelsieve.core.classes import Classes
from labelsieve.core.errors import InputError
from labelsieve.core.messages import ROLES
from labelsieve.core.values import as_text
from labelsieve.inputs.columns import Column
from labelsieve.inputs.fields import Fields, as_paths
from labelsieve.inputs.inference import InferredFields, Sample
from labelsieve.inputs.language import is_english
from labelsieve.inputs.records import lookup
from labelsieve.task import AuditSettings, Budgets, Input

ENGLISH_MODEL = "Xenova/all-MiniLM-L6-v2#quantised"
"""Its 8-bit export scores more than twice as fast as the exact one, and is as accurate."""
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_COST = 'It scores more slowly, and needs one download and, in a clone, pip install ".[embeddings]".'

_SHORT_TEXT_CHARS = 300
"""The longest typical text for which a sentence model is advised. Longer ones do well without it."""
_INCUMBENT_WORDS = {"incumbent", "predicted", "prediction", "routed", "legacy", "old", "suggested"}
_LINE_CHARS = 100
_NAME_CHARS = 100
_LEFT_OUT_SHOWN = 100


def draft_task(
    name: str,
    schema: InferredFields,
    sample: Sample,
    *,
    topic: str | None,
    tried: Mapping[str, str] | None = None,
) -> str:
    """The text of a task file for events like those in the sample. `tried` are the encoders that did best."""
    if not sample.records:
        raise InputError("the sample has no events from which to guess the fields")
    safe_name = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_")[:_NAME_CHARS] or "task"
    lines = [
        f"# Drafted from a sample of {len(sample.records):,} events. The fields are guesses: check them.",
        "# The name starts the names of this task's own topics.",
        f"name = {_quoted(safe_name)}",
        "",
        *_classes(sample.labels),
        "",
        "# A few labelled events of each class help at the start.",
        '# examples = "examples.csv"',
        "",
        *_input(schema, topic, _likely_incumbent(schema, sample)),
        "",
        *_learner(tried, proposed_encoder(schema, sample)),
        *_budgets(),
    ]
    return "\n".join(lines) + "\n"


def proposed_encoder(schema: InferredFields, sample: Sample) -> tuple[str, list[str]] | None:
    """The sentence model that the sample's texts call for, if any, with the lines that say why."""
    paths = [path for path in as_paths(schema.input.text) if path != schema.likely_id]
    joined = (" ".join(str(lookup(record, path) or "") for path in paths) for record in sample.records)
    if not (texts := list(filter(str.strip, joined))):
        return None
    if not is_english(texts):
        why = "Many texts are not in English. A multilingual sentence model learns across languages."
        return MULTILINGUAL_MODEL, [why, _COST]
    why = "The texts are short, so a sentence model learns them from far fewer labels."
    return (ENGLISH_MODEL, [why, _COST]) if median(map(len, texts)) <= _SHORT_TEXT_CHARS else None


def _quoted(text: str) -> str:
    """A text as a TOML string on one line, which is also safe to print in a comment or a terminal."""
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in escaped)


def _listed(key: str, values: Sequence[str]) -> list[str]:
    items = [_quoted(value) for value in values]
    if len(line := f"{key} = [{', '.join(items)}]") <= _LINE_CHARS:
        return [line]
    rows = ["   "]
    for item in items:
        if rows[-1].strip() and len(rows[-1]) + len(item) >= _LINE_CHARS:
            rows.append("   ")
        rows[-1] += f" {item},"
    return [f"{key} = [", *rows, "]"]


def _classes(labels: Sequence[str | None]) -> list[str]:
    names = Classes(label for label in labels if label and label.strip()).names
    described = '# To describe them to labellers, write {billing = "Invoices and refunds", bug = "Faults"}.'
    if not names:
        return ['# FILL IN: the classes, such as ["billing", "bug"].', described, "classes = []"]
    return [
        "# The classes in the sample. Add any that it missed.",
        described,
        *_listed("classes", sorted(names)),
    ]


def _likely_incumbent(schema: InferredFields, sample: Sample) -> str | None:
    """The field that looks most like an old system's decisions: by its name, or as it often is the label."""
    classes = Classes(filter(None, sample.labels))
    labelled = [pair for pair in zip(sample.records, sample.labels, strict=False) if pair[1]]

    def agreement(path: str) -> float:
        said = [
            (classes.find(as_text(lookup(record, path))), classes.find(label)) for record, label in labelled
        ]
        return sum(own == label for own, label in said) / max(1, len(said))

    def is_likely(path: str) -> bool:
        is_named_so = not _INCUMBENT_WORDS.isdisjoint(Column(path, {}).words)
        # With two classes, such as 0 and 1, any flag agrees with half of the labels.
        return agreement(path) > 0.5 and (is_named_so or len(classes.names) > 2) if labelled else is_named_so

    # Classes may be numbers, but without labels nothing tells such a field from a measurement.
    fields = Fields(schema.input)
    paths = (*fields.categorical, *schema.left_out, *(fields.numeric if labelled else ()))
    return max(filter(is_likely, paths), key=agreement, default=None)


def _input(schema: InferredFields, topic: str | None, incumbent: str | None) -> list[str]:
    spec, lines = schema.input, ["[input]"]
    if topic:
        lines += [
            f"topic = {_quoted(topic)}",
            f'start = "{Input().start}"  # Or "latest", to skip what the topic already holds.',
        ]
    if spec.label != Input().label:
        lines.append(f"label = {_quoted(spec.label)}")
    if schema.likely_id:
        lines.append(f"id = {_quoted(schema.likely_id)}")
    else:
        lines.append('# id = "id"  # No field looked like an id, so events are named by their position.')
    for key in ("text", "numeric", "categorical"):
        paths = [path for path in as_paths(getattr(spec, key)) if path != schema.likely_id]
        lines += _listed(key, paths) if paths else [f"# {key} = []"]
    if spec.image:
        lines.append(f"image = {_quoted(spec.image)}")
    for path, parts in Fields(spec).time.items():
        lines += _listed(f"time.{_quoted(path)}", parts)
    lines += [f"formats.{_quoted(path)} = {_quoted(example)}" for path, example in spec.formats.items()]
    if spec.exact_labels:
        lines.append("exact_labels = true  # Labels such as 250.0 and 250.00 are different classes.")
    if spec.encoding:
        lines.append(f"encoding = {_quoted(spec.encoding)}")
    if not Fields(spec).named:
        lines.append("# FILL IN: no field looked like a feature.")
    left_out = {path: reason for path, reason in schema.left_out.items() if path != schema.likely_id}
    chosen = [path for path in as_paths(spec.ignore) if path not in schema.left_out]
    if ignored := chosen if Fields(spec).named else [*chosen, *left_out]:
        lines += _listed("ignore", ignored)
    lines.append("# pass_through = []  # Fields to copy into each prediction.")
    if topic:
        lines.append('# outcome = "team"  # A field that is filled in later with the true label.')
    if incumbent:
        lines.append(
            "# This field may be your present system's decision. If so, take it out of the lists above."
        )
    example = _quoted(incumbent or "routed_to")
    lines.append(f"# incumbent = {example}  # What your present system decided, to compare with it.")
    for path, reason in list(left_out.items())[:_LEFT_OUT_SHOWN]:
        lines.append(f"# Left out {_quoted(path)}: {reason}.")
    if len(left_out) > _LEFT_OUT_SHOWN:
        lines.append(f"# Left out {len(left_out) - _LEFT_OUT_SHOWN:,} more fields.")
    return lines


def _learner(tried: Mapping[str, str] | None, proposed: tuple[str, list[str]] | None) -> list[str]:
    if tried:
        chosen = (f"{key} = {_quoted(name)}" for key, name in tried.items())
        return ["[learner]", "# The fastest encoder among those that did best on the sample.", *chosen, ""]
    if proposed is None:
        return []
    return ["[learner]", *(f"# {line}" for line in proposed[1]), f"# encoder = {_quoted(proposed[0])}", ""]


def _budgets() -> list[str]:
    lines = ["# How many questions each role may be asked. All limits that are set hold at once."]
    for role in ROLES:
        budget = Budgets().of(role)
        lines += [
            f"[budget.{role}]",
            f'rate = "{budget.rate}"',
            "# total = 1000  # For the task's whole life.",
            "# share = 0.1  # Of all events.",
            f"open = {budget.open}  # Waiting for an answer at one time.",
            f'expiry = "{budget.expiry}"  # After this long, an unanswered question is withdrawn.',
            "",
        ]
    audit = AuditSettings()
    return [
        *lines,
        "# The part of the expert's budget that measures accuracy, and that part until predictions are sure.",
        "[audit]",
        f"share = {audit.share}",
        f"until_sure = {audit.early_share}",
    ]
