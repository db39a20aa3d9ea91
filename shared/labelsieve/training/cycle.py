"""The trainer's cycle. Every host runs it: the Kafka service, `Loop`, `run` and `simulate`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from labelsieve.asking.asker import Audience
from labelsieve.core.messages import Answer, Outcome, Question
from labelsieve.serving.release import Release
from labelsieve.serving.shortlist import Shortlist
from labelsieve.training.trainer import Trainer


class Transport(Protocol):
    """How a host carries messages to and from the trainer: over Kafka and Redis, or within one process."""

    def replies(self) -> Sequence[Answer | Outcome]:
        """The answers and outcomes that have arrived, from people and from language models."""

    def reject(self, refused: Mapping[int, str]) -> None:
        """Report the replies that the trainer refused, each by its index and with the reason."""

    def shortlists(self) -> Iterable[Shortlist]:
        """The events that the scorers have set aside since the last turn."""

    def publish(self, release: Release | None) -> None:
        """Get this release to the scorers."""

    def audience(self) -> Audience:
        """Who may be asked in this turn."""

    def send(self, questions: Sequence[Question]) -> None:
        """Get these questions to whoever answers them."""


def turn(trainer: Trainer, transport: Transport, *, final: bool = False) -> None:
    """Run the cycle once, in an order that loses nothing if the process dies between any two steps."""
    # 1. Record the answers. The host may take them as safe only after this.
    record_answers(trainer, transport)
    # 2. Take in the scorers' events, and drop the stored ones that are too old to keep.
    for shortlist in transport.shortlists():
        trainer.consider(shortlist)
    trainer.purge()
    # 3. Fit the model.
    trainer.fit()
    if trainer.awaits_first_fit:
        # That takes minutes on a long ledger. Answers are made safe meanwhile, and scorers keep their model.
        transport.send([])
        return
    # 4. Work out from the audits which of its predictions are sure.
    release = trainer.certify()
    # 5. Publish the release.
    transport.publish(release)
    # 6. Choose questions. Charging for one and recording it are a single write.
    questions = trainer.ask(transport.audience(), final=final)
    # 7. Send them. One that was recorded but not sent goes out after a restart.
    transport.send(questions)


def record_answers(trainer: Trainer, transport: Transport) -> None:
    """The first step alone, for a caller who must know that an answer is safe and cannot wait for a fit."""
    if replies := transport.replies():
        transport.reject(trainer.record(replies))
