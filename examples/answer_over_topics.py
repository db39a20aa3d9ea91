"""Answer a task's questions over its Kafka topics, until none has come for a while.

python examples/answer_over_topics.py 127.0.0.1:9092 tickets
"""

import json
import sys

from answer_over_http import choose
from kafka import KafkaConsumer, KafkaProducer

NAME = "keywords"
IDLE_MS = 10_000


def main(kafka: str, task: str) -> None:
    producer = KafkaProducer(bootstrap_servers=kafka, acks="all")
    consumer = KafkaConsumer(
        f"{task}.questions",
        bootstrap_servers=kafka,
        group_id=f"{task}.{NAME}",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        consumer_timeout_ms=IDLE_MS,
    )
    for record in consumer:
        question = json.loads(record.value)
        if NAME not in question.get("exclude", []):
            label = choose(json.dumps(question["event"]["data"]), question["classes"])
            answer = json.dumps({"question": question["id"], "labeller": NAME, "label": label})
            producer.send(f"{task}.answers", answer.encode()).get()
            print(answer)
        # Only once Kafka has the answer. After a crash it is sent again, and counts once.
        consumer.commit()
    consumer.close()
    producer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
