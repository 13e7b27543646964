import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.OutputStream;
import java.time.Duration;
import java.time.Instant;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The commands that consume. */
final class Reading {
    private static final Duration POLL = Duration.ofMillis(100);
    private static final Duration STALL = Duration.ofSeconds(60);

    private Reading() {}

    static KafkaConsumer<byte[], byte[]> open(Options options) {
        Map<String, Object> properties = options.client(Map.of(
            "isolation.level", "read_committed",
            "auto.offset.reset", "earliest",
            "enable.auto.commit", "false",
            "allow.auto.create.topics", "false",
            "group.protocol", "classic",
            // A fetch that waits at the end of one topic would hold up the next, and the exit.
            "fetch.max.wait.ms", "50"));
        if (options.has("--group")) {
            properties.put("group.id", options.one("--group"));
        }
        return new KafkaConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    /** Visits the records of a topic, up to where each partition ends now. */
    static void toEnd(
            KafkaConsumer<byte[], byte[]> consumer, String topic, Consumer<ConsumerRecord<byte[], byte[]>> visit) {
        List<TopicPartition> partitions =
            consumer.partitionsFor(topic).stream().map(found -> new TopicPartition(topic, found.partition())).toList();
        if (partitions.isEmpty()) {
            throw new IllegalStateException("there is no topic " + topic);
        }
        consumer.assign(partitions);
        consumer.seekToBeginning(partitions);
        Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
        long leftBefore = Long.MAX_VALUE;
        Instant progressed = Instant.now();
        while (true) {
            long left =
                partitions.stream().mapToLong(each -> Math.max(0, ends.get(each) - consumer.position(each))).sum();
            if (left == 0) {
                return;
            } else if (left < leftBefore) {
                leftBefore = left;
                progressed = Instant.now();
            } else if (Instant.now().isAfter(progressed.plus(STALL))) {
                throw new IllegalStateException(topic + " stalled " + left + " offsets before its end");
            }
            var records = consumer.poll(POLL);
            for (TopicPartition partition : records.partitions()) {
                long end = ends.get(partition);
                records.records(partition).stream().filter(record -> record.offset() < end).forEach(visit);
            }
        }
    }

    static void dump(Options options) throws IOException {
        Messages messages = options.has("--decode") ? new Messages() : null;
        try (var consumer = open(options)) {
            for (String topic : options.all("--topic")) {
                toEnd(consumer, topic, record ->
                    Lines.print(messages == null ? Lines.of(record) : decoded(record, messages)));
            }
        }
    }

    private static ObjectNode decoded(ConsumerRecord<byte[], byte[]> record, Messages messages) {
        try {
            return Lines.of(record).set("message", messages.decode(record.value()));
        } catch (IOException | RuntimeException cause) {
            String place = record.topic() + ":" + record.partition() + ":" + record.offset();
            throw new IllegalStateException(place + " is not a message", cause);
        }
    }

    static void member(Options options) {
        options.one("--group");
        Instant deadline = Instant.now().plusSeconds(options.number("--seconds"));
        Thread input = new Thread(Reading::drainInput);
        input.start();
        try (var consumer = open(options)) {
            consumer.subscribe(List.of(options.one("--topic")), new Announcer(consumer));
            boolean isCommitted = true;
            while (input.isAlive() && Instant.now().isBefore(deadline)) {
                var records = consumer.poll(POLL);
                records.forEach(record -> Lines.print(Lines.of(record)));
                if (!records.isEmpty() || !isCommitted) {
                    isCommitted = commit(consumer);
                }
            }
        }
    }

    private static void drainInput() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException closed) {
            // As good as the end of the input.
        }
    }

    /** Fails during a rebalance, through which a cooperative member goes on reading. */
    private static boolean commit(KafkaConsumer<byte[], byte[]> consumer) {
        try {
            consumer.commitSync();
            return true;
        } catch (RebalanceInProgressException | CommitFailedException rebalancing) {
            return false;
        }
    }

    /** Prints the member's whole assignment after each rebalance. */
    private record Announcer(KafkaConsumer<byte[], byte[]> consumer) implements ConsumerRebalanceListener {
        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> added) {
            announce(consumer.assignment());
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> revoked) {
            commit(consumer);
        }

        @Override
        public void onPartitionsLost(Collection<TopicPartition> lost) {
            announce(List.of());
        }

        private static void announce(Collection<TopicPartition> partitions) {
            ObjectNode line = Lines.object();
            ArrayNode assigned = line.putArray("assigned");
            partitions.stream().mapToInt(TopicPartition::partition).sorted().forEach(assigned::add);
            Lines.print(line);
        }
    }
}
