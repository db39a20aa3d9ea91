"""One event's history: the ledger's entries about it, and the labels and open questions that they give."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property

from labelsieve.core.batch import Batch
from labelsieve.core.classes import Classes, fold_label, tidy
from labelsieve.core.entries import Entry, Erased, Example, JoinedAudit, SetAside, Withdrawal
from labelsieve.core.messages import Answer, Event, Purpose, Question, Role, TrustedSource, Vote
from labelsieve.learners.base import Case

IMPORTED = "imported"
"""The question id of an imported answer, since no question was asked."""
TRUSTED_PREFIX = "trusted:"
ANSWERS_PREFIX = "answers_by:"
ABSTENTIONS_PREFIX = "abstentions_by:"
CALLS_PREFIX = "calls:"
WITHDRAWN_PREFIX = "withdrawn:"
"""The prefix of the counters that hold what undos and corrections took off the other counters."""


class History:
    """One event's questions, answers and labels. The order in which answers arrived does not matter."""

    def __init__(self, key: str, entries: Sequence[Entry], event: Event | None = None) -> None:
        """`event` stands in where the entries do not hold the event, as when it is new to the ledger."""
        self.key, self._event = key, event
        self.erased = next((entry for entry in entries if isinstance(entry, Erased)), None)
        self.entries = entries = [self.erased] if self.erased else entries
        self.questions = {entry.id: entry for entry in entries if isinstance(entry, Question)}
        self.calls = [question for question in self.questions.values() if question.purpose == "call"]
        self.asides, self._set_aside = _set_aside(entries)
        self._withdrawn = {entry.of for entry in entries if isinstance(entry, Withdrawal)}
        self._supplied = [e for e in entries if isinstance(e, Example) and e.id not in self._withdrawn]
        self.imports = [example for example in self._supplied if example.labeller]
        self.examples = [e for e in self._supplied if e.source != "import" and self.counts(e)]
        self.joined_audits = [entry for entry in entries if isinstance(entry, JoinedAudit)]
        self._replies = [entry for entry in entries if isinstance(entry, Answer)]
        superseded = {(reply.labeller, reply.supersedes) for reply in self._replies}
        skips = {(reply.labeller, reply.id) for reply in self._replies if reply.skip}
        self.skips = [r for r in self._replies if r.skip and (r.labeller, r.id) not in superseded]
        """The skips that were not undone."""
        self.answers = [
            r for r in self._replies if not (r.skip or (r.undo and (r.labeller, r.supersedes) in skips))
        ]
        # The standing answers are those that were neither undone nor corrected.
        self.standing = sorted(
            (a for a in self.answers if not a.undo and (a.labeller, a.id) not in superseded),
            key=lambda answer: answer.answered_at or 0.0,
        )
        self._answers_by_role: dict[Role, list[Answer]] = {}

    @property
    def first(self) -> Example | Question:
        """The entry with which the event entered the ledger."""
        first = self.entries[0]
        assert isinstance(first, Example | Question)
        return first

    @property
    def event(self) -> Event:
        return self._event if self._event and (self.erased or not self.entries) else self.first.event

    @cached_property
    def has_old_key(self) -> bool:
        """Whether the event entered the ledger before format 3."""
        return bool(self.entries) and not self.erased and self.key == self.event.format_2_key

    @property
    def entered_at(self) -> float:
        """The time at which the event entered the ledger. It is 0 for an example stored in format 1."""
        return self.first.asked_at if isinstance(self.first, Question) else self.first.at

    def holds(self, entry: Entry) -> bool:
        """Whether recording this entry would add nothing, as it is a repeat or the event is erased."""
        if self.erased:
            return True
        if isinstance(entry, Answer):
            mine = (entry.question, entry.labeller, entry.id)
            return any((answer.question, answer.labeller, answer.id) == mine for answer in self._replies)
        return any(held.id == entry.id for held in self.entries if not isinstance(held, Answer))

    def has_import(self, imported: Example) -> bool:
        """Whether this imported label equals its labeller's latest import for the event."""
        latest = self._latest_imports().get(imported.labeller)
        return latest is not None and (latest.label, latest.source) == (imported.label, imported.source)

    def counts(self, label: Answer | Example) -> bool:
        """Whether a label is in force: it was not set aside, or replaced by its labeller's next import."""
        replaced = (
            isinstance(label, Example) and self._latest_imports().get(label.labeller, label) is not label
        )
        return not replaced and label not in self._set_aside

    def labellers(self) -> set[str]:
        return {answer.labeller for answer in self.answers} | {label.labeller for label in self.imports}

    def lost_its_label(self) -> bool:
        """Whether all the event's labels were set aside, and nobody has been asked about it since."""
        if not self.asides or self.trusted():
            return False
        if any(answer.label is not None or answer.none_of_these for answer in self.said_by("labeller")):
            return False
        last = max(self.asides, key=self.entries.index)
        # A question that was found again on its topic is recorded late, so its place alone does not tell.
        later = self.entries[self.entries.index(last) :]
        return not any(q in later or q.asked_at > last.at for q in self.questions.values())

    def role_of(self, answer: Answer) -> Role:
        return self.questions[answer.question].role

    def said_by(self, role: Role) -> list[Answer]:
        """The latest answer in force from each person or model in this role, oldest first."""
        if role not in self._answers_by_role:
            self._answers_by_role[role] = self._latest_of(role)
        return self._answers_by_role[role]

    def _latest_of(self, role: Role) -> list[Answer]:
        latest: dict[str, Answer] = {
            label.labeller: Answer(IMPORTED, label.labeller, label.label, label.id)
            for label in self.imports
            if role == "labeller" and label.source == "import" and self.counts(label)
        }
        for answer in self.standing:
            if self.role_of(answer) == role:
                latest.pop(answer.labeller, None)
                if self.counts(answer):
                    latest[answer.labeller] = answer
        return list(latest.values())

    def unanswered(self, *, despite_outcome: bool = False) -> list[Question]:
        """The questions to people that still need an answer. One expert answer settles all the expert's."""
        answered = {answer.question for answer in self.standing} | self._withdrawn
        settled = bool(self.said_by("expert"))
        # An outcome leaves nothing to ask, but only the expert's answer completes an audit.
        if not despite_outcome and any(example.source == "outcome" for example in self.examples):
            answered |= {question.id for question in self.questions.values() if question.purpose != "audit"}
        return [
            question
            for question in self.questions.values()
            if not (question.to or question.id in answered or (settled and question.role == "expert"))
        ]

    def reply_to(self, call: Question) -> Answer | None:
        """The first reply to a call to a language model. The reply to a failed call is a skip."""
        return next((reply for reply in self._replies if reply.question == call.id), None)

    def skipped_by(self, question: Question) -> set[str]:
        return {skip.labeller for skip in self.skips if skip.question == question.id}

    def is_withdrawn(self, question: Question) -> bool:
        """Whether a question was taken back, and nobody has answered it all the same.

        An expert who labels the event unasked takes back all its questions to people, except an audit.
        """
        needless = not question.to and question.purpose != "audit" and any(e.by for e in self.examples)
        taken_back = needless or question.id in self._withdrawn
        return taken_back and all(answer.question != question.id for answer in self.standing)

    def is_charged(self, question: Question) -> bool:
        """Whether a question to people is charged. A skipped or withdrawn one is free until answered."""
        passed_over = self.is_withdrawn(question) or self.skipped_by(question)
        return not passed_over or any(answer.question == question.id for answer in self.standing)

    def replies_by(self, name: str) -> list[Answer]:
        """All the answers, skips and undos that this person has sent about the event."""
        return [reply for reply in self._replies if reply.labeller == name]

    def with_expert(self, now: float) -> bool:
        """Whether the expert has answered about this event, or has an open question about it."""
        waiting = (question.role == "expert" and question.expires_at > now for question in self.unanswered())
        return bool(self.said_by("expert")) or any(waiting)

    def expert_label(self) -> str | None:
        labels = [answer.label for answer in self.said_by("expert") if answer.label is not None]
        return tidy(labels[-1]) if labels else None

    def rounds(self, *purposes: Purpose) -> int:
        """How many questions with these purposes were asked about the event."""
        return sum(question.purpose in purposes for question in self.questions.values())

    def trusted(self) -> tuple[str, TrustedSource] | None:
        """The trusted label and its source. An outcome beats an expert, who beats an example."""
        found: dict[str, str] = {example.source: example.label for example in self.examples}
        if label := self.expert_label():
            found["expert"] = label
        ranked: tuple[TrustedSource, ...] = ("outcome", "expert", "example")
        return next(((found[source], source) for source in ranked if source in found), None)

    def votes(self, classes: Classes) -> tuple[Vote, ...]:
        """The labellers' answers that name a class. Any other answer counts as an abstention."""
        said = self.said_by("labeller")
        return tuple(Vote(a.labeller, label) for a in said if (label := classes.find(a.label)))

    def leading_vote(self, classes: Classes) -> str | None:
        tally = Counter(vote.label for vote in self.votes(classes))
        return tally.most_common(1)[0][0] if tally else None

    def given_label(self, classes: Classes) -> str | None:
        """The event's trusted label, or else the labellers' most common answer. No model is consulted."""
        trusted = self.trusted()
        return classes.find(trusted[0]) if trusted else self.leading_vote(classes)

    def is_audited(self) -> bool:
        """Whether the event was drawn at random to judge the model. A drift check is no audit."""
        drawn = (q.purpose == "audit" or (q.to and q.notes.sampling) for q in self.questions.values())
        return bool(self.joined_audits) or any(drawn)

    def fits_no_class(self) -> bool:
        """Whether a labeller said "none of these", and the event has no trusted label."""
        return any(answer.none_of_these for answer in self.said_by("labeller")) and not self.trusted()

    def needs_expert(self) -> bool:
        return self.fits_no_class() and not self._expert_rounds()

    def _expert_rounds(self) -> int:
        asked = (q for q in self.questions.values() if q.purpose in ("review", "audit"))
        return sum(bool(self.skipped_by(question)) or not self.is_withdrawn(question) for question in asked)

    def case(self, event: Batch, classes: Classes, now: float) -> Case:
        """The history in the form that a learner takes."""
        trusted, first = self.trusted(), self.first
        waiting = [*self.unanswered(), *(call for call in self.calls if not self.reply_to(call))]
        return Case(
            key=self.key,
            event=event,
            position=first.notes.events_seen if isinstance(first, Question) else first.events_seen,
            votes=self.votes(classes),
            trusted=classes.find(trusted[0]) if trusted else None,
            waiting=frozenset(question.role for question in waiting if question.expires_at > now),
            labeller_rounds=self.rounds("label"),
            expert_rounds=self._expert_rounds(),
            audited=self.is_audited(),
        )

    def tally(self) -> Counter[str]:
        """What this event adds to the store's counters, which are the sums over all events."""
        if self.erased:
            return Counter(self.erased.counts)
        standing = self._counted(
            {(answer.question, answer.labeller): answer for answer in self.standing}.values()
        )
        tally = Counter(
            [
                *[f"{example.source}s" for example in self._supplied],
                *{ANSWERS_PREFIX + label.labeller for label in self.imports},
                *[f"{question.purpose}_questions" for question in self.questions.values()],
                *["second_opinions"] * (self.rounds("label") - 1),
                *[TRUSTED_PREFIX + name for name in self._trusted_names()],
                *standing,
            ]
        )
        if self._withdrawn or self.examples:
            tally.update(
                f"retracted_{q.role}_questions" for q in self.questions.values() if self.is_withdrawn(q)
            )
            tally[f"{WITHDRAWN_PREFIX}outcomes"] = len(self._withdrawn - self.questions.keys())
        for call in self.calls:
            tally.update({f"{CALLS_PREFIX}{call.to}:{name}": n for name, n in self._usage(call).items()})
        if len(self._replies) > 1 or not self.standing:
            withdrawn = Counter(self._counted([a for a in self.answers if not a.undo])) - Counter(standing)
            tally.update({WITHDRAWN_PREFIX + name: n for name, n in withdrawn.items()})
        if trusted := self.trusted():
            # Counted without the task's classes, so that the sum holds when those change.
            said = Counter(fold_label(a.label) for a in self.said_by("labeller") if a.label is not None)
            overruled = bool(said) and said.most_common(1)[0][0] != fold_label(trusted[0])
            tally["overturned"] = "reviews_answered" in standing and overruled
            outcomes = [example for example in self.examples if example.source == "outcome"]
            by_expert = bool(outcomes[-1].by) if outcomes else trusted[1] == "expert"
            tally["corrected"] = by_expert and overruled and not tally["overturned"]
        return tally

    def _trusted_names(self) -> list[str]:
        """The classes that the event's trusted labels name, each in its latest spelling.

        A label that was corrected or overruled keeps its class, so that the correction can be undone.
        Only a label that was undone or set aside does not.
        """
        undone = {(answer.labeller, answer.supersedes) for answer in self.answers if answer.undo}
        names = [example.label for example in self.examples] + [
            tidy(a.label)
            for a in self.answers
            if a.label is not None
            and self.role_of(a) == "expert"
            and (a.labeller, a.id) not in undone
            and self.counts(a)
        ]
        names += trusted[:1] if (trusted := self.trusted()) else ()
        return list({fold_label(name): name for name in names}.values())

    def _usage(self, call: Question) -> dict[str, int]:
        usages = [reply.usage for reply in self._replies if reply.question == call.id and reply.usage]
        return {
            "charged": any(usage.charged for usage in usages[:1]),
            "failed": any(usage.problem for usage in usages[:1]),
            "input_tokens": sum(usage.input_tokens for usage in usages),
            "output_tokens": sum(usage.output_tokens for usage in usages),
        }

    def _latest_imports(self) -> dict[str, Example]:
        return {label.labeller: label for label in self.imports}

    def _counted(self, answers: Collection[Answer]) -> list[str]:
        """The counters that these answers add to, each named once for every 1 that it gains."""
        return [
            *[f"{self.role_of(answer)}_answers" for answer in answers],
            *[(ABSTENTIONS_PREFIX if a.label is None else ANSWERS_PREFIX) + a.labeller for a in answers],
            *["abstentions" for answer in answers if answer.label is None],
            *[f"{self.questions[asked].purpose}s_answered" for asked in {a.question for a in answers}],
        ]


def _set_aside(entries: Sequence[Entry]) -> tuple[list[SetAside], list[Answer | Example]]:
    """The SetAside entries that are still in force, and the labels that they cover."""
    latest = {
        (e.labeller, e.label, e.at): (place, e) for place, e in enumerate(entries) if isinstance(e, SetAside)
    }
    if not (standing := [(place, aside) for place, aside in latest.values() if not aside.lifted]):
        return [], []
    return [aside for _, aside in standing], [
        entry
        for place, aside in standing
        for entry in (entries[:place] if aside.label else entries)
        if isinstance(entry, Answer | Example)
        and (aside.label or entry.labeller == aside.labeller)
        and (not aside.only or entry.label in aside.only)
    ]
