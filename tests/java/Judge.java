import com.fasterxml.jackson.databind.JsonNode;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/**
 * Drives the Java client and Java Avro for tests. It reports what it saw as JSON lines, and leaves the
 * asserting to its caller.
 */
final class Judge {
    private static final String USAGE = """
        usage: tests/kafka judge COMMAND -b BOOTSTRAP [-X KEY=VALUE]...

          generate --topic T --count N --seed S [--keys K] [--content-max N]
                write version 1 messages, and print each record as it is acknowledged
          write
                write the records on standard input, and print each as it is acknowledged. A line
                {"transaction":"begin|commit|abort|leave-open","id":"X"} drives the producer X, which
                a record names in "transaction_id". The step "send-offset" takes "group", "topic", "partition"
                and "offset" too
          dump --topic T... [--decode]
                print every committed record
          check --from T
                compare T with T.high, T.normal, T.low and T.errors, and print the counts
          member --topic T --group G --seconds N
                consume in a classic group, until the time is up or standard input closes
          encode --schema FILE
                print the Avro datum of each line of Avro's JSON on standard input
          decode
                print the value of each line {"schema","datum"} on standard input
          pairs --count N --seed S
                print seeded pairs of a writer's and a reader's schema, with values and what each reads as
          admin create --topic T... --partitions N [--config KEY=VALUE]...
          admin where [--group G] [--transactional-id X] [--topic T]
                print the node ids of coordinators and partition leaders
          serve
                run a command for each line {"arguments":"...","input":"..."} on standard input, and
                print null after each. This saves a start of the JVM for every command

        A record is {"topic","partition","offset","timestamp","key","value","headers":[[name,value]]},
        with bytes in hex or null.
        """;

    private Judge() {}

    public static void main(String[] arguments) {
        // Exiting outright leaves open transactions open, and no client thread can keep a failed run alive.
        try {
            run(new Options(Arrays.asList(arguments)));
            System.exit(0);
        } catch (Options.UsageException wrong) {
            System.err.print("judge: " + wrong.getMessage() + "\n\n" + USAGE);
            System.exit(2);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void run(Options options) throws Exception {
        switch (options.command()) {
            case "generate" ->
                Writing.generate(options.only("--topic", "--count", "--seed", "--keys", "--content-max"));
            case "write" -> Writing.write(options.only());
            case "dump" -> Reading.dump(options.only("--topic", "--decode"));
            case "check" -> Check.run(options.only("--from"));
            case "member" -> Reading.member(options.only("--topic", "--group", "--seconds"));
            case "encode" -> Datums.encode(options.only("--schema"));
            case "decode" -> Datums.decode();
            case "pairs" -> Datums.pairs(options.only("--count", "--seed"));
            case "admin create" -> Cluster.create(options.only("--topic", "--partitions", "--config"));
            case "admin where" -> Cluster.where(options.only("--group", "--transactional-id", "--topic"));
            case "serve" -> serve();
            default -> throw new Options.UsageException("'" + options.command() + "' is not a command");
        }
    }

    private static void serve() throws Exception {
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String text; (text = requests.readLine()) != null; ) {
            JsonNode request = Lines.parse(text);
            System.setIn(new ByteArrayInputStream(request.path("input").asText().getBytes(StandardCharsets.UTF_8)));
            run(new Options(Arrays.asList(request.required("arguments").asText().trim().split(" +"))));
            Lines.print(Lines.object().nullNode());
        }
    }
}
