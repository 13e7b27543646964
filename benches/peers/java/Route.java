import java.io.IOException;
import java.util.Map;
import java.util.Properties;
import java.util.UUID;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.internals.DefaultKafkaClientSupplier;

/** Routes or keeps totals exactly once with Kafka Streams. */
record Route(Options options) implements Peer.Work {
    @Override
    public Meter round(String topic) throws InterruptedException, IOException {
        var meter = new Meter();
        var clients = new DefaultKafkaClientSupplier() {
            @Override
            public Producer<byte[], byte[]> getProducer(Map<String, Object> settings) {
                return new WatchedProducer(settings, meter, options.records());
            }
        };
        var topology = options.command().equals("total")
                ? Total.topology(topic, meter)
                : Router.topology(topic, meter, Choice.of(options.orders()));
        try (var streams = new KafkaStreams(topology, settings(), clients)) {
            streams.setUncaughtExceptionHandler(error -> {
                Peer.fail(error);
                return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            streams.start();
            meter.awaitStop();
        }
        return meter;
    }

    private Properties settings() {
        var settings = new Properties();
        settings.putAll(Settings.common(options));
        Settings.producer(options).forEach((name, value) -> settings.put(StreamsConfig.producerPrefix(name), value));
        Settings.consumer(options).forEach((name, value) -> settings.put(StreamsConfig.consumerPrefix(name), value));
        settings.put("application.id", "streams-" + UUID.randomUUID());
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", 100);
        settings.put("num.stream.threads", 1);
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        // Nothing is joined, so no task need wait for another partition's timestamps.
        settings.put("max.task.idle.ms", -1);
        // A whole poll fits, so partitions are not paused and resumed all the time.
        settings.put("buffered.records.per.partition", 10_000);
        return settings;
    }

    /**
     * Streams tells nobody of its commits, so they are seen at its producer. The one stream thread both processes and
     * commits, and each transaction covers all that it has processed.
     */
    private static final class WatchedProducer extends KafkaProducer<byte[], byte[]> {
        private final Meter meter;
        private final long wanted;
        private boolean finished;

        WatchedProducer(Map<String, Object> settings, Meter meter, long wanted) {
            super(settings, new ByteArraySerializer(), new ByteArraySerializer());
            this.meter = meter;
            this.wanted = wanted;
            if (meter.records() > 0) {
                Peer.fail(new IllegalStateException("the producer was replaced, so records would be counted twice"));
            }
        }

        @Override
        public void commitTransaction() {
            super.commitTransaction();
            if (meter.records() > wanted) {
                Peer.fail(new IllegalStateException("the topic holds more than " + wanted + " records"));
            }
            if (meter.records() == wanted && !finished) {
                finished = true;
                meter.stop();
            }
        }

        @Override
        public void abortTransaction() {
            Peer.fail(new IllegalStateException("a transaction was aborted, so records would be counted twice"));
        }
    }
}
