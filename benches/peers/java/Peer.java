import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * A client in Java on the same work as oms-engine. Each line of standard input names a topic, and is
 * answered by one line of JSON after one round on it with a fresh client.
 */
final class Peer {
    interface Work {
        /** Returns a stopped meter, with the client closed. */
        Meter round(String topic) throws Exception;
    }

    interface Works {
        Work of(Options options) throws Exception;
    }

    static void run(String[] arguments, Works works) {
        try {
            serve(works.of(Options.parse(arguments)));
        } catch (Exception error) {
            fail(error);
        }
    }

    private static void serve(Work work) throws Exception {
        var topics = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String topic; (topic = topics.readLine()) != null; ) {
            System.out.println(work.round(topic).report());
        }
    }

    /** Ends the process, from any thread. */
    static void fail(Throwable error) {
        var message = new StringBuilder("error");
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            message.append(": ").append(cause);
        }
        System.err.println(message);
        Runtime.getRuntime().halt(1);
    }
}
