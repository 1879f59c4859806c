import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * The Java client as a driver. `driver.rs` describes the arguments and the lines. With the setting
 * driver.pad.every=N, each Nth record of a partition is large.
 */
public final class Driver {
  /** Makes a record long enough to be spliced. */
  private static final String PADDING = " record-contents".repeat(20_000);

  private Driver() {}

  public static void main(String[] args) throws Exception {
    Map<String, Object> config = settings(args);
    config.put("bootstrap.servers", args[1]);
    config.put("client.id", args[3]);
    if (args[0].equals("produce")) {
      produce(config, args[2]);
    } else {
      consume(config, args[2]);
    }
  }

  private static Map<String, Object> settings(String[] args) {
    Map<String, Object> config = new HashMap<>();
    Arrays.stream(args).skip(4).map(pair -> pair.split("=", 2)).forEach(pair -> config.put(pair[0], pair[1]));
    return config;
  }

  private static void produce(Map<String, Object> config, String topic) throws Exception {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    long padEvery = Long.parseLong((String) config.getOrDefault("driver.pad.every", "0"));
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      Transactions transactions = config.containsKey("transactional.id") ? new Transactions(producer) : null;
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        String[] order = line.split(" ");
        long sent = now();
        Long timestamp = order[2].equals("0") ? null : Long.valueOf(order[2]);
        String value = padEvery > 0 && Long.parseLong(order[1]) % padEvery == 0 ? order[1] + PADDING : order[1];
        var record = new ProducerRecord<String, String>(topic, Integer.valueOf(order[0]), timestamp, null, value);
        if (transactions == null) {
          producer.send(record, (metadata, error) -> report(order[0], order[1], sent, error == null));
        } else {
          transactions.add(record, committed -> report(order[0], order[1], sent, committed));
        }
      }
      if (transactions != null) {
        transactions.write();
      }
    }
  }

  private static void consume(Map<String, Object> config, String topic) {
    config.put("auto.offset.reset", "earliest");
    try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
      if (config.containsKey("group.id")) {
        consumer.subscribe(List.of(topic));
      } else {
        consumer.assign(consumer.partitionsFor(topic).stream()
            .map(partition -> new TopicPartition(topic, partition.partition())).toList());
      }
      while (true) {
        for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofSeconds(1))) {
          report(String.valueOf(record.partition()), record.value().split(" ", 2)[0], record.timestamp() * 1000, true);
        }
      }
    }
  }

  private static void report(String partition, String number, long sent, boolean ok) {
    System.out.println(partition + " " + number + " " + sent + " " + now() + (ok ? " ok" : " failed"));
  }

  private static long now() {
    return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  }
}
