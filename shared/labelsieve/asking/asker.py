"""Deciding which questions to ask, and of whom."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from labelsieve.asking.budgets import UNLIMITED
from labelsieve.asking.cascade import Cascade
from labelsieve.asking.pool import Pool
from labelsieve.asking.respondents import NONE_OF_THESE, ModelLabeller, Outcomes, People, Respondent
from labelsieve.asking.sampler import AuditSampler, CheckSampler
from labelsieve.assurance.audit_log import Audit
from labelsieve.assurance.certifier import Demand
from labelsieve.core.entries import Charge, Erased, JoinedAudit, Withdrawal
from labelsieve.core.messages import (
    OUTCOME,
    ROLES,
    Answer,
    Event,
    Notes,
    Purpose,
    Question,
    Role,
    question_id,
)
from labelsieve.learners import learner_type
from labelsieve.learners.base import Allowance, Learner
from labelsieve.ledger.history import History
from labelsieve.ledger.ledger import Ledger, Update
from labelsieve.ledger.task_classes import CLASS_UNDONE
from labelsieve.serving.shortlist import Shortlist

Groups = Iterator[Sequence[Question | JoinedAudit | Withdrawal]]


class Audience(enum.Flag):
    """Who may be asked in a turn of the trainer's cycle."""

    NOBODY = 0
    MODELS = enum.auto()
    PEOPLE = enum.auto()
    EVERYONE = MODELS | PEOPLE


class _Turn(NamedTuple):
    """What stays the same while one turn's questions are chosen."""

    learner: Learner
    now: float
    seen: int
    """How many events the stream has carried."""
    final: bool
    check_urgency: float
    paces_labels: bool


