import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.List;

/** The command line. A throughput of 0 is unlimited. Without keys or TLS, their paths are null. */
record Options(
        String command,
        String bootstrap,
        long records,
        Path payloads,
        long throughput,
        String compression,
        boolean decode,
        int partitions,
        Path keys,
        Path ca,
        int batchBytes,
        int partitionFetchBytes,
        String orders) {
    static final String USAGE = """
            usage:
              java produce -b ADDR --num-records N --payloads FILE [--throughput R] [--compression lz4|none]
                           [--partitions N] [--keys FILE] [--ca FILE] [--batch-bytes N]
              java consume -b ADDR --num-records N [--decode] [--partitions N] [--partition-fetch-bytes N]
              java route -b ADDR --num-records N [--orders json|AVRO_SCHEMA_FILE]
              java total -b ADDR --num-records N
              parallel call -b ADDR --num-records N""";

    static Options parse(String[] arguments) {
        var rest = new ArrayDeque<>(List.of(arguments));
        String command = next(rest);
        String bootstrap = null;
        long records = 0;
        Path payloads = null;
        long throughput = 0;
        String compression = "lz4";
        boolean decode = false;
        int partitions = 16;
        Path keys = null;
        Path ca = null;
        int batchBytes = 64 << 10;
        int partitionFetchBytes = 1 << 20;
        String orders = null;
        while (!rest.isEmpty()) {
            switch (next(rest)) {
                case "-b" -> bootstrap = next(rest);
                case "--num-records" -> records = Long.parseLong(next(rest));
                case "--payloads" -> payloads = Path.of(next(rest));
                case "--throughput" -> throughput = Long.parseLong(next(rest));
                case "--compression" -> compression = next(rest);
                case "--decode" -> decode = true;
                case "--partitions" -> partitions = Integer.parseInt(next(rest));
                case "--keys" -> keys = Path.of(next(rest));
                case "--ca" -> ca = Path.of(next(rest));
                case "--batch-bytes" -> batchBytes = Integer.parseInt(next(rest));
                case "--partition-fetch-bytes" -> partitionFetchBytes = Integer.parseInt(next(rest));
                case "--orders" -> orders = next(rest);
                default -> throw new IllegalArgumentException(USAGE);
            }
        }
        if (bootstrap == null || records <= 0 || throughput < 0 || command.equals("produce") && payloads == null) {
            throw new IllegalArgumentException(USAGE);
        }
        return new Options(
                command, bootstrap, records, payloads, throughput, compression, decode, partitions, keys, ca,
                batchBytes, partitionFetchBytes, orders);
    }

    private static String next(ArrayDeque<String> rest) {
        if (rest.isEmpty()) {
            throw new IllegalArgumentException(USAGE);
        }
        return rest.remove();
    }
}
