"""librdkafka, kafka-python and aiokafka as drivers.

The first argument names the library; driver.rs describes the rest.
"""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import aiokafka
import confluent_kafka
import kafka

Order = tuple[int, str, int]


def now() -> int:
    return time.time_ns() // 1000


def orders() -> Iterator[tuple[Order, int]]:
    for line in sys.stdin:
        partition, number, timestamp = line.split()
        yield (int(partition), number, now()), int(timestamp)


def report(order: Order, error: object = None, _message: object = None) -> None:
    partition, number, sent = order
    sys.stdout.write(f"{partition} {number} {sent} {now()} {'failed' if error else 'ok'}\n")
    sys.stdout.flush()


def produce_with_librdkafka(config: dict[str, Any], topic: str) -> None:
    producer = confluent_kafka.Producer(config)

    def serve_callbacks() -> None:
        while True:
            producer.poll(1)

    threading.Thread(target=serve_callbacks, daemon=True).start()
    for order, timestamp in orders():
        done = partial(report, order)
        producer.produce(topic, order[1], partition=order[0], timestamp=timestamp, on_delivery=done)
    producer.flush()


def until_answered(call: Callable[[], object]) -> None:
    while True:
        try:
            call()
            return
        except confluent_kafka.KafkaException as failure:
            if not failure.args[0].retriable():
                raise


def transact_with_librdkafka(config: dict[str, Any], topic: str) -> None:
    size = int(config.pop("driver.transaction"))
    producer = confluent_kafka.Producer(config)
    until_answered(producer.init_transactions)
    lines = orders()
    while batch := [order for order, _timestamp in islice(lines, size)]:
        producer.begin_transaction()
        error = None
        try:
            for partition, number, _sent in batch:
                producer.produce(topic, number, partition=partition)
            until_answered(producer.commit_transaction)
        except confluent_kafka.KafkaException as failure:
            error = failure
            until_answered(producer.abort_transaction)
        for order in batch:
            report(order, error)


def consume_with_librdkafka(config: dict[str, Any], topic: str) -> None:
    if "group.id" in config:
        consumer = confluent_kafka.Consumer({**config, "auto.offset.reset": "earliest"})
        consumer.subscribe([topic])
    else:
        consumer = confluent_kafka.Consumer({**config, "group.id": "unused", "enable.auto.commit": False})
        start = confluent_kafka.OFFSET_BEGINNING
        partitions = consumer.list_topics(topic).topics[topic].partitions
        consumer.assign([confluent_kafka.TopicPartition(topic, index, start) for index in partitions])
    while True:
        message = consumer.poll(1)
        if message is not None and (value := message.value()) and not message.error():
            report((message.partition() or 0, value.split(b" ", 1)[0].decode(), message.timestamp()[1] * 1000))


def keywords(config: dict[str, str]) -> dict[str, Any]:
    def typed(text: str) -> object:
        if text.removeprefix("-").isdigit():
            return int(text)
        return {"true": True, "false": False}.get(text.lower(), text)

    return {key.replace(".", "_"): typed(value) for key, value in config.items()}


async def produce_with_aiokafka(config: dict[str, Any], topic: str) -> None:
    def report_outcome(order: Order, outcome: asyncio.Future[object]) -> None:
        report(order, outcome.exception())

    lines = orders()
    waiting: asyncio.Queue[tuple[Order, int] | None] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def read_orders() -> None:
        for line in lines:
            loop.call_soon_threadsafe(waiting.put_nowait, line)
        loop.call_soon_threadsafe(waiting.put_nowait, None)

    async with aiokafka.AIOKafkaProducer(**keywords(config)) as producer:
        threading.Thread(target=read_orders, daemon=True).start()
        while line := await waiting.get():
            order, timestamp = line
            try:
                sent = await producer.send(topic, order[1].encode(), partition=order[0], timestamp_ms=timestamp or None)
                sent.add_done_callback(partial(report_outcome, order))
            except aiokafka.errors.KafkaError as failure:
                report(order, failure)


def produce_with_kafka_python(config: dict[str, Any], topic: str) -> None:
    producer = kafka.KafkaProducer(**keywords(config))
    for order, timestamp in orders():
        sent = producer.send(topic, order[1].encode(), partition=order[0], timestamp_ms=timestamp or None)
        sent.add_callback(partial(report, order, None)).add_errback(partial(report, order))
    producer.flush()


def main() -> None:
    library, role, bootstrap, topic, client_id, *settings = sys.argv[1:]
    config = dict(setting.split("=", 1) for setting in settings)
    config |= {"bootstrap.servers": bootstrap, "client.id": client_id}
    if library == "kafka-python":
        produce_with_kafka_python(config, topic)
    elif library == "aiokafka":
        asyncio.run(produce_with_aiokafka(config, topic))
    elif "transactional.id" in config:
        transact_with_librdkafka(config, topic)
    elif role == "produce":
        produce_with_librdkafka(config, topic)
    else:
        consume_with_librdkafka(config, topic)


main()