class Asker:
    """Turns candidate events and budgets into questions, for people and language models alike.

    It only reads the ledger. The trainer records the questions, and then tells it so through `follow`.
    """

    def __init__(self, ledger: Ledger, stream_length: int | None = None) -> None:
        task = ledger.task
        self.people = {role: People(task, role) for role in ROLES}
        self.models = {name: ModelLabeller(task, name) for name in task.labellers}
        defer = task.routing.defer
        self.cascade = Cascade(ledger, self.models[defer], stream_length) if defer else None
        self._ledger = ledger
        self._by_name: dict[str, Respondent] = {**self.models, OUTCOME: Outcomes(task)}
        self._respondents = [*self.people.values(), *self._by_name.values()]
        self._auditor = self._by_name.get(task.routing.reference, self.people["expert"])
        labellers = self.people["labeller"]
        others = (model for model in self.models.values() if model is not self._auditor)
        self._checker = next(others, labellers) if labellers.whole.total == 0 else labellers
        """Who answers drift checks: people, or a language model if people have no budget."""
        self._endless = stream_length is None
        self.forget_draws()
        self._alarm_at = 0.0
        self._pool = Pool(learner_type(task.learner_name).pool_size)
        self._declined: dict[Respondent, Allowance] = {}
        """The allowances that the learner chose not to spend. It is not asked again until there is news."""
        self._is_live_stream = True
        """False while `labelsieve run` labels a file, whose predictions nobody sees or waits for."""

    def replay(self, update: Update) -> None:
        """Rebuild the budgets from one page of the stored ledger."""
        now = self._ledger.store.now()
        for entry in update.entries:
            for charge in entry.charges if isinstance(entry, Erased) else ():
                if respondent := self._respondent(charge):
                    respondent.charge(charge)
        for respondent in self._respondents:
            for history in update.histories:
                respondent.replay(history, now)
                respondent.track(history)
        # A language model's calls stay open for now, so that the host can send those that never went out.
        for people in self.people.values():
            people.expire(now)

    def follow(self, update: Update) -> None:
        """Charge for the new questions among these entries, and close those that were answered."""
        histories, now = {history.key: history for history in update.histories}, self._ledger.store.now()
        for entry in update.entries:
            if isinstance(entry, Question) and (respondent := self._respondent(entry)):
                respondent.charge(entry)
            elif isinstance(entry, Answer):
                history = histories[entry.key]
                if respondent := self._respondent(history.questions[entry.question]):
                    respondent.hear(entry, history, now)
        for respondent in self._respondents:
            for history in update.histories:
                respondent.track(history)

    def reconsider(self, histories: Sequence[History]) -> None:
        """Take note that these events' labels changed. One that lost its label is a candidate again."""
        self._declined.clear()
        if self.cascade:
            self.cascade.track(histories)
        if unlabelled := [history.event for history in histories if history.lost_its_label()]:
            self._pool.add(self._ledger.schema.of_events(unlabelled))

    def consider(self, shortlist: Shortlist) -> None:
        """Take a scorer's candidates, and its draws for audits and drift checks."""
        self._declined.clear()
        self._is_live_stream = shortlist.published
        self._pool.add(shortlist.candidates)
        self._audit_sampler.add(shortlist.draws, published=shortlist.published)
        if shortlist.published:
            self._check_sampler.add(shortlist.draws)
            if self.cascade and shortlist.calls:
                self.cascade.observe(shortlist.calls)

    def expire(self, audience: Audience) -> set[str]:
        """Close the questions whose time is up, and return the keys of their events."""
        now = self._ledger.store.now()
        respondents = [
            *(self.people.values() if Audience.PEOPLE in audience else ()),
            *(self.models.values() if Audience.MODELS in audience else ()),
        ]
        return {question.key for respondent in respondents for question in respondent.expire(now)}

    def choose(self, learner: Learner, demand: Demand, audience: Audience, *, final: bool) -> Groups:
        """Yield the questions that are due, in groups, the most urgent first.

        The caller must record each group before it takes the next, because each one uses up budget.
        With `final`, no more events will come, so no budget is held back.
        """
        ledger = self._ledger
        now, seen = ledger.store.now(), ledger.events_seen()
        live = self._is_live_stream
        turn = _Turn(learner, now, seen, final, demand.check_urgency * live, demand.nearly_sure and live)
        self._auditor.more_audits = demand.more_audits
        if demand.alarm_at > self._alarm_at:
            self._alarm_at = demand.alarm_at
            self._audit_sampler.forget_events()
        if audience:
            yield from self._audits(self._by_name[OUTCOME], turn)
        for model in self.models.values() if Audience.MODELS in audience else ():
            failed = islice(model.to_retry, model.allowance(model.others, now, seen))
            yield self._ask_again(model, failed, "label", turn)
            if self.cascade and self.cascade.labeller is model and self._is_live_stream:
                yield from self._cascade_calls(self.cascade, turn)
            else:
                yield from self._audits(model, turn)
                yield self._drift_checks(model, turn)
                yield from self._labels(model, turn)
        if Audience.PEOPLE in audience:
            yield self._withdrawals(turn)
            expert = self.people["expert"]
            yield from self._audits(expert, turn)
            if self.cascade and self._is_live_stream:
                # The labeller's own accuracy is measured on the same events as the cascade's.
                model = self.cascade.labeller
                audited = islice(self.cascade.to_compare, model.allowance(model.whole, now, seen))
                yield self._ask_again(model, audited, "label", turn)
            # Nobody but the expert can settle these, so they may take the audits' part of the budget too.
            raised = islice(ledger.for_expert, expert.allowance(expert.whole, now, seen))
            yield self._ask_again(expert, raised, "review", turn, NONE_OF_THESE)
            yield self._further_opinions(demand.disputed, turn)
            yield self._drift_checks(self.people["labeller"], turn)
            yield from self._labels(self.people["labeller"], turn, reviewer=expert)
            # The new questions may have taken the budget that skipped ones were waiting for.
            yield self._withdrawals(turn)

    def room(self) -> tuple[Role, int]:
        """Who could take more questions if more of a file were read, and how many."""
        now, labellers = self._ledger.store.now(), self.people["labeller"].whole
        if calls := sum(model.allowance(model.others, now, UNLIMITED) for model in self.models.values()):
            return "labeller", calls
        # The expert comes last, or audits would run through the file and all judge the first model.
        finished = not labellers.available(now, UNLIMITED) and not labellers.open
        finished &= not any(model.open for model in self.models.values())
        role: Role = "expert" if finished else "labeller"
        return role, self.people[role].whole.allowance(now, UNLIMITED)

    def held_events(self) -> Iterator[Event]:
        """The candidates and deferred events, which an erasure must search as well as the ledger."""
        yield from map(self._pool.event, range(len(self._pool.events)))
        if self.cascade:
            yield from self.cascade.events()

    def forget_erased(self) -> None:
        """Drop all that is held about erased events."""
        ledger, pool = self._ledger, self._pool
        pool.remove([row for row in range(len(pool.events)) if ledger.is_erased(pool.event(row))])
        for respondent in self._respondents:
            respondent.forget(ledger.erased)
        if self.cascade:
            self.cascade.forget_erased()

    def forget_draws(self) -> None:
        """Drop the events that were drawn for audits and drift checks to come, as a restart does."""
        now = self._ledger.store.now()
        self._audit_sampler = AuditSampler(self._auditor.audits, now, endless=self._endless)
        self._check_sampler = CheckSampler(self._checker.whole, now)

    def _withdrawals(self, turn: _Turn) -> list[Withdrawal]:
        unwanted = (q for people in self.people.values() for q in people.to_withdraw(turn.now, turn.seen))
        return [Withdrawal(question.key, question.id) for question in unwanted]

    def _cascade_calls(self, cascade: Cascade, turn: _Turn) -> Groups:
        model, now = cascade.labeller, turn.now
        # With a target, the cascade's own random calls are the audits and the usual drift checks.
        if cascade.target is None:
            yield from self._audits(model, turn)
        if cascade.target is None or turn.check_urgency > 1:
            yield self._drift_checks(model, turn)
        deferred = cascade.to_call(now, turn.seen)
        yield [self._question(model, history, "label", now, notes) for history, notes in deferred]
        # The calls are now recorded, so the events that got none can be given up on.
        cascade.decide(turn.learner, now, turn.seen)

    def _audits(self, respondent: Respondent, turn: _Turn) -> Groups:
        """Ask about randomly drawn events, if this respondent is the one who answers audits."""
        ledger, now, seen = self._ledger, turn.now, turn.seen
        while respondent is self._auditor and respondent.allowance(respondent.audits, now, seen):
            owed, pace = respondent.audit_is_owed(seen), respondent.audit_pace
            drawn = self._audit_sampler.draw(seen, now, owed=owed, pace=pace, final=turn.final)
            if drawn is None:
                return
            event, notes = drawn
            history = ledger.history_of(event)
            if any(example.source == "example" for example in history.examples):
                continue  # The model was taught this event's label, so it would be no fair test.
            if respondent.may_ask(history, now):
                yield [self._question(respondent, history, "audit", now, notes)]
            else:
                name = f"{history.key}-joined-{len(history.joined_audits)}"
                yield [JoinedAudit(name, history.key, now, notes, respondent.to)]

    def _drift_checks(self, labeller: Respondent, turn: _Turn) -> list[Question]:
        """Ask about a few sure predictions, if this respondent is the one who checks them."""
        if labeller is not self._checker:
            return []
        most = labeller.allowance(labeller.others, turn.now, turn.seen)
        drawn = self._check_sampler.draw(most, turn.check_urgency, turn.seen, turn.now)
        histories = self._ledger.index.find([event for event, _ in drawn])
        new = {h.key: (h, notes) for h, (_, notes) in zip(histories, drawn, strict=True) if not h.entries}
        return [
            self._question(labeller, history, "label", turn.now, notes) for history, notes in new.values()
        ]

    def _further_opinions(self, disputed: Sequence[Audit], turn: _Turn) -> list[Question]:
        """Ask other people about the sure predictions that drift checks have disagreed with."""
        people = self.people["labeller"]
        if not (turn.check_urgency and people is self._checker and (present := people.present())):
            return []
        most = min(people.allowance(people.others, turn.now, turn.seen), people.room_for_second_opinions())
        wanted = [check for check in disputed if present - {check.by, *check.earlier}][:most]
        notes = {check.key: check.notes for check in wanted}
        histories = self._ledger.histories(list(notes))
        return [self._question(people, histories[key], "label", turn.now, notes[key]) for key in histories]

    def _labels(self, labeller: Respondent, turn: _Turn, reviewer: People | None = None) -> Groups:
        """Ask about the events whose class was taken away, and then about those that the learner chooses."""
        ledger, pool, now, seen = self._ledger, self._pool, turn.now, turn.seen
        orphans = [*ledger.split_off, *ledger.orphans.to_ask_again()]
        orphans = orphans[: labeller.allowance(labeller.others, now, seen)]
        yield self._ask_again(labeller, orphans, "label", turn, CLASS_UNDONE)

        labels = labeller.allowance(labeller.others, now, seen)
        if labeller is self._checker and turn.paces_labels and not turn.final:
            labels = min(labels, labeller.whole.paced(now, seen))
            if turn.check_urgency:
                labels = min(labels, labeller.whole.spare(now, seen))
        reviews = reviewer.allowance(reviewer.others, now, seen) if reviewer else 0
        allowance = Allowance(labels, reviews, seen, turn.final, labeller.cost, self.people["expert"].cost)
        if isinstance(labeller, People):
            room, present = labeller.room_for_second_opinions(), labeller.present()
            allowance = replace(allowance, second_opinions=room, present=present)
        while (labels or reviews) and allowance != self._declined.get(labeller):
            plan = turn.learner.plan(pool.events, allowance)
            known = ledger.histories(plan.second_opinions).values()
            again = [history for history in known if labeller.may_ask(history, now)][:labels]
            rows = plan.ask[: labels - len(again)]
            events = [pool.event(row) for row in rows]
            pool.remove([*rows, *plan.dismiss])
            # A candidate may be a replay of an event that the ledger already has.
            known = {history.key: history for history in ledger.index.find(events)}.values()
            new = [h for h in known if not h.entries or h.lost_its_label()]
            yield [
                self._question(labeller, history, "label", now, Notes(seen), plan.exclude)
                for history in (*new, *again)
            ]
            if reviewer:
                yield self._ask_again(reviewer, plan.reviews[:reviews], "review", turn)
            if new or again or plan.reviews[:reviews]:
                return
            # If the learner chose only replays, they have now left the pool, so it may choose again.
            if not rows:
                self._declined[labeller] = allowance

    def _ask_again(
        self,
        respondent: Respondent,
        keys: Iterable[str],
        purpose: Purpose,
        turn: _Turn,
        reason: str | None = None,
    ) -> list[Question]:
        """Questions about events that are in the ledger. A review with no `reason` gets the learner's."""
        questions = []
        for key, history in self._ledger.histories(list(keys)).items():
            notes = Notes(turn.seen, reason or (turn.learner.explain(key) if purpose == "review" else None))
            questions.append(self._question(respondent, history, purpose, turn.now, notes))
        return questions

    def _question(
        self,
        respondent: Respondent,
        history: History,
        purpose: Purpose,
        now: float,
        notes: Notes,
        unreliable: Sequence[str] = (),
    ) -> Question:
        excluded = list(self._ledger.changes.excluded)
        if purpose == "label" and notes.reason != CLASS_UNDONE:
            # A second opinion must come from another labeller.
            excluded = [*(answer.labeller for answer in history.said_by("labeller")), *unreliable, *excluded]
        if respondent.to:
            purpose, excluded = "outcome" if respondent.to == OUTCOME else "call", []
        return Question(
            id=question_id(history.key, purpose, history.rounds(purpose)),
            role=respondent.role,
            purpose=purpose,
            event=history.event,
            classes=self._ledger.classes.names,
            asked_at=now,
            expires_at=now + respondent.expiry,
            exclude=tuple(dict.fromkeys(excluded)),
            notes=notes,
            to=respondent.to,
        )

    def _respondent(self, question: Question | Charge) -> Respondent | None:
        """Whose budget a question is charged to. None for a language model that the task no longer has."""
        if question.to:
            return self._by_name.get(question.to)
        return self.people["labeller" if question.purpose == "label" else "expert"]
