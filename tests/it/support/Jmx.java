import com.sun.tools.attach.VirtualMachine;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.rmi.server.RMISocketFactory;
import javax.management.MBeanServerConnection;
import javax.management.ObjectName;
import javax.management.remote.JMXConnectorFactory;
import javax.management.remote.JMXServiceURL;

/**
 * Prints brokers' own metrics. The arguments are "fetchers" or "bytes-out=TOPIC", and then NODE=PID for each broker.
 * It attaches locally, so brokers need no remote JMX.
 */
final class Jmx {
    public static void main(String[] arguments) throws Exception {
        RMISocketFactory.setSocketFactory(new LoopbackOnly());
        for (int index = 1; index < arguments.length; index++) {
            String[] nodeAndPid = arguments[index].split("=");
            VirtualMachine broker = VirtualMachine.attach(nodeAndPid[1]);
            try (var connector = JMXConnectorFactory.connect(new JMXServiceURL(broker.startLocalManagementAgent()))) {
                if (arguments[0].equals("fetchers")) {
                    printFetchers(connector.getMBeanServerConnection(), nodeAndPid[0]);
                } else {
                    printBytesOut(connector.getMBeanServerConnection(), arguments[0].split("=")[1]);
                }
            } finally {
                broker.detach();
            }
        }
    }

    /** Which thread copies which partition, as lines of NODE THREAD TOPIC-PARTITION. */
    private static void printFetchers(MBeanServerConnection server, String node) throws Exception {
        var pattern = new ObjectName("kafka.server:type=FetcherLagMetrics,name=ConsumerLag,*");
        for (ObjectName metric : server.queryNames(pattern, null)) {
            System.out.printf("%s %s %s-%s%n", node, metric.getKeyProperty("clientId"),
                metric.getKeyProperty("topic"), metric.getKeyProperty("partition"));
        }
    }

    /** How many bytes of the topic the broker has sent to consumers. */
    private static void printBytesOut(MBeanServerConnection server, String topic) throws Exception {
        var metric = new ObjectName("kafka.server:type=BrokerTopicMetrics,name=BytesOutPerSec,topic=" + topic);
        // A broker registers the metric when the topic is first fetched from it.
        System.out.println(server.isRegistered(metric) ? server.getAttribute(metric, "Count") : 0);
    }

    /** The local agent advertises the host's own name, which may resolve to any address, or to none. */
    private static final class LoopbackOnly extends RMISocketFactory {
        @Override
        public Socket createSocket(String host, int port) throws IOException {
            return new Socket(InetAddress.getLoopbackAddress(), port);
        }

        @Override
        public ServerSocket createServerSocket(int port) throws IOException {
            return new ServerSocket(port, 0, InetAddress.getLoopbackAddress());
        }
    }
}
