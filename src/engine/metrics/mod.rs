//! `/metrics`, `/healthz` and `/readyz`, served from a thread of their own.
//!
//! A scrape reads what the shards have published anyway. They never wait for it, and do no work for it.

mod families;
mod http;

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use prometheus::{TEXT_FORMAT, TextEncoder};

use super::status::Status;
use super::{JobSet, lock};
use crate::config::Config;
use crate::error::{Error, Result};
use http::{Listener, Response};

/// Listens from [`bind`](Self::bind) until it is dropped, and shows the last engine that was started with it.
pub(crate) struct MetricsServer {
    listener: Listener,
    subject: Arc<Mutex<Option<Arc<Subject>>>>,
}

/// The engine that is watched.
#[derive(Default)]
struct Subject {
    job_sets: Vec<Arc<JobSet>>,
    status: Arc<Status>,
    shards: usize,
    send_pool_bytes: usize,
    fetch_pool_bytes: usize,
}

impl MetricsServer {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let subject = Arc::<Mutex<Option<Arc<Subject>>>>::default();
        let listener = Listener::start(address, {
            let subject = subject.clone();
            move |path| {
                let subject = lock(&subject).clone();
                subject.unwrap_or_default().respond(path)
            }
        });
        let listener = listener.map_err(|error| {
            Error::config(format_args!("cannot serve metrics at {address}: {error}"), "Name another address or port")
        })?;
        Ok(Self { listener, subject })
    }

    /// With the port that the system chose, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub(super) fn watch(&self, shards: usize, config: &Config, job_sets: &[Arc<JobSet>], status: &Arc<Status>) {
        *lock(&self.subject) = Some(Arc::new(Subject {
            job_sets: job_sets.to_vec(),
            status: status.clone(),
            shards,
            send_pool_bytes: config.send_pool_bytes,
            fetch_pool_bytes: config.fetch_pool_bytes,
        }));
    }
}

impl fmt::Debug for MetricsServer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("MetricsServer").field(&self.address()).finish()
    }
}

impl Subject {
    fn respond(&self, path: &str) -> Response {
        match path {
            "/metrics" => match TextEncoder::new().encode_to_string(&families::gather(self)) {
                Ok(body) => Response { content_type: TEXT_FORMAT, ..Response::text(http::OK, body) },
                Err(error) => Response::text("500 Internal Server Error", error.to_string()),
            },
            "/healthz" => Response::probe(self.sickness()),
            "/readyz" => Response::probe(self.sickness().or(self.unreadiness().as_deref())),
            _ => Response::text("404 Not Found", "try /metrics, /healthz or /readyz\n".into()),
        }
    }

    fn active_shards(&self) -> usize {
        self.status.active_shards.load(Ordering::Relaxed)
    }

    /// Only what a restart could cure. An outage of the brokers is not among that, and the supervisor replaces
    /// stalled shards by itself until it gives up, which is a failure.
    fn sickness(&self) -> Option<&'static str> {
        self.job_sets.iter().any(|job_set| job_set.failure().is_some()).then_some("the engine has failed")
    }

    fn unreadiness(&self) -> Option<String> {
        if self.job_sets.iter().any(|job_set| job_set.is_stopping() || job_set.is_finished()) {
            Some("stopping".into())
        } else if let Some(stall) = self.job_sets.iter().find_map(|job_set| job_set.stall()) {
            Some(stall.to_string())
        } else if self.job_sets.is_empty() || !self.job_sets.iter().all(|job_set| job_set.is_ready()) {
            Some("not every shard is connected and placed".into())
        } else {
            (self.active_shards() < self.shards).then(|| "not every shard is active".into())
        }
    }
}
