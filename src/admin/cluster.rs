//! A client for calls that block: those of [`Admin`](super::Admin) and the cluster tools, and the checks before a run.
//!
//! The other files of this module add what can be asked of it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::{self, Code, Recovery};

use crate::client::network::{Lane, Link, RequestOptions};
use crate::client::request::{Answer, AnyBroker, BrokerById, Controller, Destination, Retriable, RetriedRequest};
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{Backoff, Client};
use crate::config::Config;
use crate::driver::{self, Blocking};
use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;

const CHECK_HEALTH: &str = "Check the cluster's health, or raise default.api.timeout.ms";
/// Addresses that refuse at once are tried for this long, in case a broker is just coming up.
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Cluster {
    pub(super) client: Client,
    driver: Blocking,
    /// As the user gave it. The client's own has the smallest pools.
    pub(super) config: Config,
    /// That of the call in progress, if it has several steps.
    limit: Option<Deadline>,
    is_cancelled: Box<dyn Fn() -> bool>,
}

#[derive(Clone, Copy)]
struct Deadline {
    patience: Duration,
    deadline: Time,
}

impl Deadline {
    fn from_now(patience: Duration) -> Self {
        Self { patience, deadline: driver::now() + patience }
    }
}

/// What each live broker has replied, by its id.
pub(super) struct Replies<T> {
    pub by_broker: BTreeMap<i32, T>,
    /// Whether a broker had to be asked again or has left, so that the replies may be from either side of a failover.
    pub was_disturbed: bool,
}

impl Cluster {
    /// Returns once a broker has described the cluster.
    pub fn connect(config: &Config) -> Result<Self> {
        let mut cluster = Self {
            client: Client::new(config.split(usize::MAX), fastrand::u64(..))?,
            driver: Blocking::new()?,
            config: config.clone(),
            limit: None,
            is_cancelled: Box::new(|| false),
        };
        let patient_until = driver::now() + CONNECT_PATIENCE;
        cluster.drive("reach a broker", |client| match client.metadata.outage(&client.network, 1) {
            Some(outage) if client.context.clock.reached(patient_until) => Err(outage),
            _ => Ok((!client.metadata.brokers().is_empty()).then_some(())),
        })?;
        Ok(cluster)
    }

    /// Has calls give up as soon as `is_cancelled` says so.
    pub fn cancel_when(&mut self, is_cancelled: impl Fn() -> bool + 'static) {
        self.is_cancelled = Box::new(is_cancelled);
    }

    fn limit(&self) -> Deadline {
        self.limit.unwrap_or_else(|| Deadline::from_now(self.config.api_timeout))
    }

    /// Gives all the steps of `work` together `patience`, in place of `default.api.timeout.ms` for each.
    pub(super) fn within<T>(&mut self, patience: Duration, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.limit;
        self.limit = outer.into_iter().chain([Deadline::from_now(patience)]).min_by_key(|limit| limit.deadline);
        let result = work(self);
        self.limit = outer;
        result
    }

    /// Takes turns until `step` has a result, or the time is up.
    pub(super) fn drive<T>(
        &mut self,
        attempt: impl Display,
        mut step: impl FnMut(&mut Client) -> Result<Option<T>>,
    ) -> Result<T> {
        let Deadline { patience, deadline } = self.limit();
        let step = |client: &mut Client| match step(client)? {
            None if (self.is_cancelled)() => Err(Error::new(
                ErrorKind::Stopped,
                format_args!("stopped while trying to {attempt}"),
                "Check that the cluster is up",
            )),
            None if client.context.clock.reached(deadline) => {
                Err(client.metadata.outage(&client.network, 1).unwrap_or_else(|| {
                    let cause = format_args!("could not {attempt} within {patience:?}");
                    client.context.waits.explain(Error::new(ErrorKind::TimedOut, cause, CHECK_HEALTH), client.now())
                }))
            }
            result => Ok(result),
        };
        self.driver.run_until(&mut self.client, step)
    }

