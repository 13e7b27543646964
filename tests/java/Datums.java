import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.LogicalTypes;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericFixed;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.Encoder;
import org.apache.avro.io.EncoderFactory;
import org.apache.avro.util.Utf8;

/** Datums of any schema, through Java Avro. */
final class Datums {
    private static final JsonNodeFactory NODES = JsonNodeFactory.instance;
    private static final HexFormat HEX = HexFormat.of();
    private static final int VALUES_PER_PAIR = 3;
    /** Recursive types take their first branch, and have no items, from this depth on. */
    private static final int DEPTH = 7;

    private Datums() {}

    static void encode(Options options) throws IOException {
        Schema schema = new Schema.Parser().parse(new File(options.one("--schema")));
        for (String line : input()) {
            Object body = new GenericDatumReader<>(schema).read(null, DecoderFactory.get().jsonDecoder(schema, line));
            Lines.print(Lines.object().put("datum", HEX.formatHex(binary(schema, body))));
        }
    }

    static void decode() throws IOException {
        for (String line : input()) {
            JsonNode request = Lines.parse(line);
            Schema schema = new Schema.Parser().parse(request.get("schema").asText());
            Lines.print(Lines.object().set("value", read(schema, schema, HEX.parseHex(request.get("datum").asText()))));
        }
    }

    static void pairs(Options options) throws IOException {
        long count = Long.parseLong(options.one("--count"));
        for (long seed = Long.parseLong(options.one("--seed")); count > 0; seed++) {
            var random = new Random(seed * 0x9e3779b97f4a7c15L);
            var schemas = new RandomSchemas(random);
            JsonNode written = schemas.writer();
            JsonNode later = schemas.change(written);
            Schema writer = new Schema.Parser().parse(written.toString());
            Schema reader;
            try {
                reader = new Schema.Parser().parse(later.toString());
            } catch (AvroRuntimeException | NullPointerException invalid) {
                continue;
            }
            ObjectNode pair = Lines.object().put("seed", seed).put("writer", writer.toString()).put("reader", reader.toString());
            ArrayNode values = pair.putArray("values");
            while (values.size() < VALUES_PER_PAIR) {
                describe(values.addObject(), writer, reader, value(writer, random, 0));
            }
            Lines.print(pair);
            count--;
        }
    }

    private static List<String> input() throws IOException {
        return new String(System.in.readAllBytes(), StandardCharsets.UTF_8).lines().toList();
    }

    private static void describe(ObjectNode line, Schema writer, Schema reader, Object value) throws IOException {
        byte[] datum = binary(writer, value);
        var tagged = new ByteArrayOutputStream();
        write(writer, value, EncoderFactory.get().jsonEncoder(writer, tagged));
        line.put("datum", HEX.formatHex(datum)).put("tagged", tagged.toString(StandardCharsets.UTF_8));
        line.set("written", read(writer, writer, datum));
        try {
            line.set("resolved", read(writer, reader, datum));
        } catch (AvroRuntimeException mismatch) {
            line.putNull("resolved");
        }
    }

    private static byte[] binary(Schema schema, Object value) throws IOException {
        var datum = new ByteArrayOutputStream();
        write(schema, value, EncoderFactory.get().directBinaryEncoder(datum, null));
        return datum.toByteArray();
    }

    private static void write(Schema schema, Object value, Encoder encoder) throws IOException {
        new GenericDatumWriter<>(schema).write(value, encoder);
        encoder.flush();
    }

    private static JsonNode read(Schema writer, Schema reader, byte[] datum) throws IOException {
        var decoder = DecoderFactory.get().binaryDecoder(datum, null);
        Object value = new GenericDatumReader<>(writer, reader).read(null, decoder);
        if (!decoder.isEnd()) {
            throw new IOException("bytes follow the datum");
        }
        return plain(reader, value);
    }

