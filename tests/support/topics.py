"""Reading and writing whole topics, with none of the product's own Kafka code."""

import asyncio
import json

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy


def read_topic(bootstrap, topic, **options):
    """Every record that is on the topic now."""

    async def read():
        records = []
        async with AIOKafkaConsumer(
            topic, bootstrap_servers=bootstrap, auto_offset_reset="earliest", fetch_max_wait_ms=20, **options
        ) as consumer:
            for partition, end in (await consumer.end_offsets(list(consumer.assignment()))).items():
                while await consumer.position(partition) < end:
                    records += (await consumer.getmany(partition, timeout_ms=200)).get(partition, [])
        return records

    return asyncio.run(read())


def read_values(bootstrap, topic, **options):
    return [json.loads(record.value) for record in read_topic(bootstrap, topic, **options)]


def write_topic(bootstrap, topic, values, *, key=None, headers=None, **options):
    """Values that are neither bytes nor None go as JSON."""

    async def write():
        async with AIOKafkaProducer(
            bootstrap_servers=bootstrap, acks="all", linger_ms=5, **options
        ) as producer:
            encoded = (v if v is None or isinstance(v, bytes) else json.dumps(v).encode() for v in values)
            await asyncio.gather(*[await producer.send(topic, v, key=key, headers=headers) for v in encoded])

    asyncio.run(write())


class _NotUtf8(str):
    def encode(self, *_):
        return b"\xff\xfe"


def write_odd_batch(bootstrap, topic, values, *, compression=0):
    """One batch with no timestamps, whose second record has a header with a name that is not UTF-8."""

    async def write():
        async with AIOKafkaProducer(bootstrap_servers=bootstrap, acks="all") as producer:
            batch = producer.create_batch()
            batch._builder = _DefaultRecordBatchBuilderPy(2, compression, 0, -1, -1, -1, 100_000)
            for n, value in enumerate(values):
                headers = [(_NotUtf8(), b"1")] if n == 1 else []
                batch.append(key=None, value=json.dumps(value).encode(), timestamp=-1, headers=headers)
            await (await producer.send_batch(batch, topic, partition=0))

    asyncio.run(write())
