//! A blocking HTTP client, for schema registries and the providers of tokens and keys. No shard may call it.
//!
//! Requests carry secrets. So no redirect is followed, and an error names only the scheme, host and port.

use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, StreamOwned};
use ureq::http::{Request, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, TcpConnector,
    Transport, TransportAdapter,
};
use ureq::{Agent, Proxy, ProxyProtocol};

use crate::config::Config;
use crate::error::Result;
use crate::tls;

const BODY_BYTES_MAX: u64 = 16 << 20;

/// Any answer, whatever its status.
pub(crate) struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

/// Clones share their idle connections.
#[derive(Clone)]
pub(crate) struct Client {
    agent: Agent,
    proxies: Proxies,
}

/// The proxies that the environment names.
#[derive(Clone, Default)]
struct Proxies {
    for_http: Option<Proxy>,
    for_https: Option<Proxy>,
    /// It is never dialled. ureq matches hosts against `NO_PROXY` only as part of a proxy.
    exceptions: Option<Proxy>,
}

impl Proxies {
    fn named_by(variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| {
            let mut values = [name, &name.to_ascii_lowercase()].map(&variable).into_iter().flatten();
            values.find(|value| !value.is_empty())
        };
        let proxy = |name: &str| {
            let proxy = Proxy::new(&either_case(name).or_else(|| either_case("ALL_PROXY"))?).ok()?;
            matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https).then_some(proxy)
        };
        let hosts = either_case("NO_PROXY").unwrap_or_default();
        let exceptions =
            hosts.split(',').fold(Proxy::builder(ProxyProtocol::Http), |all, host| all.no_proxy(host.trim()));
        Self { for_http: proxy("HTTP_PROXY"), for_https: proxy("HTTPS_PROXY"), exceptions: exceptions.build().ok() }
    }

    fn to(&self, uri: &Uri) -> Option<Proxy> {
        if is_local(host(uri)) || self.exceptions.as_ref().is_some_and(|exceptions| exceptions.is_no_proxy(uri)) {
            return None;
        }
        if uri.scheme_str() == Some("https") { self.for_https.clone() } else { self.for_http.clone() }
    }
}

impl Client {
    /// Over https it follows the `ssl.*` settings of `config`, whatever its `security.protocol` is. Without a trust
    /// store it trusts the system's authorities.
    pub fn new(config: &Config) -> Result<Self> {
        // The system's authorities wait for the first https request, since a host without any can still use http.
        if config.names_stores() {
            config.tls_for_any_protocol()?;
        }
        let settings = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("oms-engine/", env!("CARGO_PKG_VERSION")))
            .build();
        let connector =
            ConnectProxyConnector::default().chain(TcpConnector::default()).chain(TlsConnector(config.clone()));
        Ok(Self {
            agent: Agent::with_parts(settings, connector, DefaultResolver::default()),
            proxies: Proxies::named_by(|name| std::env::var(name).ok()),
        })
    }

    /// Ignores `HTTPS_PROXY` and its like. Loopback and link-local addresses never go by proxy in any case.
    pub fn without_proxy(self) -> Self {
        Self { proxies: Proxies::default(), ..self }
    }

    /// One request and its whole answer, within `timeout`. The error is a sentence without its full stop.
    pub fn send(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &[u8],
        timeout: Duration,
    ) -> Result<Response, String> {
        let uri = (url.parse::<Uri>().ok())
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && !host(uri).is_empty())
            .ok_or("the URL is not of the form http://HOST:PORT/PATH or https://HOST:PORT/PATH")?;
        let origin = origin(&uri);
        let proxy = self.proxies.to(&uri);
        let server = match &proxy {
            Some(proxy) => format!("{origin} (by the proxy {}:{})", proxy.host(), proxy.port()),
            None => origin,
        };
        let mut request = Request::builder().method(method).uri(uri);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let outcome = if body.is_empty() && !matches!(method, "POST" | "PUT") {
            self.exchange(request.body(()), proxy, timeout)
        } else {
            self.exchange(request.body(body), proxy, timeout)
        };
        outcome.map_err(|error| describe(&error, &server, timeout))
    }

    fn exchange(
        &self,
        request: ureq::http::Result<Request<impl ureq::AsSendBody>>,
        proxy: Option<Proxy>,
        timeout: Duration,
    ) -> Result<Response, ureq::Error> {
        let request = self.agent.configure_request(request?).proxy(proxy).timeout_global(Some(timeout)).build();
        let mut response = self.agent.run(request)?;
        let body = response.body_mut().with_config().limit(BODY_BYTES_MAX).read_to_vec()?;
        Ok(Response { status: response.status().as_u16(), body })
    }
}

