import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.errors.TimeoutException;

/**
 * Writes records in small transactions. Unless it is given their size, it aborts one in ten after its
 * records have reached the log.
 */
final class Transactions {
  private static final int RECORDS_EACH = 30;
  private static final int ABORT_EVERY = 10;

  private final Producer<String, String> producer;
  private final List<ProducerRecord<String, String>> records = new ArrayList<>();
  private final List<Consumer<Boolean>> reports = new ArrayList<>();
  private final Integer size;
  private int begun;

  Transactions(Producer<String, String> producer, Integer size) {
    this.producer = producer;
    this.size = size;
    untilAnswered(producer::initTransactions);
  }

  /** `report` is told whether the record was committed. */
  void add(ProducerRecord<String, String> record, Consumer<Boolean> report) {
    records.add(record);
    reports.add(report);
    if (records.size() == (size == null ? RECORDS_EACH : size)) {
      write();
    }
  }

  void write() {
    producer.beginTransaction();
    boolean committed = size != null || ++begun % ABORT_EVERY != 0;
    try {
      records.forEach(producer::send);
      producer.flush();
      if (committed) {
        untilAnswered(producer::commitTransaction);
      }
    } catch (KafkaException failure) {
      failure.printStackTrace();
      committed = false;
    }
    if (!committed) {
      untilAnswered(producer::abortTransaction);
    }
    for (Consumer<Boolean> report : reports) {
      report.accept(committed);
    }
    records.clear();
    reports.clear();
  }

  /** After a timeout the outcome is unknown, and only the same call may follow. */
  private static void untilAnswered(Runnable call) {
    while (true) {
      try {
        call.run();
        return;
      } catch (TimeoutException unanswered) {
        unanswered.printStackTrace();
      }
    }
  }
}
