// Just enough of Kafka's protocol to put chosen names and thousands of partitions through a proxy.
import { once } from "node:events";
import { connect, createServer } from "node:net";

const int = (bytes, value) => {
  const buffer = Buffer.alloc(bytes);
  buffer.writeIntBE(value, 0, bytes);
  return buffer;
};
const string = (text) => [int(2, Buffer.byteLength(text)), Buffer.from(text)];
const array = (items) => [int(4, items.length), items];
const sized = (...parts) => {
  const payload = Buffer.concat(parts.flat(Infinity));
  return Buffer.concat([int(4, payload.length), payload]);
};

async function pass(from, to, frame) {
  from.write(frame);
  for (let received = 0; received < frame.length; ) {
    const chunk = to.read();
    if (chunk) received += chunk.length;
    else await once(to, "readable");
  }
}

export async function startBroker() {
  const server = createServer().listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return server;
}

/** A client of the proxy's `port`, whose requests the test answers as `broker`. */
export async function link(broker, port, clientId) {
  const client = connect(port, "127.0.0.1").unref();
  const [server] = await once(broker, "connection");
  for (const socket of [client, server]) socket.on("error", () => {}).unref();
  const exchange = async (api, version, request, response) => {
    await pass(client, server, sized(int(2, api), int(2, version), int(4, 1), string(clientId), request));
    await pass(server, client, sized(int(4, 1), response));
  };
  return {
    /** Version 1. Broker 1 is the proxy's listener. */
    metadata(topic, leaders) {
      const replicas = (index) => array([0, 1, 2].map((rank) => int(4, ((index + rank) % 3) + 1)));
      const partitions = leaders.map((leader, index) => [int(2, leader < 0 ? 5 : 0), int(4, index), int(4, leader), replicas(index), replicas(index)]);
      const brokers = array([[int(4, 1), string("127.0.0.1"), int(4, port), int(2, -1)]]);
      return exchange(3, 1, int(4, -1), [brokers, int(4, 1), array([[int(2, 0), string(topic), int(1, 0), array(partitions)]])]);
    },
    /** Version 3. */
    produce(topic, partitions, error) {
      const batch = Buffer.alloc(61).fill(2, 16, 17).fill(0xff, 43, 57).fill(1, 60);
      const request = [int(2, -1), int(2, -1), int(4, 1000), array([[string(topic), array(partitions.map((index) => [int(4, index), sized(batch)]))]])];
      const answers = partitions.map((index) => [int(4, index), int(2, error), Buffer.alloc(16)]);
      return exchange(0, 3, request, [array([[string(topic), array(answers)]]), int(4, 0)]);
    },
  };
}