    private static Object value(Schema schema, Random random, int depth) {
        int items = depth < DEPTH ? random.nextInt(3) : 0;
        return switch (schema.getType()) {
            case NULL -> null;
            case BOOLEAN -> random.nextBoolean();
            case INT -> random.nextInt() >> random.nextInt(32);
            case LONG -> random.nextLong() >> random.nextInt(64);
            case FLOAT -> (float) random.nextGaussian();
            case DOUBLE -> random.nextGaussian() * 1e9;
            case STRING -> List.of("", "a\"\\\n", "é😀", "12.5", "A").get(random.nextInt(5));
            case BYTES -> ByteBuffer.wrap(bytes(schema, random, random.nextInt(4)));
            case FIXED -> new GenericData.Fixed(schema, bytes(schema, random, schema.getFixedSize()));
            case ENUM -> new GenericData.EnumSymbol(schema, schema.getEnumSymbols().get(random.nextInt(3)));
            case UNION -> value(schema.getTypes().get(depth < DEPTH ? random.nextInt(schema.getTypes().size()) : 0), random, depth);
            case ARRAY -> {
                List<Object> array = new ArrayList<>();
                while (array.size() < items) {
                    array.add(value(schema.getElementType(), random, depth + 1));
                }
                yield array;
            }
            case MAP -> {
                Map<String, Object> map = new LinkedHashMap<>();
                while (map.size() < items) {
                    map.put("f" + map.size(), value(schema.getValueType(), random, depth + 1));
                }
                yield map;
            }
            case RECORD -> {
                var record = new GenericData.Record(schema);
                schema.getFields().forEach(field -> record.put(field.pos(), value(field.schema(), random, depth + 1)));
                yield record;
            }
        };
    }

    /** A decimal, or letters, or bytes that begin with 0xff and so are no text. */
    private static byte[] bytes(Schema schema, Random random, int length) {
        if (schema.getLogicalType() instanceof LogicalTypes.Decimal) {
            var number = new BigInteger(random.nextInt(145), random);
            byte[] digits = (random.nextBoolean() ? number : number.negate()).toByteArray();
            byte[] padded = new byte[Math.max(length, digits.length)];
            Arrays.fill(padded, (byte) (digits[0] < 0 ? -1 : 0));
            System.arraycopy(digits, 0, padded, padded.length - digits.length, digits.length);
            return padded;
        }
        byte[] bytes = new byte[length];
        Arrays.fill(bytes, (byte) (random.nextBoolean() ? 'x' : 0xff));
        return bytes;
    }

    /** As the engine prints it, but for a float, which is {"float": its value as a double}. */
    private static JsonNode plain(Schema schema, Object value) {
        return switch (schema.getType()) {
            case NULL -> NODES.nullNode();
            case BOOLEAN -> NODES.booleanNode((Boolean) value);
            case INT, LONG -> NODES.numberNode(((Number) value).longValue());
            case FLOAT -> NODES.objectNode().put("float", ((Float) value).doubleValue());
            case DOUBLE -> NODES.numberNode((Double) value);
            case ENUM -> NODES.textNode(value.toString());
            case STRING -> {
                Utf8 text = value instanceof Utf8 read ? read : new Utf8(value.toString());
                yield plainBytes(schema, Arrays.copyOf(text.getBytes(), text.getByteLength()));
            }
            case BYTES -> {
                ByteBuffer buffer = ((ByteBuffer) value).duplicate();
                byte[] bytes = new byte[buffer.remaining()];
                buffer.get(bytes);
                yield plainBytes(schema, bytes);
            }
            case FIXED -> plainBytes(schema, ((GenericFixed) value).bytes());
            case UNION -> plain(schema.getTypes().get(GenericData.get().resolveUnion(schema, value)), value);
            case ARRAY -> {
                ArrayNode array = NODES.arrayNode();
                ((Iterable<?>) value).forEach(item -> array.add(plain(schema.getElementType(), item)));
                yield array;
            }
            case MAP -> {
                ObjectNode map = NODES.objectNode();
                ((Map<?, ?>) value).forEach((key, item) -> map.set(key.toString(), plain(schema.getValueType(), item)));
                yield map;
            }
            case RECORD -> {
                ObjectNode record = NODES.objectNode();
                for (Schema.Field field : schema.getFields()) {
                    record.set(field.name(), plain(field.schema(), ((GenericRecord) value).get(field.pos())));
                }
                yield record;
            }
        };
    }

    private static JsonNode plainBytes(Schema schema, byte[] bytes) {
        if (schema.getLogicalType() instanceof LogicalTypes.Decimal decimal && bytes.length > 0) {
            return NODES.textNode(new BigDecimal(new BigInteger(bytes), decimal.getScale()).toPlainString());
        }
        if (bytes.length > 0 && bytes[0] == (byte) 0xff) {
            return NODES.objectNode().put("hex", HEX.formatHex(bytes));
        }
        return NODES.textNode(new String(bytes, StandardCharsets.UTF_8));
    }
}
