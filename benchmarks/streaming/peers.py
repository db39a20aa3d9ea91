"""The pipelines beside ours: python -m benchmarks.streaming.peers PIPELINE CLASSIFIER BOOTSTRAP IN OUT

Each waits for all in-sync replicas and commits about once a second, as the learner does.
"""

import json
import sys
import tempfile
from itertools import islice

from benchmarks.streaming.events import digits, short_texts

ANSWERS = 1000
TEXTS_AT_A_TIME = 1000


def river_model(kind):
    from river import feature_extraction, linear_model, naive_bayes, neighbors, optim, preprocessing

    if kind.startswith("bayes"):
        model = feature_extraction.BagOfWords() | naive_bayes.MultinomialNB()
        for text, label in islice(zip(*short_texts(), strict=True), ANSWERS):
            model.learn_one(text, label)
        return model
    if kind == "k-NN":
        model = neighbors.KNNClassifier(n_neighbors=5, engine=neighbors.LazySearch(window_size=ANSWERS))
    else:
        model = preprocessing.StandardScaler() | linear_model.SoftmaxRegression(optim.SGD(0.01))
    for features, label in zip(*digits(ANSWERS), strict=True):
        model.learn_one(dict(enumerate(features)), label)
    return model


def river_predictor(kind):
    model = river_model(kind)

    def predict(event):
        probabilities = model.predict_proba_one(event.get("text") or dict(enumerate(event["features"])))
        label = max(probabilities, key=probabilities.get)
        return {"id": event["id"], "label": label, "confidence": probabilities[label]}

    return predict


def river_batch_predictor(kind):
    """River at its quickest. The waiting events' offsets are committed early, so a crash would lose them."""
    import numpy as np
    import pyarrow as pa

    model, waiting = river_model(kind), []

    def predict(event):
        waiting.append(event)
        if len(waiting) < TEXTS_AT_A_TIME:
            return []
        events, waiting[:] = waiting[:], []
        table = model.predict_proba_many(pa.chunked_array([[each["text"] for each in events]]))
        chances = np.array([column.to_numpy() for column in table.columns])
        labels = np.array(table.column_names)[chances.argmax(axis=0)]
        rows = zip(events, labels.tolist(), chances.max(axis=0).tolist(), strict=True)
        return [{"id": each["id"], "label": label, "confidence": chance} for each, label, chance in rows]

    return predict


def faust_agent(classifier, bootstrap, source, target):
    import faust

    predict = river_predictor(classifier)
    app = faust.App(
        target,
        broker=f"kafka://{bootstrap}",
        datadir=tempfile.mkdtemp(),
        web_enabled=False,
        producer_acks=-1,
        broker_commit_interval=1,
        topic_disable_leader=True,
    )

    @app.agent(app.topic(source, value_serializer="raw"))
    async def classify(events):
        async for value in events:
            # The quickest of Faust's ways to send.
            prediction = json.dumps(predict(json.loads(value))).encode()
            await app.producer.send(target, None, prediction, None, None, None)

    sys.argv[1:] = ["--loop", "uvloop", "worker", "--without-web"]
    app.main()


def quix_streams(classifier, bootstrap, source, target):
    from quixstreams import Application

    app = Application(
        bootstrap,
        consumer_group=target,
        auto_offset_reset="earliest",
        commit_interval=1,
        producer_extra_config={"acks": "all"},
        state_dir=tempfile.mkdtemp(),
        loglevel="WARNING",
    )
    batched = classifier == "bayes-batches"
    predict = (river_batch_predictor if batched else river_predictor)(classifier)
    app.dataframe(app.topic(source)).apply(predict, expand=batched).to_topic(app.topic(target))
    app.run()


def copy_loop(_, bootstrap, source, target):
    from confluent_kafka import Consumer, Producer

    servers = {"bootstrap.servers": bootstrap}
    consumer = Consumer(
        {**servers, "group.id": target, "auto.offset.reset": "earliest", "auto.commit.interval.ms": 1000}
    )
    producer = Producer({**servers, "acks": "all"})
    consumer.subscribe([source])
    while True:
        for record in consumer.consume(2000, 0.1):
            producer.produce(target, record.value(), record.key())
        producer.flush()


if __name__ == "__main__":
    {"faust": faust_agent, "quix": quix_streams, "copy": copy_loop}[sys.argv[1]](*sys.argv[2:])
