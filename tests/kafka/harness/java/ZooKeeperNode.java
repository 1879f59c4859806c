import java.io.FileReader;
import java.util.Properties;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.server.ZooKeeperServerMain;

/** ZooKeeper itself, or a Kafka 3 broker that registers there. Its argument is its properties file. */
public final class ZooKeeperNode {
  private ZooKeeperNode() {}

  public static void main(String[] args) throws Exception {
    Node.watchParent();
    Properties settings = new Properties();
    try (FileReader file = new FileReader(args[0])) {
      settings.load(file);
    }
    if (settings.containsKey("clientPort")) {
      ZooKeeperServerMain.main(new String[] {args[0]});
    } else {
      waitUntilUnregistered(settings.getProperty("zookeeper.connect"), settings.getProperty("node.id"));
      kafka.Kafka.main(new String[] {args[0]});
    }
  }

  /** A broker exits if its last session still stands, and a supervisor would start it again until that has expired. */
  private static void waitUntilUnregistered(String address, String id) throws Exception {
    ZooKeeper client = new ZooKeeper(address, 30_000, event -> {});
    for (boolean registered = true; registered; Thread.sleep(100)) {
      try {
        registered = client.exists("/brokers/ids/" + id, false) != null;
      } catch (KeeperException.ConnectionLossException starting) {
        registered = true;
      }
    }
    client.close();
  }
}
