/** The Java client and Kafka Streams. */
final class Main {
    public static void main(String[] arguments) {
        Peer.run(arguments, options -> switch (options.command()) {
            case "produce" -> new Produce(options);
            case "consume" -> new Consume(options);
            case "route", "total" -> new Route(options);
            default -> throw new IllegalArgumentException(Options.USAGE);
        });
    }
}
