import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/** Routes as oms-engine does, in one processor, which is less work per record than the DSL's chain of nodes. */
final class Router extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
    private final Meter meter;
    private final Choice choice;

    private Router(Meter meter, Choice choice) {
        this.choice = choice;
        this.meter = meter;
    }

    static Topology topology(String topic, Meter meter, Choice choice) {
        var topology = new Topology().addSource("input", topic);
        topology.addProcessor("router", () -> new Router(meter, choice), "input");
        for (String route : List.of("high", "normal", "low", "errors")) {
            topology.addSink(route, topic + "." + route, "router");
        }
        return topology;
    }

    @Override
    public void process(Record<byte[], byte[]> record) {
        if (meter.records() == 0) {
            meter.startCpuClock();
            meter.startWallClock();
        }
        byte[] value = record.value();
        RecordMetadata input = context().recordMetadata().orElseThrow();
        String source = input.topic() + ":" + input.partition() + ":" + input.offset();
        record.headers().add("oms.source", source.getBytes(StandardCharsets.UTF_8));
        try {
            context().forward(record, choice.route(value));
        } catch (IOException unreadable) {
            throw new UncheckedIOException(unreadable);
        }
        meter.count(value == null ? 0 : value.length);
    }
}
