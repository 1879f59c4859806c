import java.io.IOException;
import java.io.OutputStream;
import java.util.Arrays;

/** One Kafka node. Arguments: its properties file, then any arguments that format its storage. */
public final class Node {
  private Node() {}

  public static void main(String[] args) {
    watchParent();
    if (args.length > 1) {
      int status = kafka.tools.StorageTool.execute(Arrays.copyOfRange(args, 1, args.length), System.out);
      if (status != 0) {
        System.exit(status);
      }
    }
    kafka.Kafka.main(new String[] {args[0]});
  }

  static void watchParent() {
    Thread watchdog = new Thread(Node::haltWithParent);
    watchdog.setDaemon(true);
    watchdog.start();
  }

  /** Standard input closes however the harness dies, so no node is left behind. */
  private static void haltWithParent() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException closed) {
      closed.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }
}
