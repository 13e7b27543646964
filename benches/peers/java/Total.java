import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/** Keeps each key's total in RocksDB, behind Streams' cache, and writes it for every record. */
final class Total extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    private final Meter meter;
    private KeyValueStore<Bytes, Long> totals;

    private Total(Meter meter) {
        this.meter = meter;
    }

    static Topology topology(String topic, Meter meter) {
        var store = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("totals"), Serdes.Bytes(), Serdes.Long());
        return new Topology()
                .addSource("input", topic)
                .addProcessor("total", () -> new Total(meter), "input")
                .addStateStore(store.withCachingEnabled(), "total")
                .addSink("output", topic + ".high", "total");
    }

    @Override
    public void init(ProcessorContext<byte[], byte[]> context) {
        super.init(context);
        totals = context.getStateStore("totals");
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        if (meter.records() == 0) {
            meter.startCpuClock();
            meter.startWallClock();
        }
        Bytes key = Bytes.wrap(record.key());
        Long before = totals.get(key);
        long total = (before == null ? 0 : before) + Byte.toUnsignedLong(record.value()[0]);
        totals.put(key, total);
        RecordMetadata input = context().recordMetadata().orElseThrow();
        String source = input.topic() + ":" + input.partition() + ":" + input.offset();
        record.headers().add("oms.source", source.getBytes(StandardCharsets.UTF_8));
        context().forward(record.withValue(ByteBuffer.allocate(Long.BYTES).putLong(total).array()));
        meter.count(record.value().length);
    }
}
