//! Just enough HTTP for scrapes and probes: one GET per connection, with a limit on everything.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use socket2::SockRef;

pub(super) const OK: &str = "200 OK";

const CONNECTIONS_MAX: usize = 32;
const REQUEST_BYTES_MAX: usize = 16 << 10;
const HEADERS_MAX: usize = 100;
const PATIENCE: Duration = Duration::from_secs(5);
/// After a failed accept, as when descriptors have run out.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn text(status: &'static str, body: String) -> Self {
        Self { status, content_type: "text/plain; charset=utf-8", body }
    }

    pub fn probe(obstacle: Option<&str>) -> Self {
        Self::text(obstacle.map_or(OK, |_| "503 Service Unavailable"), format!("{}\n", obstacle.unwrap_or("ok")))
    }
}

/// Stops listening when dropped.
pub(super) struct Listener {
    pub address: SocketAddr,
    socket: Arc<TcpListener>,
    is_closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Listener {
    /// `respond` is given each request's path, without its query.
    pub fn start(address: SocketAddr, respond: impl Fn(&str) -> Response + Send + Sync + 'static) -> io::Result<Self> {
        let socket = Arc::new(TcpListener::bind(address)?);
        let is_closing = Arc::<AtomicBool>::default();
        let address = socket.local_addr()?;
        let thread = thread::Builder::new().name("oms-metrics".into()).spawn({
            let socket = socket.clone();
            let is_closing = is_closing.clone();
            move || accept(&socket, &is_closing, &Arc::new(respond))
        })?;
        Ok(Self { address, socket, is_closing, thread: Some(thread) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.is_closing.store(true, Ordering::Release);
        // On Linux this ends a blocked accept.
        if SockRef::from(&*self.socket).shutdown(Shutdown::Both).is_ok() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

/// Each connection has a thread, so that a client that says nothing keeps no probe waiting. At the limit the oldest
/// makes way: a probe is over in a moment, so that one is idle.
fn accept<F: Fn(&str) -> Response + Send + Sync + 'static>(
    socket: &TcpListener,
    is_closing: &AtomicBool,
    respond: &Arc<F>,
) {
    let mut open = VecDeque::<Weak<TcpStream>>::new();
    for stream in socket.incoming().take_while(|_| !is_closing.load(Ordering::Acquire)) {
        let Ok(stream) = stream.map(Arc::new) else {
            thread::sleep(PAUSE);
            continue;
        };
        open.retain(|stream| stream.strong_count() > 0);
        if open.len() == CONNECTIONS_MAX
            && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        open.push_back(Arc::downgrade(&stream));
        let respond = respond.clone();
        let _ = thread::Builder::new().name("oms-scrape".into()).spawn(move || serve(&stream, &*respond));
    }
}

fn serve(mut stream: &TcpStream, respond: &impl Fn(&str) -> Response) -> io::Result<()> {
    let request = read_request(stream)?;
    let Response { status, content_type, body } = match &request {
        Some((method, target)) if method == "GET" || method == "HEAD" => {
            respond(target.split_once('?').map_or(target, |(path, _)| path))
        }
        Some(_) => Response::text("405 Method Not Allowed", "use GET\n".into()),
        None => Response::text("400 Bad Request", "this is plain HTTP/1.1\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    let body = if request.is_some_and(|(method, _)| method == "HEAD") { "" } else { &body };
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all((head + body).as_bytes())
}

/// The method and the target. `None` if the request is malformed, cut short or too large.
fn read_request(mut stream: &TcpStream) -> io::Result<Option<(String, String)>> {
    let deadline = Instant::now() + PATIENCE;
    let mut buffer = vec![0; REQUEST_BYTES_MAX];
    let mut len = 0;
    loop {
        // A timeout of zero is an error, which is what it should be here.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let read = stream.read(&mut buffer[len..])?;
        len += read;
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..len]) {
            Ok(httparse::Status::Complete(_)) => {
                return Ok(request.method.zip(request.path).map(|(method, target)| (method.into(), target.into())));
            }
            Ok(httparse::Status::Partial) if read > 0 && len < REQUEST_BYTES_MAX => {}
            _ => return Ok(None),
        }
    }
}
