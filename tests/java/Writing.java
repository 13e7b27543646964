import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Headers;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The commands that produce. */
final class Writing {
    private final Options options;
    /** By transactional id. The producer without transactions is under null. */
    private final Map<String, Producer<byte[], byte[]>> producers = new HashMap<>();
    private final AtomicReference<Exception> firstFailure = new AtomicReference<>();
    private Producer<byte[], byte[]> lastUsed;

    private Writing(Options options) {
        this.options = options;
    }

    static void generate(Options options) throws IOException {
        String topic = options.one("--topic");
        long keys = options.number("--keys", 1000);
        int contentMax = Math.toIntExact(options.number("--content-max", 5099));
        var random = new Random(options.number("--seed"));
        var messages = new Messages();
        var writing = new Writing(options);
        for (long left = options.number("--count"); left > 0; left--) {
            byte[] key = keys == 0 || random.nextInt(10) == 0 ? null : utf8("key-" + random.nextLong(keys));
            byte[] value = messages.generate(random, contentMax);
            var record = new ProducerRecord<>(topic, null, System.currentTimeMillis(), key, value);
            addHeaders(record.headers(), random);
            writing.send(null, record);
        }
        writing.finish();
    }

    /** Draws from so few names that they often repeat. */
    private static void addHeaders(Headers headers, Random random) {
        for (int left = random.nextInt(4); left > 0; left--) {
            byte[] value = new byte[random.nextInt(9)];
            random.nextBytes(value);
            headers.add(random.nextBoolean() ? "trace" : "région", random.nextInt(4) == 0 ? null : value);
        }
    }

    static void write(Options options) throws IOException {
        var writing = new Writing(options);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String text; (text = input.readLine()) != null; ) {
            JsonNode line = Lines.parse(text);
            if ("send-offset".equals(line.path("transaction").textValue())) {
                writing.sendOffset(line);
            } else if (line.has("transaction")) {
                writing.steer(line.required("id").asText(), line.get("transaction").asText());
            } else if (!text.isBlank()) {
                writing.send(line.path("transaction_id").textValue(), Lines.toRecord(line));
            }
        }
        writing.finish();
    }

    private void steer(String transactionalId, String step) {
        Producer<byte[], byte[]> producer = use(transactionalId);
        // An abort would otherwise drop unsent records, which are meant to be in the log.
        producer.flush();
        switch (step) {
            case "begin" -> producer.beginTransaction();
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            // Closing a producer aborts its transaction, so this one is forgotten instead.
            case "leave-open" -> producers.remove(transactionalId);
            default -> throw new Options.UsageException("a transaction cannot '" + step + "'");
        }
    }

    @SuppressWarnings("removal") // Only a member of the group can get its metadata in another way.
    private void sendOffset(JsonNode line) {
        var partition = new TopicPartition(line.required("topic").asText(), line.required("partition").asInt());
        var offsets = Map.of(partition, new OffsetAndMetadata(line.required("offset").asLong()));
        use(line.required("id").asText())
                .sendOffsetsToTransaction(offsets, new ConsumerGroupMetadata(line.required("group").asText()));
    }

    private void send(String transactionalId, ProducerRecord<byte[], byte[]> record) {
        throwIfFailed();
        use(transactionalId).send(record, (written, failure) -> {
            try {
                if (failure != null) {
                    throw failure;
                }
                Lines.print(Lines.of(record, written));
            } catch (Exception cause) {
                firstFailure.compareAndSet(null, cause);
            }
        });
    }

    /** Flushes on a change of producer, so that each partition has its records in the order of the input. */
    private Producer<byte[], byte[]> use(String transactionalId) {
        Producer<byte[], byte[]> producer = producers.computeIfAbsent(transactionalId, this::open);
        if (producer != Objects.requireNonNullElse(lastUsed, producer)) {
            lastUsed.flush();
        }
        lastUsed = producer;
        return producer;
    }

    private Producer<byte[], byte[]> open(String transactionalId) {
        Map<String, Object> properties = options.client(Map.of("batch.size", "65536"));
        if (transactionalId != null) {
            properties.put("transactional.id", transactionalId);
        }
        var producer = new KafkaProducer<>(properties, new ByteArraySerializer(), new ByteArraySerializer());
        if (transactionalId != null) {
            producer.initTransactions();
        }
        return producer;
    }

    private void finish() {
        producers.values().forEach(producer -> {
            producer.flush();
            producer.close();
        });
        throwIfFailed();
    }

    private void throwIfFailed() {
        if (firstFailure.get() != null) {
            throw new IllegalStateException("a record was not written, or not printed", firstFailure.get());
        }
    }

    private static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
