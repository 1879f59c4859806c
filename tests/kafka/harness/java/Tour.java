import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Supplier;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Uses every kind of Java client once and prints what each saw. Arguments: BOOTSTRAP TOPIC
 * [KEY=VALUE...]. Before each consumer's second half it prints "pause" and reads a line, so that
 * the caller can move leaders under it.
 */
public final class Tour {
  private static final int PARTITIONS = 3;
  private static final int ROUND = 30;
  private static final Duration POLL = Duration.ofMillis(200);

  private final Map<String, Object> shared;
  private final String topic;
  private int written;

  private Tour(String[] args) {
    shared = Driver.settings(args, 2);
    shared.put("bootstrap.servers", args[0]);
    topic = args[1];
  }

  public static void main(String[] args) throws Exception {
    new Tour(args).run();
  }

  private void run() throws Exception {
    administer();
    StringDeserializer text = new StringDeserializer();
    Map<String, Object> member =
        Map.of("group.id", topic + "-group", "auto.offset.reset", "earliest", "isolation.level", "read_committed");
    try (var plain = producer("tour-producer", Map.of());
        var transactional = producer("tour-transactions", Map.of("transactional.id", topic));
        var group = new KafkaConsumer<>(config("tour-group", member), text, text);
        var share = new KafkaShareConsumer<>(config("tour-share", Map.of("group.id", topic + "-share")), text, text)) {
      transactional.initTransactions();
      group.subscribe(List.of(topic));
      share.subscribe(List.of(topic));
      Set<String> seenByGroup = new TreeSet<>();
      Set<String> seenByShare = new TreeSet<>();
      for (int half = 0; half < 2; half++) {
        write(plain);
        transactional.beginTransaction();
        write(transactional);
        transactional.commitTransaction();
        read(() -> group.poll(POLL), seenByGroup);
        group.commitSync();
        read(() -> share.poll(POLL), seenByShare);
        share.commitSync();
        if (half == 0) {
          System.out.println("pause");
          System.in.read();
        }
      }
      System.out.println("wrote " + written + ", group read " + seenByGroup.size() + ", share read " + seenByShare.size());
    }
    try (Admin admin = Admin.create(config("tour-admin", Map.of()))) {
      int committed = admin.listConsumerGroupOffsets(topic + "-group").partitionsToOffsetAndMetadata().get().size();
      admin.listGroups().all().get();
      System.out.println("brokers " + admin.describeCluster().nodes().get().size() + ", committed " + committed);
    }
  }

  private void administer() throws Exception {
    try (Admin admin = Admin.create(config("tour-admin", Map.of()))) {
      admin.createTopics(List.of(new NewTopic(topic, PARTITIONS, (short) 3))).all().get();
      AlterConfigOp fromStart =
          new AlterConfigOp(new ConfigEntry("share.auto.offset.reset", "earliest"), AlterConfigOp.OpType.SET);
      ConfigResource shareGroup = new ConfigResource(ConfigResource.Type.GROUP, topic + "-share");
      admin.incrementalAlterConfigs(Map.of(shareGroup, List.of(fromStart))).all().get();
    }
  }

  private void write(KafkaProducer<String, String> producer) throws Exception {
    for (int sent = 0; sent < ROUND; sent++, written++) {
      producer.send(new ProducerRecord<>(topic, written % PARTITIONS, null, String.valueOf(written))).get();
    }
  }

  private void read(Supplier<ConsumerRecords<String, String>> poll, Set<String> seen) {
    while (seen.size() < written) {
      poll.get().forEach(record -> seen.add(record.value()));
    }
  }

  private KafkaProducer<String, String> producer(String clientId, Map<String, Object> own) {
    return new KafkaProducer<>(config(clientId, own), new StringSerializer(), new StringSerializer());
  }

  private Map<String, Object> config(String clientId, Map<String, Object> own) {
    Map<String, Object> config = new HashMap<>(shared);
    config.putAll(own);
    config.put("client.id", clientId);
    return config;
  }
}
