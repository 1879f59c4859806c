import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** Runs one admin command per input line, and answers each with "ok RESULT" or "error CAUSE". */
public final class Operator {
  private Operator() {}

  public static void main(String[] args) throws Exception {
    Map<String, Object> config =
        Map.of("bootstrap.servers", args[0], "request.timeout.ms", 2000, "default.api.timeout.ms", 15000,
            "retry.backoff.max.ms", 200, "reconnect.backoff.max.ms", 200,
            // In ZooKeeper mode, nothing else tells it that elections go to another controller.
            "metadata.max.age.ms", 1000);
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    try (Admin admin = Admin.create(config)) {
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        try {
          System.out.println("ok " + run(admin, line.split(" ")));
        } catch (Exception failure) {
          System.out.println("error " + failure.toString().replace('\n', ' '));
        }
      }
    }
  }

  private static String run(Admin admin, String[] words) throws Exception {
    switch (words[0]) {
      case "brokers" -> {
        return ids(List.copyOf(admin.describeCluster().nodes().get()));
      }
      case "create" -> {
        Map<Integer, List<Integer>> replicas = new HashMap<>();
        Arrays.stream(words).skip(2).forEach(list -> replicas.put(replicas.size(), numbers(list)));
        admin.createTopics(List.of(new NewTopic(words[1], replicas))).all().get();
      }
      case "delete" -> admin.deleteTopics(List.of(words[1])).all().get();
      case "describe" -> {
        return admin.describeTopics(List.of(words[1])).allTopicNames().get().get(words[1]).partitions().stream()
            .map(Operator::describe).collect(Collectors.joining(" "));
      }
      case "reassign" -> admin.alterPartitionReassignments(
          Map.of(partition(words), Optional.of(new NewPartitionReassignment(numbers(words[3]))))).all().get();
      case "elect" -> admin.electLeaders(
          ElectionType.valueOf(words[1]), words.length > 2 ? java.util.Set.of(
              new TopicPartition(words[2], Integer.parseInt(words[3]))) : null).partitions().get();
      case "configure" -> admin.incrementalAlterConfigs(Map.of(
          new ConfigResource(ConfigResource.Type.BROKER, words[1]),
          List.of(words.length > 3
              ? new AlterConfigOp(new ConfigEntry(words[2], words[3]), AlterConfigOp.OpType.SET)
              : new AlterConfigOp(new ConfigEntry(words[2], null), AlterConfigOp.OpType.DELETE)))).all().get();
      case "quota" -> admin.alterClientQuotas(List.of(new ClientQuotaAlteration(
          new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, words[1])),
          List.of(new ClientQuotaAlteration.Op(
              "producer_byte_rate", words.length > 2 ? Double.valueOf(words[2]) : null))))).all().get();
      case "scram" -> admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(
          words[1], new ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), words[2]))).all().get();
      case "deny" -> admin.createAcls(List.of(
          clusterRule("User:*", "ALL", AclPermissionType.ALLOW),
          clusterRule("User:" + words[1], words[2], AclPermissionType.DENY))).all().get();
      case "hide" -> admin.createAcls(List.of(new AclBinding(
          new ResourcePattern(ResourceType.TOPIC, words[2], PatternType.LITERAL),
          new AccessControlEntry("User:" + words[1], "*", AclOperation.ALL, AclPermissionType.DENY)))).all().get();
      default -> throw new IllegalArgumentException(words[0]);
    }
    return "";
  }

  private static AclBinding clusterRule(String principal, String operation, AclPermissionType type) {
    return new AclBinding(new ResourcePattern(ResourceType.CLUSTER, "kafka-cluster", PatternType.LITERAL),
        new AccessControlEntry(principal, "*", AclOperation.valueOf(operation), type));
  }

  private static String describe(TopicPartitionInfo partition) {
    int leader = partition.leader() == null ? -1 : partition.leader().id();
    return leader + "/" + ids(partition.replicas()) + "/" + ids(partition.isr());
  }

  private static TopicPartition partition(String[] words) {
    return new TopicPartition(words[1], Integer.parseInt(words[2]));
  }

  private static List<Integer> numbers(String list) {
    return Arrays.stream(list.split(",")).map(Integer::valueOf).toList();
  }

  private static String ids(List<Node> nodes) {
    return nodes.stream().map(Node::idString).collect(Collectors.joining(","));
  }
}
