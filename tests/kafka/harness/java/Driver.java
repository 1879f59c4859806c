import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorSupplier;
import org.apache.kafka.streams.processor.api.Record;

/**
 * The Java client as a driver. `driver.rs` describes the arguments and the lines. With the setting
 * driver.pad.every=N, each Nth record of a partition is large. With driver.transaction=N, N records make a
 * transaction. A consumer with enable.auto.commit=false commits after each poll, and one with an
 * application.id is a Kafka Streams app that copies the topic to TOPIC-copy.
 */
public final class Driver {
  /** Makes a record long enough to be spliced. */
  private static final String PADDING = " record-contents".repeat(20_000);

  private Driver() {}

  public static void main(String[] args) throws Exception {
    Map<String, Object> config = settings(args);
    config.put("bootstrap.servers", args[1]);
    config.put("client.id", args[3]);
    // The JVM keeps a name's address for 30 s.
    if (config.get("driver.dns.ttl") instanceof String seconds) {
      java.security.Security.setProperty("networkaddress.cache.ttl", seconds);
    }
    if (args[0].equals("produce")) {
      produce(config, args[2]);
    } else if (config.containsKey("application.id")) {
      stream(config, args[2]);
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
      Integer size = config.get("driver.transaction") instanceof String text ? Integer.valueOf(text) : null;
      Transactions transactions = config.containsKey("transactional.id") ? new Transactions(producer, size) : null;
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
      Thread reader = Thread.currentThread();
      Runtime.getRuntime().addShutdownHook(new Thread(() -> {
        consumer.wakeup();
        try {
          reader.join();
        } catch (InterruptedException interrupted) {
          interrupted.printStackTrace();
        }
      }));
      while (true) {
        var records = consumer.poll(Duration.ofSeconds(1));
        for (ConsumerRecord<String, String> record : records) {
          report(String.valueOf(record.partition()), record.value().split(" ", 2)[0], record.timestamp() * 1000, true);
        }
        if (!records.isEmpty() && "false".equals(config.get("enable.auto.commit"))) {
          try {
            consumer.commitSync();
          } catch (CommitFailedException | RebalanceInProgressException | TimeoutException failure) {
            failure.printStackTrace();
          }
        }
      }
    }
  }

  private static void stream(Map<String, Object> config, String topic) {
    StreamsBuilder builder = new StreamsBuilder();
    ProcessorSupplier<String, String, String, String> reporter = () -> new ContextualProcessor<>() {
      @Override
      public void process(Record<String, String> record) {
        int partition = context().recordMetadata().orElseThrow().partition();
        report(String.valueOf(partition), record.value(), record.timestamp() * 1000, true);
        context().forward(record.withKey(String.valueOf(partition)));
      }
    };
    builder.stream(topic, Consumed.with(Serdes.String(), Serdes.String()))
        .process(reporter)
        .to(topic + "-copy", Produced.with(Serdes.String(), Serdes.String()));
    KafkaStreams streams = new KafkaStreams(builder.build(), new StreamsConfig(config));
    streams.setUncaughtExceptionHandler(failure -> StreamThreadExceptionResponse.REPLACE_THREAD);
    streams.start();
  }

  private static void report(String partition, String number, long sent, boolean ok) {
    System.out.println(partition + " " + number + " " + sent + " " + now() + (ok ? " ok" : " failed"));
  }

  private static long now() {
    return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  }
}
