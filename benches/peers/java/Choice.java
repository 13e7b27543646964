import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;

/** Which output a value goes to. The value itself is passed on as bytes, and never encoded again. */
interface Choice {
    String route(byte[] value) throws IOException;

    /** By priority if `orders` is null, or else by the state of an order in JSON or in this Avro schema. */
    static Choice of(String orders) throws IOException {
        if (orders == null) {
            return value -> byPriority(MessageReader.priority(value == null ? null : ByteBuffer.wrap(value)));
        }
        if (orders.equals("json")) {
            var reader = new ObjectMapper().reader();
            return value -> byState(reader.readTree(value).path("state").asText());
        }
        var reader = new GenericDatumReader<GenericRecord>(new Schema.Parser().parse(new File(orders)));
        return new Choice() {
            private BinaryDecoder decoder;
            private GenericRecord order;

            @Override
            public String route(byte[] value) throws IOException {
                decoder = DecoderFactory.get().binaryDecoder(value, decoder);
                order = reader.read(order, decoder);
                return byState(order.get("state").toString());
            }
        };
    }

    private static String byState(String state) {
        return switch (state) {
            case "paid" -> "high";
            case "placed" -> "normal";
            default -> "low";
        };
    }

    private static String byPriority(int priority) {
        return switch (priority) {
            case 8, 9, 10 -> "high";
            case 4, 5, 6, 7 -> "normal";
            case 1, 2, 3 -> "low";
            default -> "errors";
        };
    }
}
