import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** Consumes assigned partitions, without a group. Values are views, which spares the copy into an array. */
record Consume(Options options) implements Peer.Work {
    private static final Duration WAIT = Duration.ofSeconds(1);

    @Override
    public Meter round(String topic) {
        var meter = new Meter();
        var deserializer = new ByteBufferDeserializer();
        try (var consumer = new KafkaConsumer<>(Settings.consumer(options), deserializer, deserializer)) {
            meter.startCpuClock();
            var partitions = IntStream.range(0, options.partitions()).mapToObj(id -> new TopicPartition(topic, id));
            consumer.assign(partitions.toList());
            while (meter.records() < options.records()) {
                var records = consumer.poll(WAIT);
                if (meter.records() == 0) {
                    meter.startWallClock();
                }
                read(records, meter);
            }
            meter.stop();
        }
        return meter;
    }

    private void read(ConsumerRecords<ByteBuffer, ByteBuffer> records, Meter meter) {
        for (var record : records) {
            if (meter.records() == options.records()) {
                return;
            }
            ByteBuffer value = record.value();
            meter.count(value == null ? 0 : value.remaining());
            if (options.decode() && MessageReader.priority(value) == MessageReader.INVALID) {
                throw new IllegalStateException("a value is not a standard message");
            }
        }
    }
}
