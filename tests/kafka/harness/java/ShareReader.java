import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;

/** The tour's share consumer. It stands apart because it does not compile against Kafka 3. */
public final class ShareReader implements Tour.Reader {
  private KafkaShareConsumer<String, String> consumer;

  @Override
  public void join(Admin admin, Map<String, Object> config, String topic) throws Exception {
    AlterConfigOp fromStart =
        new AlterConfigOp(new ConfigEntry("share.auto.offset.reset", "earliest"), AlterConfigOp.OpType.SET);
    ConfigResource group = new ConfigResource(ConfigResource.Type.GROUP, (String) config.get("group.id"));
    admin.incrementalAlterConfigs(Map.of(group, List.of(fromStart))).all().get();
    admin.listGroups().all().get();
    consumer = new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer());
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
