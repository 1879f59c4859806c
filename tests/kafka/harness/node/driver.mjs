// KafkaJS as a producer; driver.rs describes the arguments and the lines.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Kafka, Partitioners, logLevel } from "kafkajs";

const [bootstrap, topic, clientId, ...pairs] = process.argv.slice(3);
const settings = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s, 2)));
const now = () => Math.round((performance.timeOrigin + performance.now()) * 1000);
const { "sasl.username": username, "sasl.password": password } = settings;
const sasl = username ? { mechanism: "plain", username, password } : undefined;
const kafka = new Kafka({ clientId, brokers: bootstrap.split(","), sasl, logLevel: logLevel.NOTHING });
const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });

// An app that cannot connect is started again by whatever runs it.
while (!(await producer.connect().then(() => true, () => false))) await sleep(1000);

const sends = new Set();
for await (const line of createInterface({ input: process.stdin })) {
  const [partition, value, timestamp] = line.split(" ");
  const sent = now();
  const message = { partition: Number(partition), value, ...(timestamp === "0" ? {} : { timestamp }) };
  const send = producer.send({ topic, messages: [message] }).then(() => "ok", () => "failed").then((outcome) => {
    console.log(partition, value, String(sent), String(now()), outcome);
    sends.delete(send);
  });
  sends.add(send);
}
await Promise.all(sends);
await producer.disconnect();