/// Without the brackets of an IPv6 address.
fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn origin(uri: &Uri) -> String {
    let port = uri.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default())
}

/// A proxy would reach its own host at such an address, and would see the keys that come back.
fn is_local(host: &str) -> bool {
    match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unicast_link_local(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

/// ureq's own words are not used where they may quote the request.
fn describe(error: &ureq::Error, server: &str, timeout: Duration) -> String {
    use ureq::Error::*;
    match error {
        Timeout(_) => format!("{server} did not answer within {}", humantime::format_duration(timeout)),
        HostNotFound => format!("the name of {server} has no address"),
        BodyExceedsLimit(_) => format!("{server} sent an answer of more than {} MiB", BODY_BYTES_MAX >> 20),
        Http(_) | BadUri(_) => format!("a request to {server} has a character that HTTP does not allow in a header"),
        Protocol(_) | LargeResponseHeader(..) => {
            format!("{server} did not answer in HTTP. Check the port, and whether the URL should begin with https")
        }
        ConnectProxyFailed(_) => {
            format!("the proxy refused the way to {server}. Check HTTPS_PROXY or HTTP_PROXY, and NO_PROXY")
        }
        Io(error) => describe_io(error, server),
        Other(error) => format!("cannot use TLS with {server}: {error}"),
        _ => format!("the request to {server} failed"),
    }
}

fn describe_io(error: &io::Error, server: &str) -> String {
    let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) else {
        return match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("{server} closed the connection before its answer was complete"),
            _ => format!("cannot reach {server}: {error}"),
        };
    };
    match tls::explain(error) {
        Ok(refusal) => format!("{server} {}. {}", refusal.flaw, refusal.remedy),
        Err(_) if matches!(error, rustls::Error::InvalidMessage(_)) => {
            format!("{server} did not answer in TLS. Check the port, and whether the URL should begin with http")
        }
        Err(flaw) => format!("TLS with {server} failed: {flaw}"),
    }
}

/// ureq's own connector builds a rustls configuration of its own, which would lack our verifier and our keys.
#[derive(Debug)]
struct TlsConnector(Config);

impl<Socket: Transport> Connector<Socket> for TlsConnector {
    type Out = Either<Socket, TlsTransport>;

    fn connect(&self, details: &ConnectionDetails, socket: Option<Socket>) -> Result<Option<Self::Out>, ureq::Error> {
        let Some(socket) = socket else { return Ok(None) };
        // A socket that is encrypted already is so only as far as a proxy.
        if !details.needs_tls() {
            return Ok(Some(Either::A(socket)));
        }
        let settings = self.0.tls_for_any_protocol().map_err(|error| ureq::Error::Other(error.into()))?;
        let name = ServerName::try_from(host(details.uri).to_owned());
        let name = name.map_err(|_| ureq::Error::Other("its host is neither a DNS name nor an IP address".into()))?;
        let session = ClientConnection::new(settings.for_new_connection(), name).map_err(io::Error::other)?;
        let mut stream = StreamOwned::new(session, TransportAdapter::new(socket.boxed(), details.current_time.clone()));
        stream.sock.set_timeout(details.timeout);
        stream.conn.complete_io(&mut stream.sock)?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Either::B(TlsTransport { stream, buffers })))
    }
}

struct TlsTransport {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    /// Plaintext.
    buffers: LazyBuffers,
}

impl std::fmt::Debug for TlsTransport {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("TlsTransport")
    }
}

