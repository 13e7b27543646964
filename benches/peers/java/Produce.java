import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Produces records. Only those that are timed get a callback of their own. */
final class Produce implements Peer.Work {
    /** At an unlimited rate, timing every record would cost CPU. */
    private static final int SAMPLE_EVERY = 1024;
    private static final long LONGEST_SLEEP_NANOS = 1_000_000;

    private final Options options;
    private final List<byte[]> keys;
    private final List<byte[]> values;

    Produce(Options options) throws IOException {
        this.options = options;
        this.keys = options.keys() == null ? Collections.singletonList(null) : readValues(options.keys());
        this.values = readValues(options.payloads());
    }

    @Override
    public Meter round(String topic) throws InterruptedException {
        // A record is immutable, so each is made once and sent many times.
        var records = IntStream.range(0, Math.max(keys.size(), values.size()))
                .mapToObj(n -> new ProducerRecord<>(topic, keys.get(n % keys.size()), values.get(n % values.size())))
                .toList();
        if (options.keys() != null) {
            // Moves the many records to the old generation now. Otherwise the round would pay for copying them.
            System.gc();
        }
        var meter = new Meter();
        Callback untimed = (metadata, error) -> {
            if (error != null) {
                Peer.fail(error);
            }
            meter.count(metadata.serializedValueSize());
            if (meter.records() == options.records()) {
                meter.stop();
            }
        };
        var serializer = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(Settings.producer(options), serializer, serializer)) {
            meter.startCpuClock();
            producer.partitionsFor(topic);
            meter.startWallClock();
            long start = System.nanoTime();
            int next = 0;
            for (long index = 0; index < options.records(); index++) {
                producer.send(records.get(next), awaitTurn(index, start, meter, untimed));
                next = next + 1 == records.size() ? 0 : next + 1;
            }
            meter.awaitStop();
        }
        return meter;
    }

    /** Sleeps until a record is due, and returns its callback. The first fifth at a fixed rate is warm-up. */
    private Callback awaitTurn(long index, long start, Meter meter, Callback untimed) {
        if (options.throughput() == 0) {
            return index % SAMPLE_EVERY == 0 ? timed(System.nanoTime(), meter, untimed) : untimed;
        }
        long due = start + index * 1_000_000_000 / options.throughput();
        for (long early; (early = due - System.nanoTime()) > 0; ) {
            LockSupport.parkNanos(Math.min(early, LONGEST_SLEEP_NANOS));
        }
        return index >= options.records() / 5 ? timed(due, meter, untimed) : untimed;
    }

    private static Callback timed(long from, Meter meter, Callback untimed) {
        return (metadata, error) -> {
            meter.recordLatencySince(from);
            untimed.onCompletion(metadata, error);
        };
    }

    /** Each value follows its length, a big-endian int. */
    private static List<byte[]> readValues(Path path) throws IOException {
        var file = ByteBuffer.wrap(Files.readAllBytes(path));
        var values = new ArrayList<byte[]>();
        while (values.isEmpty() || file.hasRemaining()) {
            int length = file.remaining() < Integer.BYTES ? -1 : file.getInt();
            if (length < 0 || length > file.remaining()) {
                throw new EOFException(path + " is empty or cut short");
            }
            var value = new byte[length];
            file.get(value);
            values.add(value);
        }
        return values;
    }
}
