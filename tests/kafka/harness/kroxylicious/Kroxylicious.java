import io.kroxylicious.proxy.KafkaProxy;
import io.kroxylicious.proxy.config.ConfigParser;
import io.kroxylicious.proxy.internal.config.Features;
import java.nio.file.Files;
import java.nio.file.Path;

/** Runs Kroxylicious with the configuration file that is its argument. */
public final class Kroxylicious {
  public static void main(String[] arguments) throws Exception {
    ConfigParser parser = new ConfigParser();
    String configuration = Files.readString(Path.of(arguments[0]));
    new KafkaProxy(parser, parser.parseConfiguration(configuration), Features.defaultFeatures()).startup().block();
  }
}
