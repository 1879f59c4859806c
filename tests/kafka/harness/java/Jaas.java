import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.config.types.Password;
import org.apache.kafka.common.security.JaasContext;

/** For each properties file, prints the token that Kafka's client would send for PLAIN, in Base64, or "refused". */
public final class Jaas {
  private Jaas() {}

  public static void main(String[] files) throws Exception {
    for (String file : files) {
      Properties properties = new Properties();
      try (InputStream input = Files.newInputStream(Path.of(file))) {
        properties.load(input);
      }
      try {
        Password config = new Password(properties.getProperty("sasl.jaas.config"));
        Map<String, ?> options =
            JaasContext.loadClientContext(Map.of("sasl.jaas.config", config)).configurationEntries().get(0).getOptions();
        String token = "\0" + options.get("username") + "\0" + options.get("password");
        boolean isWhole = options.containsKey("username") && options.containsKey("password");
        System.out.println(isWhole ? Base64.getEncoder().encodeToString(token.getBytes("UTF-8")) : "refused");
      } catch (IllegalArgumentException | KafkaException refusal) {
        System.out.println("refused");
      }
    }
  }
}
