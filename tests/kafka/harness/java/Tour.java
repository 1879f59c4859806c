import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Uses every kind of Java client once and prints what each saw. Arguments: BOOTSTRAP TOPIC READERS,
 * where READERS is "group" or "group,share". Halfway it prints "pause" and reads a line, so that
 * the caller can move leaders under it.
 */
public final class Tour {
  private static final int PARTITIONS = 3;
  private static final int ROUND = 30;
  private static final Duration POLL = Duration.ofMillis(200);

  private final String bootstrap;
  private final String topic;
  private final Map<String, Reader> readers = new TreeMap<>();
  private int written;

  /** One kind of consumer. */
  interface Reader {
    void join(Admin admin, Map<String, Object> config, String topic) throws Exception;

    ConsumerRecords<String, String> poll(Duration wait);

    void commit();

    void close();
  }

  private Tour(String[] args) throws ReflectiveOperationException {
    bootstrap = args[0];
    topic = args[1];
    for (String kind : args[2].split(",")) {
      Class<?> type = kind.equals("share") ? Class.forName("ShareReader") : GroupReader.class;
      readers.put(kind, (Reader) type.getDeclaredConstructor().newInstance());
    }
  }

  public static void main(String[] args) throws Exception {
    new Tour(args).run();
  }

  private void run() throws Exception {
    try (Admin admin = Admin.create(config("admin", Map.of()))) {
      admin.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) 3))).all().get();
      for (var reader : readers.entrySet()) {
        reader.getValue().join(admin, config(reader.getKey(), Map.of("group.id", topic + "-" + reader.getKey())), topic);
      }
    }
    Map<String, Set<String>> seen = new TreeMap<>();
    try (var plain = producer("producer", Map.of());
        var transactional = producer("transactions", Map.of("transactional.id", topic))) {
      transactional.initTransactions();
      for (int half = 0; half < 2; half++) {
        write(plain);
        transactional.beginTransaction();
        write(transactional);
        transactional.commitTransaction();
        readers.forEach((kind, reader) -> read(reader, seen.computeIfAbsent(kind, unused -> new TreeSet<>())));
        if (half == 0) {
          System.out.println("pause");
          System.in.read();
        }
      }
    }
    readers.values().forEach(Reader::close);
    System.out.println("wrote " + written);
    seen.forEach((kind, values) -> System.out.println(kind + " read " + values.size()));
    try (Admin admin = Admin.create(config("admin", Map.of()))) {
      int committed = admin.listConsumerGroupOffsets(topic + "-group").partitionsToOffsetAndMetadata().get().size();
      System.out.println("brokers " + admin.describeCluster().nodes().get().size() + ", committed " + committed);
    }
  }

  private void write(KafkaProducer<String, String> producer) throws Exception {
    for (int sent = 0; sent < ROUND; sent++, written++) {
      producer.send(new ProducerRecord<>(topic, written % PARTITIONS, null, String.valueOf(written))).get();
    }
  }

  private void read(Reader reader, Set<String> seen) {
    while (seen.size() < written) {
      reader.poll(POLL).forEach(record -> seen.add(record.value()));
    }
    reader.commit();
  }

  private KafkaProducer<String, String> producer(String name, Map<String, Object> own) {
    return new KafkaProducer<>(config(name, own), new StringSerializer(), new StringSerializer());
  }

  private Map<String, Object> config(String name, Map<String, Object> own) {
    Map<String, Object> config = new HashMap<>(own);
    config.put("bootstrap.servers", bootstrap);
    config.put("client.id", "tour-" + name);
    return config;
  }

  static final class GroupReader implements Reader {
    private KafkaConsumer<String, String> consumer;

    @Override
    public void join(Admin admin, Map<String, Object> config, String topic) {
      config.putAll(Map.of("auto.offset.reset", "earliest", "isolation.level", "read_committed"));
      consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
      consumer.subscribe(List.of(topic));
    }

    @Override
    public ConsumerRecords<String, String> poll(Duration wait) {
      return consumer.poll(wait);
    }

    @Override
    public void commit() {
      consumer.commitSync();
    }

    @Override
    public void close() {
      consumer.close();
    }
  }
}
