import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.CommitMode;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Confluent's parallel consumer: a call of 10 ms for each record, in key order, with the outputs in transactions. */
record Main(Options options) implements Peer.Work {
    private static final Duration CALL_TIME = Duration.ofMillis(10);
    /** Only its core produces in transactions, and that has a thread for each call. So many allow 100,000 a second. */
    private static final int THREADS = Integer.getInteger("threads", 1_000);

    public static void main(String[] arguments) {
        Peer.run(arguments, Main::new);
    }

    @Override
    public Meter round(String topic) throws InterruptedException {
        var meter = new Meter();
        var reading = Settings.consumer(options);
        reading.put("group.id", "parallel-" + UUID.randomUUID());
        var writing = Settings.producer(options);
        writing.put("transactional.id", reading.get("group.id"));
        var producer = new KafkaProducer<>(writing, new ByteArraySerializer(), new ByteArraySerializer());
        var settings = ParallelConsumerOptions.<byte[], byte[]>builder()
                .consumer(new KafkaConsumer<>(reading, new ByteArrayDeserializer(), new ByteArrayDeserializer()))
                .producer(producer)
                .ordering(ProcessingOrder.KEY)
                .commitMode(CommitMode.PERIODIC_TRANSACTIONAL_PRODUCER)
                .commitInterval(Duration.ofMillis(100))
                .maxConcurrency(THREADS)
                .build();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(settings);
        processor.subscribe(List.of(topic));
        processor.pollAndProduce(context -> call(context.getSingleConsumerRecord()), result -> count(meter));
        meter.awaitStop();
        processor.closeDrainFirst();
        return meter;
    }

    /** The clocks run from the first acknowledgement to the last, so its start and its last commit are free. */
    private void count(Meter meter) {
        synchronized (meter) {
            if (meter.records() == 0) {
                meter.startCpuClock();
                meter.startWallClock();
            }
            meter.count(0);
            if (meter.records() == options.records()) {
                meter.stop();
            }
        }
    }

    private static ProducerRecord<byte[], byte[]> call(ConsumerRecord<byte[], byte[]> input) {
        long due = System.nanoTime() + CALL_TIME.toNanos();
        while (System.nanoTime() < due) {
            LockSupport.parkNanos(due - System.nanoTime());
        }
        String source = input.topic() + ":" + input.partition() + ":" + input.offset();
        var output = new ProducerRecord<>(input.topic() + ".high", null, input.timestamp(), input.key(), input.value());
        output.headers().add("oms.source", source.getBytes(StandardCharsets.UTF_8));
        return output;
    }
}
