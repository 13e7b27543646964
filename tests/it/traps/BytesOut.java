import com.sun.tools.attach.VirtualMachine;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.rmi.server.RMISocketFactory;
import javax.management.ObjectName;
import javax.management.remote.JMXConnectorFactory;
import javax.management.remote.JMXServiceURL;

/**
 * Prints how many bytes of a topic each broker has sent to consumers, a line for each. The arguments are TOPIC PID...
 * It attaches locally, so brokers need no remote JMX.
 */
final class BytesOut {
    public static void main(String[] arguments) throws Exception {
        RMISocketFactory.setSocketFactory(new LoopbackOnly());
        var metric = new ObjectName("kafka.server:type=BrokerTopicMetrics,name=BytesOutPerSec,topic=" + arguments[0]);
        for (int index = 1; index < arguments.length; index++) {
            VirtualMachine broker = VirtualMachine.attach(arguments[index]);
            try (var connector = JMXConnectorFactory.connect(new JMXServiceURL(broker.startLocalManagementAgent()))) {
                var server = connector.getMBeanServerConnection();
                // A broker registers the metric when the topic is first fetched from it.
                System.out.println(server.isRegistered(metric) ? server.getAttribute(metric, "Count") : 0);
            } finally {
                broker.detach();
            }
        }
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
