//! Loopback stand-ins: a web server for providers, and a listener that takes tokens in front of the embedded broker.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;
use oms_engine::EmbeddedBroker;
use oms_protocol::frame::{self, RequestHeader};

use crate::support::proxy::{Hook, Proxy, Request, Verdict};
use crate::support::{PATIENCE, embedded};

#[derive(Debug, Clone)]
pub struct WebRequest {
    /// The method and the target, as in `GET /path?query`.
    pub line: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl WebRequest {
    fn read(socket: &TcpStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut reader = BufReader::new(socket);
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?.replace(" HTTP/1.1", "");
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers = BTreeMap::from_iter(lines.filter_map(header));
        let mut body = String::new();
        reader.take(headers.get("content-length").map_or(0, |len| len.parse().unwrap())).read_to_string(&mut body)?;
        Ok(Self { line, headers, body })
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// Serves until it is dropped.
pub struct WebServer {
    pub url: String,
    address: SocketAddr,
    requests: Arc<Mutex<Vec<WebRequest>>>,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl WebServer {
    /// `answer` gives the status and the body.
    pub fn start(answer: impl Fn(&WebRequest) -> (u16, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let mut server = Self {
            url: format!("http://{address}"),
            address,
            requests: Arc::default(),
            is_stopped: Arc::default(),
            thread: None,
        };
        let requests = server.requests.clone();
        let is_stopped = server.is_stopped.clone();
        server.thread = Some(thread::spawn(move || {
            for mut socket in listener.incoming().flatten().take_while(|_| !is_stopped.load(Relaxed)) {
                let Ok(request) = WebRequest::read(&socket) else { continue };
                let (status, body) = answer(&request);
                requests.lock().unwrap().push(request);
                let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", body.len());
                let _ = socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
            }
        }));
        server
    }

    pub fn requests(&self) -> Vec<WebRequest> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for WebServer {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        // Only a connection wakes a thread in `accept`.
        let _ = TcpStream::connect(self.address);
        let _ = self.thread.take().unwrap().join();
    }
}

/// It accepts any token but one that contains `revoked`. That shows what the client sends, not that Kafka agrees.
pub struct TokenListener {
    pub address: String,
    /// The broker's own, without SASL.
    pub plaintext: String,
    pub logins: Arc<Logins>,
    _proxy: Proxy,
    _broker: EmbeddedBroker,
}

#[derive(Default)]
pub struct Logins {
    messages: Mutex<Vec<String>>,
    /// Zero means no limit.
    pub session_millis: AtomicI64,
}

impl TokenListener {
    pub fn start() -> Self {
        let (broker, plaintext) = embedded();
        let logins = Arc::<Logins>::default();
        let proxy = Proxy::start(&plaintext, LoginHook(logins.clone()));
        Self { address: proxy.bootstrap(), plaintext, logins, _proxy: proxy, _broker: broker }
    }

    /// The client's messages so far, with `|` for the separator.
    pub fn messages(&self) -> Vec<String> {
        self.logins.messages.lock().unwrap().clone()
    }

    pub fn last_token(&self) -> Option<String> {
        Some(self.messages().last()?.split_once("auth=Bearer ")?.1.split('|').next()?.to_owned())
    }
}

struct LoginHook(Arc<Logins>);

const SASL: [ApiKey; 2] = [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];

impl Hook for LoginHook {
    /// The broker would hang up on SASL, so it gets a harmless request instead, whose reply is replaced.
    fn request(&mut self, request: &Request) -> Verdict {
        if !SASL.contains(&request.header.api) {
            return Verdict::Forward;
        }
        let mut harmless = Vec::new();
        RequestHeader { api: ApiKey::ApiVersions, version: 0, ..request.header }.begin_request(&mut harmless, "");
        frame::set_size(&mut harmless, 0);
        Verdict::Raw(harmless.into())
    }

    fn reply(&mut self, request: &Request, body: &Bytes) -> Verdict {
        let mut reply = Vec::new();
        match request.header.api {
            ApiKey::ApiVersions => {
                let offered = SASL.map(|api| ApiVersion::default().with_api_key(api as i16).with_max_version(1));
                return Verdict::Replace(
                    request.edit(body, |it: &mut ApiVersionsResponse| it.api_keys.extend(offered)),
                );
            }
            ApiKey::SaslHandshake => {
                assert_eq!(&*request.decode::<SaslHandshakeRequest>(&request.body).mechanism, "OAUTHBEARER");
                frame::encode(&SaslHandshakeResponse::default(), 1, &mut reply).unwrap();
            }
            ApiKey::SaslAuthenticate => {
                let message = request.decode::<SaslAuthenticateRequest>(&request.body).auth_bytes;
                let message = String::from_utf8_lossy(&message).replace('\x01', "|");
                let challenge = if message.contains("revoked") { r#"{"status":"invalid_token"}"# } else { "" };
                let answer = SaslAuthenticateResponse::default()
                    .with_auth_bytes(challenge.into())
                    .with_session_lifetime_ms(self.0.session_millis.load(Relaxed));
                frame::encode(&answer, 1, &mut reply).unwrap();
                self.0.messages.lock().unwrap().push(message);
            }
            _ => return Verdict::Forward,
        }
        Verdict::Replace(reply.into())
    }
}
