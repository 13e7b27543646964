import java.util.HashMap;
import java.util.Map;

/** The defaults of oms-engine under the Java client's names, for the plain clients and for those of Kafka Streams. */
final class Settings {
    static Map<String, Object> common(Options options) {
        var settings = new HashMap<String, Object>();
        settings.put("bootstrap.servers", options.bootstrap());
        // The kernel's own sizing grows far beyond the client's fixed 128 and 64 KiB.
        settings.put("send.buffer.bytes", -1);
        settings.put("receive.buffer.bytes", -1);
        settings.put("metric.reporters", "");
        settings.put("enable.metrics.push", false);
        if (options.ca() != null) {
            settings.put("security.protocol", "SSL");
            settings.put("ssl.truststore.type", "PEM");
            settings.put("ssl.truststore.location", options.ca().toString());
        }
        return settings;
    }

    static Map<String, Object> producer(Options options) {
        var settings = common(options);
        settings.put("acks", "all");
        settings.put("enable.idempotence", true);
        settings.put("max.in.flight.requests.per.connection", 5);
        settings.put("batch.size", options.batchBytes());
        settings.put("linger.ms", 5);
        settings.put("compression.type", options.compression());
        settings.put("buffer.memory", 128L << 20);
        return settings;
    }

    static Map<String, Object> consumer(Options options) {
        var settings = common(options);
        settings.put("isolation.level", "read_committed");
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", false);
        settings.put("check.crcs", true);
        settings.put("max.partition.fetch.bytes", options.partitionFetchBytes());
        settings.put("max.poll.records", 10_000);
        return settings;
    }
}