impl Transport for TlsTransport {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, bytes: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..bytes])?;
        // Only a flush reports that the socket did not take the ciphertext.
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let bytes = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(bytes);
        Ok(bytes > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufRead;
    use std::net::TcpListener;
    use std::process::{Child, Command, Stdio};
    use std::thread;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    struct Exchange {
        /// As the server saw it.
        request: String,
        outcome: Result<Response, String>,
    }

    /// Posts `hello` with a secret in each place, to a server that gives `answer`.
    fn post(answer: &[u8]) -> Exchange {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://me:secret@{}/path?secret", listener.local_addr().unwrap());
        thread::scope(|scope| {
            let server = scope.spawn(|| {
                let mut socket = listener.accept().unwrap().0;
                let mut request = Vec::new();
                while !request.ends_with(b"hello") {
                    let mut byte = [0];
                    socket.read_exact(&mut byte).unwrap();
                    request.extend(byte);
                }
                // The client hangs up on an answer that is too long.
                let _ = socket.write_all(answer);
                String::from_utf8(request).unwrap()
            });
            let client = Client::new(&Config::default()).unwrap();
            let outcome = client.send("POST", &url, &[("x-key", "secret")], b"hello", PATIENCE);
            Exchange { request: server.join().unwrap(), outcome }
        })
    }

    #[test]
    fn every_status_is_an_answer_and_no_redirect_is_followed() {
        for status in [200, 302, 307, 404, 503] {
            let exchange =
                post(format!("HTTP/1.1 {status} X\r\nlocation: /other\r\ncontent-length: 2\r\n\r\nhi").as_bytes());
            assert!(exchange.request.starts_with("POST /path?secret ") && exchange.request.contains("x-key: secret"));
            let response = exchange.outcome.unwrap();
            assert_eq!((response.status, &response.body[..]), (status, &b"hi"[..]));
        }
    }

    #[test]
    fn a_bad_answer_is_described_without_secrets() {
        let endless = [&b"HTTP/1.1 200 OK\r\n\r\n"[..], &vec![b'x'; BODY_BYTES_MAX as usize + 1]].concat();
        let answers: [(&[u8], &str); 3] = [
            (&endless, "more than 16 MiB"),
            (b"\x15\x03\x03\x00\x02\x02\x50\r\n\r\n", "did not answer in HTTP"),
            (b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhi", "closed the connection"),
        ];
        for (answer, complaint) in answers {
            let error = post(answer).outcome.err().unwrap();
            assert!(error.contains(complaint) && !error.contains("secret"), "{error}");
        }
    }

    /// Ends the process when it is dropped.
    struct Server(Child);

    impl Drop for Server {
        fn drop(&mut self) {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }

    #[test]
    fn https_follows_the_ssl_settings() {
        let folder = tempfile::tempdir().unwrap();
        let openssl = |arguments: &str| {
            let mut command = Command::new("openssl");
            command.current_dir(&folder).args(arguments.split(' ')).stdout(Stdio::piped()).stderr(Stdio::null());
            command
        };
        let request = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout own.pem -out own.pem";
        assert!(openssl(request).status().unwrap().success());
        let serve = "s_server -accept 127.0.0.1:0 -www -cert own.pem -CAfile own.pem -Verify 1 -verify_return_error";
        let mut server = Server(openssl(serve).spawn().unwrap());
        let mut lines = io::BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| line.strip_prefix("ACCEPT 127.0.0.1:").map(String::from)).unwrap();
        let get = |config: &Config, host: &str| {
            let url = format!("https://{host}:{port}/");
            Client::new(config).unwrap().send("GET", &url, &[], &[], PATIENCE).map(|response| response.status)
        };

        let own = folder.path().join("own.pem");
        let trusting = Config::default().set("ssl.truststore.location", own.to_str().unwrap()).unwrap();
        let known = trusting.clone().set("ssl.keystore.location", own.to_str().unwrap()).unwrap();
        assert_eq!(get(&known, "localhost"), Ok(200));
        assert!(get(&known, "127.0.0.1").unwrap_err().contains("for another host name"));
        assert!(get(&trusting, "localhost").is_err());
        assert!(get(&Config::default(), "localhost").is_err());
    }

    #[test]
    fn a_silent_server_is_given_up() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let outcome = Client::new(&Config::default()).unwrap().send("GET", &url, &[], &[], Duration::from_millis(50));
        assert_eq!(outcome.err().unwrap(), format!("{url} did not answer within 50ms"));
    }

    #[test]
    fn the_scheme_chooses_the_proxy() {
        let cases = [
            ("HTTPS_PROXY=secure:1", "https://a.test", Some("secure")),
            ("HTTPS_PROXY=secure:1", "http://a.test", None),
            ("http_proxy=plain:1", "https://a.test", None),
            ("HTTPS_PROXY=secure:1;HTTP_PROXY=;http_proxy=plain:1", "http://a.test", Some("plain")),
            ("ALL_PROXY=any:1;https_proxy=secure:1", "https://a.test", Some("secure")),
            ("ALL_PROXY=any:1;https_proxy=secure:1", "http://a.test", Some("any")),
            ("ALL_PROXY=any:1;no_proxy=b.test, .a.test", "https://in.a.test", None),
            ("ALL_PROXY=any:1;NO_PROXY=b.test", "https://a.test", Some("any")),
            ("ALL_PROXY=any:1", "http://localhost", None),
        ];
        for (variables, url, expected) in cases {
            let variable = |name: &str| {
                variables.split(';').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(String::from)
            };
            let proxy = Proxies::named_by(variable).to(&url.parse().unwrap());
            assert_eq!(proxy.as_ref().map(Proxy::host), expected, "{variables} {url}");
        }
    }

    #[test]
    fn only_this_host_and_its_link_are_local() {
        assert!(["localhost", "127.0.0.2", "::1", "169.254.1.1", "fe80::1"].into_iter().all(is_local));
        assert!(!["example.com", "10.0.0.1", "2001:db8::1"].into_iter().any(is_local));
    }
}
