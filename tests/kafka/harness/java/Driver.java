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

/** The Java client as a driver. `driver.rs` describes the arguments and the lines. */
public final class Driver {
  private Driver() {}

  public static void main(String[] args) throws Exception {
    Map<String, Object> config = settings(args, 4);
    config.put("bootstrap.servers", args[1]);
    config.put("client.id", args[3]);
    if (args[0].equals("produce")) {
      produce(config, args[2]);
    } else {
      consume(config, args[2]);
    }
  }

  static Map<String, Object> settings(String[] args, int first) {
    Map<String, Object> config = new HashMap<>();
    Arrays.stream(args).skip(first).map(pair -> pair.split("=", 2)).forEach(pair -> config.put(pair[0], pair[1]));
    return config;
  }

  private static void produce(Map<String, Object> config, String topic) throws Exception {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        String[] order = line.split(" ");
        long sent = now();
        Long timestamp = order[2].equals("0") ? null : Long.valueOf(order[2]);
        producer.send(new ProducerRecord<>(topic, Integer.valueOf(order[0]), timestamp, null, order[1]),
            (metadata, error) -> report(order[0], order[1], sent, error == null));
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
          report(String.valueOf(record.partition()), record.value(), record.timestamp() * 1000, true);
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
