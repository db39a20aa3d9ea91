"""Taking imports and changes from their topic."""

import msgspec
from aiokafka import ConsumerRecord
from msgspec import structs

from labelsieve.core.messages import Amendment
from labelsieve.kafka.changelog import CHANGES_READ
from labelsieve.kafka.maintenance import AMENDED, IDS_KEPT, latest_amended

from .transport import KafkaTransport


def read_amendment(record: ConsumerRecord) -> Amendment:
    return msgspec.json.decode(record.value or b"", type=Amendment)


def confirm_amendment(transport: KafkaTransport, amendment: Amendment, offset: int) -> None:
    """Kafka has its entries before the store's cursor passes it, and before its sender is told."""
    changelog = transport.changelog
    changelog.cursors = structs.replace(changelog.cursors, changes_read=offset + 1)
    if amendment.erase:
        transport.send([])
    changelog.follow(transport.trainer.ledger.length)
    ids = [*latest_amended(transport.store), amendment.id][-IDS_KEPT:]
    transport.store.put({AMENDED: " ".join(ids).encode(), CHANGES_READ: b"%d" % (offset + 1)})
