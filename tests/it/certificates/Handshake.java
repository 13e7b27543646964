import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;

/** For each line "HOST PORT TRUSTED.pem", says whether Java connects with the checks that Kafka's client asks of it. */
class Handshake {
    public static void main(String[] arguments) throws Exception {
        var lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            var words = line.split(" ");
            try (var socket = (SSLSocket) trusting(words[2]).getSocketFactory().createSocket(words[0], Integer.parseInt(words[1]))) {
                var parameters = socket.getSSLParameters();
                parameters.setEndpointIdentificationAlgorithm("https");
                socket.setSSLParameters(parameters);
                socket.startHandshake();
                System.out.println("connects");
            } catch (IOException refusal) {
                System.out.println(refusal.toString().replace('\n', ' '));
            }
        }
    }

    static SSLContext trusting(String path) throws Exception {
        var store = KeyStore.getInstance("JKS");
        store.load(null, null);
        try (var file = new FileInputStream(path)) {
            for (var certificate : CertificateFactory.getInstance("X.509").generateCertificates(file)) {
                store.setCertificateEntry("trusted-" + store.size(), certificate);
            }
        }
        var managers = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        managers.init(store);
        var context = SSLContext.getInstance("TLS");
        context.init(null, managers.getTrustManagers(), null);
        return context;
    }
}