    /// Repeats `round`, with pauses, while it says [`not_yet`]. This is for a state of the cluster that is awaited. A
    /// single request is retried by [`ask`](Self::ask).
    pub(super) fn repeat<T>(&mut self, mut round: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        self.within(self.config.api_timeout, |cluster| {
            let Deadline { patience, deadline } = cluster.limit();
            let mut backoff = Backoff::default();
            let mut wait = Wait::default();
            let mut last_reason = None;
            loop {
                let reason = match round(cluster) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => error,
                    // The time ran out within a round, and what the last whole one found says more than that.
                    Err(error) if error.kind() == ErrorKind::TimedOut => last_reason.ok_or(error)?,
                    done => return done,
                };
                let context = &mut cluster.client.context;
                backoff.fail(context);
                if backoff.until() >= deadline {
                    let cause = format!("{}, after trying for {patience:?}", reason.cause());
                    return Err(reason.with_kind(ErrorKind::TimedOut).with_cause(cause));
                }
                wait.note(context, Reason::Broker, "the cluster", Obstacle::new(reason.cause(), reason.remedy()));
                last_reason = Some(reason);
                cluster.drive("ask again", |client| Ok(backoff.elapsed(&mut client.context).then_some(())))?;
            }
        })
    }

    /// Sees `request` through to `destination`. An entry of the reply that has the code `expected` is no error.
    pub(super) fn ask<R: Retriable + Clone>(
        &mut self,
        attempt: &str,
        destination: &mut impl Destination,
        options: RequestOptions,
        request: &R,
        expected: Option<Code>,
    ) -> Result<Answer<R::Response>> {
        let mut retried = RetriedRequest::default();
        if let Some(code) = expected {
            retried.leave_to_caller(code);
        }
        self.drive(attempt, |client| destination.run(client, &mut retried, options, |_| request.clone()))
    }

    /// The reply's final error codes are left to the caller.
    pub(super) fn ask_any<R: Retriable + Clone>(&mut self, attempt: &str, request: &R) -> Result<R::Response> {
        let answer = self.ask(attempt, &mut AnyBroker, RequestOptions::quick(&self.config), request, None);
        Ok(answer.map_err(outage_as_timeout)?.reply)
    }

    pub(super) fn ask_controller<R: Retriable + Clone>(
        &mut self,
        attempt: &str,
        request: &R,
        expected: Option<Code>,
    ) -> Result<Answer<R::Response>> {
        self.ask(attempt, &mut Controller, self.options(), request, expected)
            .map_err(outage_as_timeout)
            .map_err(doubted)
    }

    /// Sends every live broker the request for its id, all at once. One that leaves the cluster is left out.
    pub(super) fn ask_each_broker<R: Retriable>(
        &mut self,
        attempt: &str,
        request: impl Fn(i32) -> R,
    ) -> Result<Replies<R::Response>> {
        self.refresh_metadata().map_err(outage_as_timeout)?;
        let options = self.options();
        let mut requests = BTreeMap::<i32, RetriedRequest<R>>::new();
        let mut by_broker = BTreeMap::new();
        let mut was_disturbed = false;
        let asked = self.drive(attempt, |client| {
            let live = Vec::from_iter(client.metadata.brokers().keys().copied());
            was_disturbed |= requests.keys().any(|id| !live.contains(id));
            requests.retain(|id, _| live.contains(id));
            for &id in &live {
                if by_broker.contains_key(&id) {
                    continue;
                }
                let retried = requests.entry(id).or_default();
                if let Some(answer) = BrokerById(id).run(client, retried, options, |_| request(id))? {
                    was_disturbed |= answer.retried;
                    by_broker.insert(id, answer.reply);
                }
            }
            by_broker.retain(|id, _| live.contains(id));
            Ok((by_broker.len() == live.len()).then_some(()))
        });
        asked.map_err(outage_as_timeout)?;
        Ok(Replies { by_broker, was_disturbed })
    }

    /// Returns once the client's metadata is newer than this call.
    pub(super) fn refresh_metadata(&mut self) -> Result<()> {
        let since = driver::now();
        self.drive("describe the cluster", |client| Ok(client.metadata.is_fresher_than(since).then_some(())))
    }

    /// Whether the brokers have a version of `api` that we speak. To send one that they lack is an error.
    pub fn serves(&mut self, api: ApiKey) -> Result<bool> {
        self.drive("learn the brokers' versions", |client| {
            let link = Link::new(client.metadata.any_endpoint(), Lane::Control);
            Ok(client.ready(link, usize::MAX).map(|versions| versions.choose(api, i16::MAX).is_ok()))
        })
    }

    /// For those who start a run: if `error` is a timeout, and no broker answers, that is the error.
    pub fn blame_outage(&self, error: Error) -> Error {
        let outage = self.client.metadata.outage(&self.client.network, 1);
        outage.filter(|_| error.kind() == ErrorKind::TimedOut).unwrap_or(error)
    }

    pub(super) fn options(&self) -> RequestOptions {
        RequestOptions::within(self.config.request_timeout)
    }
}

/// An administrative call that has waited out its time has timed out, whatever it waited for.
fn outage_as_timeout(error: Error) -> Error {
    if error.kind() == ErrorKind::Unreachable { error.with_kind(ErrorKind::TimedOut) } else { error }
}

/// A change that has timed out may have been made.
pub(super) fn doubted(error: Error) -> Error {
    if error.kind() == ErrorKind::TimedOut { error.in_doubt() } else { error }
}

/// The error by which a round has [`Cluster::repeat`] try again.
pub(super) fn not_yet(attempt: &str, reason: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Interrupted, format_args!("cannot {attempt}: {}", reason.as_ref()), CHECK_HEALTH)
}

/// Turns a reply's error code into [`not_yet`], or into a final error.
pub(super) fn check(attempt: &str, code: i16, message: Option<&StrBytes>) -> Result<()> {
    code::check(code).map_err(|code| match Recovery::of(code) {
        Recovery::GiveUp => refused(attempt, code, message.map(|text| text.as_str())),
        _ => not_yet(attempt, format!("the broker answered {}", code::Name(code))).with_code(code),
    })
}

/// Like [`Error::refused`], with remedies for administrators where the usual ones are for producers and consumers.
pub(super) fn refused(attempt: &str, code: Code, message: Option<&str>) -> Error {
    let error = Error::refused(attempt, code, message);
    let remedy = match code {
        Code::GroupAuthorizationFailed => "Give this principal a Describe ACL on the group",
        Code::ClusterAuthorizationFailed => "Give this principal an ACL on the cluster",
        Code::InvalidConfig => "Check the settings' names and values",
        Code::InvalidPartitions => "Ask for another number of partitions",
        Code::TopicDeletionDisabled => "Set delete.topic.enable=true on the controllers",
        _ => return error,
    };
    error.with_remedy(remedy)
}
