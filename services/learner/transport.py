"""The transport that carries the trainer's messages over Kafka and Redis, from the trainer's thread."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from aiokafka import ConsumerRecord
from msgspec import structs

from labelsieve.asking.asker import Audience
from labelsieve.core.entries import Amendment, Change, Entry, Erased, Example, SetAside, Withdrawal
from labelsieve.core.errors import FencedError
from labelsieve.core.messages import ROLES, Answer, Outcome, Question
from labelsieve.kafka.changelog import ANSWERS_READ, CHANGES_READ, SENT, Changelog
from labelsieve.kafka.maintenance import AMENDED, IDS_KEPT, latest_amended
from labelsieve.kafka.records import label_message, question_message, rejection_message
from labelsieve.kafka.retention import TRIM_EVERY_SECONDS, trim_topic
from labelsieve.kafka.topics import Topics
from labelsieve.kafka.writer import Message
from labelsieve.ledger.erasure import WAS_ERASED
from labelsieve.ledger.ledger import Ledger, all_histories
from labelsieve.ledger.store import PAGE
from labelsieve.serving.release import Release
from labelsieve.serving.shortlist import Shortlist
from labelsieve.stores.redis import SHORTLISTS, RedisStore
from labelsieve.training.pacing import Pacer
from labelsieve.training.trainer import Trainer

from .inbox import UNREADABLE_MODEL, unpack_shortlist
from .shared_decisions import SharedDecisions

Write = Callable[[str, Sequence[Message]], object]
"""Returns once Kafka has acknowledged the messages."""
PUBLISH_EVERY_SECONDS = 0.5
"""Every replica fetches each stored release, and a few more answers change hardly any prediction."""


class KafkaTransport:
    """Carries the trainer's messages: answers, questions and labels on Kafka, and the rest through Redis."""

    def __init__(
        self, trainer: Trainer, ledger: Ledger, store: RedisStore, write: Write, changelog: Changelog
    ) -> None:
        self.trainer, self.ledger, self.store, self.changelog = trainer, ledger, store, changelog
        self.arrived: list[tuple[ConsumerRecord, Answer | Outcome]] = []
        self.already_sent: Collection[str] = ()
        """The ids of the questions that a new trainer found on their topics."""
        self.scanned: Mapping[str, int] = {}
        """The cursors of that search. They are stored once the unsent questions have gone out."""
        self.last_reconciled_erasure = ledger.changes.erasure
        """The id of the latest erasure whose tombstones are in the changelog."""
        self._write, self._topics = write, Topics(ledger.task)
        self._decisions = SharedDecisions(store, trainer.cascade) if trainer.cascade else None
        self._sent_through = store.number(SENT)
        self._sent_before = changelog.cursors.sent_until, ledger.length
        """A time and a ledger length. An earlier trainer has sent each question that is before both."""
        self._published: int | None = None
        """The version of the latest release that was stored, which is 0 for no model."""
        self._labels_sent: dict[str, str] = {}
        self._labels_revised: list[str] = []
        # Each of these is paced, so that a busy stream leaves the trainer time for answers.
        self._collecting = Pacer(0.1, share=0.15)
        self._publishing = Pacer(PUBLISH_EVERY_SECONDS, share=0.3)
        self._asking = Pacer(0.1, share=0.2)
        self._closing_segments = Pacer(3600)
        self._trimming = Pacer(TRIM_EVERY_SECONDS)

    def replies(self) -> Sequence[Answer | Outcome]:
        return [reply for _, reply in self.arrived]

    def reject(self, refused: Mapping[int, str]) -> None:
        quote = not self.ledger.schema.dropped
        rejections = [
            rejection_message(self.arrived[index][0], why, quote=quote and why != WAS_ERASED)
            for index, why in refused.items()
        ]
        self._write(self._topics.rejected, rejections)
        self.arrived = []

    def shortlists(self) -> Iterator[Shortlist]:
        """Yield the scorers' shortlists, and hand their deferred events to the cascade."""
        if self._collecting.start():
            if self._decisions:
                self._decisions.take_requests()
            for packed in self.store.collect(SHORTLISTS):
                yield unpack_shortlist(packed, self.ledger.schema)
            self._collecting.stop()

    def publish(self, release: Release | None) -> None:
        """Have the trainer store a new release in Redis: at once after a pause, else skipping some."""
        version, unreadable = release.version if release else 0, bool(self.store.collect(UNREADABLE_MODEL))
        if version != self._published or unreadable:
            store = partial(self.trainer.store_release, rewrite=unreadable)
            if self._publishing.run(store, now=unreadable):
                self._published = version

    def audience(self) -> Audience:
        """Everyone, if asking is due. It first makes sure that this is still the trainer."""
        if not self._asking.start():
            return Audience.NOBODY
        # An empty write proves that nobody took over, and that Redis still has all that was written.
        self.store.append([], {}, after=self.ledger.length)
        return Audience.EVERYONE

    def send(self, questions: Sequence[Question]) -> None:
        """Send the questions and labels of every ledger entry that has not been sent yet.

        It reads them from the ledger, not from `questions`, so that it also sends what a crash left unsent.
        """
        self._asking.stop()
        if self._decisions:
            self._decisions.publish(self.ledger.events_seen())
        # The changelog comes first, so that a sent question stays charged even if Redis is lost.
        self.changelog.follow(length := self.ledger.length)
        if self.trainer.awaits_first_fit:
            return  # The best labels depend on the model's verdicts.
        sent_until, (sent_before, restored) = self.changelog.cursors.sent_until, self._sent_before
        # A new trainer has every label to revise. A page in each turn leaves it time for answers.
        revised, self._labels_revised = self._labels_revised[:PAGE], self._labels_revised[PAGE:]
        while self._sent_through < length or revised:
            page = self.store.read(self._sent_through)[: length - self._sent_through]
            if not page and self._sent_through < length:
                raise FencedError("the ledger has gone back in time")
            asked = {n: e for n, e in enumerate(page, self._sent_through + 1) if isinstance(e, Question)}
            sent_until = max([sent_until, *(question.asked_at for question in asked.values())])
            due = [
                question
                for number, question in asked.items()
                if question.id not in self.already_sent
                and (number > restored or question.asked_at > sent_before)
            ]
            for role in ROLES:
                for_people = [question_message(q) for q in due if q.role == role and not q.to]
                self._write(self._topics.questions_for(role), for_people)
            self._write(self._topics.calls, [question_message(q) for q in due if q.purpose == "call"])
            changed = [entry.key for entry in page if _affects_label(entry)]
            self._send_labels(dict.fromkeys([*changed, *revised]))
            applied = (entry for entry in page if isinstance(entry, Change) and not entry.refused)
            if renamed := {change.into[0] for change in applied if change.action in ("rename", "merge")}:
                self._send_trusted(renamed)
            self._sent_through, revised = self._sent_through + len(page), []
            self.advance({SENT: self._sent_through})
        if self.scanned:
            self.advance(self.scanned)
        self.already_sent, self.scanned = (), {}
        self.changelog.cursors = structs.replace(self.changelog.cursors, sent_until=sent_until)

    def report(self) -> None:
        """Store the trainer's report when it is due, and note the labels that the model has since revised."""
        self._closing_segments.run(self._close_segments)
        self._trimming.run(self._trim_topics)
        # Scorers that have no model wait for the first report.
        if not self.trainer.awaits_first_fit and self.trainer.save(paced=True):
            verdicts = {key: verdict.label for key, verdict in self.trainer.verdicts().items()}
            classes, sent = set(self.ledger.classes.names), self._labels_sent
            revised = [key for key, label in verdicts.items() if sent.get(key) != label]
            revised += [key for key, label in sent.items() if label not in classes]
            self._labels_revised = list(dict.fromkeys([*self._labels_revised, *revised]))
            self._labels_sent = verdicts

    def confirm(self, amendment: Amendment, offset: int) -> None:
        """Tell an amendment's sender that it was applied, once Kafka has its ledger entries."""
        self.changelog.cursors = structs.replace(self.changelog.cursors, changes_read=offset + 1)
        if amendment.erase:
            self.send([])
        self.changelog.follow(self.ledger.length)
        ids = [*latest_amended(self.store), amendment.id][-IDS_KEPT:]
        self.store.put({AMENDED: " ".join(ids).encode(), CHANGES_READ: b"%d" % (offset + 1)})

    def advance(self, cursors: Mapping[str, int]) -> None:
        self.store.put({name: b"%d" % value for name, value in cursors.items()})
        read = {name: cursors[name] for name in (ANSWERS_READ, CHANGES_READ) if name in cursors}
        self.changelog.cursors = structs.replace(self.changelog.cursors, **read)

    def cursor(self, name: str) -> int:
        """The offset up to which the ledger holds the answers topic, or the changes topic."""
        return max(self.store.number(name), int(getattr(self.changelog.cursors, name)))

    def _send_labels(self, keys: Collection[str]) -> None:
        if keys:
            labels = list(self.trainer.labels(keys))
            tombstones: list[Message] = [
                (key.encode(), None, []) for key in keys if key in self.ledger.erased
            ]
            self._labels_sent |= {label.key: label.label for label in labels if label.label}
            self._write(self._topics.labels, [*map(label_message, labels), *tombstones])

    def _close_segments(self) -> None:
        """Write a record to each compacted topic, so that Kafka closes its segment and can compact it."""
        if erased := self.ledger.erased:
            self._send_labels([min(erased)])
            self.changelog.repeat_cursors()

    def _trim_topics(self) -> None:
        for topic, cursor in ((self._topics.answers, ANSWERS_READ), (self._topics.changes, CHANGES_READ)):
            trim_topic(topic, self.cursor(cursor), self.store.now(), self._write)

    def _send_trusted(self, names: Collection[str]) -> None:
        """Send again the trusted labels of renamed classes. `report` finds the other labels that changed."""
        find = self.ledger.classes.find
        present = set(map(find, names))
        for page in all_histories(self.store):
            self._send_labels([h.key for h in page if (found := h.trusted()) and find(found[0]) in present])


def _affects_label(entry: Entry) -> bool:
    if isinstance(entry, Erased):
        return bool(entry.counts)
    return isinstance(entry, Example | SetAside | Withdrawal) or (
        isinstance(entry, Answer) and not entry.skip
    )
