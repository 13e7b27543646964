import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.MemoryRecords;

/**
 * Prints legacy.jsonl: one log in record formats 0, 1 and 2, as Kafka's own classes write it and read it back.
 *
 * <p>java -cp 'target/kafka/4.3.1/libs/*' protocol/tests/wire/Legacy.java
 */
public final class Legacy {
    private static final long TIME = 1_500_000_000_000L;
    private static long nextOffset;

    public static void main(String[] arguments) {
        for (String codec : List.of("none", "gzip", "snappy", "lz4")) {
            print(0, codec, TimestampType.CREATE_TIME);
            print(1, codec, TimestampType.CREATE_TIME);
            print(1, codec, TimestampType.LOG_APPEND_TIME);
        }
        print(2, "lz4", TimestampType.CREATE_TIME);
    }

    /** The offsets have a gap, as compaction leaves it, and the timestamps are out of order. */
    private static void print(int format, String codec, TimestampType type) {
        var builder = MemoryRecords.builder(
            ByteBuffer.allocate(1024), (byte) format, Compression.of(codec).build(), type, nextOffset, TIME + 99);
        builder.appendWithOffset(nextOffset, TIME + 5, utf8("key"), utf8(codec.repeat(8)));
        builder.appendWithOffset(nextOffset + 1, TIME, null, utf8(""));
        builder.appendWithOffset(nextOffset + 4, TIME + 7, utf8(""), null);
        nextOffset += 5;
        MemoryRecords log = builder.build();

        var records = new ArrayList<String>();
        for (var record : log.records()) {
            record.ensureValid();
            records.add("{\"offset\":%d,\"timestamp\":%d,\"key\":%s,\"value\":%s}"
                .formatted(record.offset(), record.timestamp(), hex(record.key()), hex(record.value())));
        }
        System.out.printf("{\"format\":%d,\"codec\":\"%s\",\"log\":%s,\"records\":[%s]}%n",
            format, codec, hex(log.buffer()), String.join(",", records));
    }

    private static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    private static String hex(ByteBuffer buffer) {
        if (buffer == null) {
            return "null";
        }
        byte[] bytes = new byte[buffer.remaining()];
        buffer.duplicate().get(bytes);
        return '"' + HexFormat.of().formatHex(bytes) + '"';
    }
}
