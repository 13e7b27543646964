//! How administrative requests reach brokers, and how they are tried again.
//!
//! Work is done in rounds. A round starts from the cluster's shape as it is then, and an error that may pass
//! starts it over, so that an answer is never pieced together from before and after a failover.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Request, StrBytes};
use oms_protocol::code::{self, Code, Recovery};

use super::ClusterShape;
use crate::client::network::{Call, Lane, Link, Reply, RequestOptions};
use crate::client::{Coordinated, Coordinator, RetriedRequest};
use crate::config::Config;
use crate::driver;
use crate::engine::Session;
use crate::error::{Error, ErrorKind, Result};

const CHECK_HEALTH: &str = "Check the cluster's health, or raise default.api.timeout.ms";

/// A session with a cluster. The other files of this module add what can be asked of it.
pub(crate) struct Cluster {
    session: Session,
    pub(super) config: Config,
}

impl Cluster {
    pub fn connect(config: &Config) -> Result<Self> {
        Ok(Self { session: Session::connect(config)?, config: config.clone() })
    }

    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    /// Repeats `round` while its errors may pass, for up to `default.api.timeout.ms`.
    pub(super) fn persist<T>(&mut self, round: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        self.persist_for(self.config.api_timeout, round)
    }

    pub(super) fn persist_for<T>(
        &mut self,
        patience: Duration,
        mut round: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (deadline, mut pause) = (driver::now() + patience, self.config.backoff);
        loop {
            match round(self) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                Err(error) if driver::now() + pause > deadline => {
                    let cause = format_args!("{}, after trying for {patience:?}", error.cause());
                    return Err(error
                        .clone()
                        .with_kind(ErrorKind::TimedOut)
                        .with_cause(cause)
                        .with_remedy(CHECK_HEALTH));
                }
                Err(_) => std::thread::sleep(pause),
                done => return done,
            }
            pause = (2 * pause).min(self.config.backoff_max);
        }
    }

    /// Asks whichever broker answers. After a failure, the next is asked.
    pub(super) fn ask_any<R: Request + 'static>(&mut self, attempt: &str, request: R) -> Result<R::Response> {
        let (mut request, mut call) = (Some(request), None);
        self.session.drive(attempt, |client| {
            call = call.take().or_else(|| Some(client.call_any(request.take()?)));
            match Call::poll_slot(&mut call)? {
                Reply::Waiting => Ok(None),
                Reply::Got(reply) => Ok(Some(reply)),
                Reply::Lost => {
                    client.metadata.try_another();
                    Err(not_yet(attempt, client.metadata.unreachable(&client.network).cause()))
                }
            }
        })
    }

    /// Sends each broker its request, all at once, and gives the replies by broker id.
    pub(super) fn ask_each<R: Request + 'static>(
        &mut self,
        attempt: &str,
        topology: &ClusterShape,
        options: RequestOptions,
        requests: impl IntoIterator<Item = (i32, R)>,
    ) -> Result<BTreeMap<i32, R::Response>> {
        let (mut requests, mut calls, mut replies) = (requests.into_iter().fuse(), Vec::new(), BTreeMap::new());
        self.session.drive(attempt, |client| {
            for (id, request) in &mut requests {
                let broker =
                    topology.brokers.get(&id).ok_or_else(|| not_yet(attempt, format!("broker {id} is down")))?;
                let link = Link::new(client.network.endpoint(&broker.host, broker.port)?, Lane::Control);
                calls.push((id, link, client.network.call(link, request, options)));
            }
            for (id, link, call) in &calls {
                match call.poll()? {
                    Reply::Waiting => {}
                    Reply::Got(reply) => _ = replies.insert(*id, reply),
                    Reply::Lost => {
                        let (address, trouble) = (client.network.address(*link), client.network.trouble(*link));
                        let reason = trouble.map_or("the connection closed", |(reason, _)| reason);
                        return Err(not_yet(attempt, format!("broker {id} at {address} does not answer ({reason})")));
                    }
                }
            }
            Ok(calls.iter().all(|(id, ..)| replies.contains_key(id)).then_some(()))
        })?;
        Ok(replies)
    }

    /// Sends every live broker the same request.
    pub(super) fn ask_all<R: Request + Clone + 'static>(
        &mut self,
        attempt: &str,
        topology: &ClusterShape,
        request: &R,
    ) -> Result<BTreeMap<i32, R::Response>> {
        self.ask_each(attempt, topology, self.options(), topology.brokers.keys().map(|id| (*id, request.clone())))
    }

    /// Has the controller make a change. `judge` is told whether an earlier try may have made it already.
    pub(super) fn change<R: Request + Clone + 'static>(
        &mut self,
        attempt: &str,
        request: &R,
        judge: impl Fn(R::Response, bool) -> Result<()>,
    ) -> Result<()> {
        let mut was_sent = false;
        self.persist(|cluster| {
            let topology = cluster.topology(Some(&[]))?;
            let is_repeat = std::mem::replace(&mut was_sent, true);
            let replies =
                cluster.ask_each(attempt, &topology, cluster.options(), [(topology.controller, request.clone())])?;
            replies.into_values().try_for_each(|reply| judge(reply, is_repeat))
        })
    }

    /// Sees a request through to a group's coordinator. The code is one that no retry would change.
    pub(super) fn ask_coordinator<R: Coordinated + Clone>(
        &mut self,
        attempt: &str,
        coordinator: &mut Coordinator,
        request: &R,
    ) -> Result<Result<R::Response, Code>> {
        let (mut retried, options) = (RetriedRequest::default(), self.options());
        let answer = self
            .session
            .drive(attempt, |client| coordinator.run(client, &mut retried, options, |_| request.clone()))?;
        Ok(answer.result.map(|()| answer.reply))
    }

    /// Whether the brokers have a version of `api` that we speak. To send one that they lack is an error.
    pub(super) fn serves(&mut self, api: ApiKey) -> Result<bool> {
        self.session.drive("learn the brokers' versions", |client| {
            let link = Link::new(client.metadata.any_endpoint(), Lane::Control);
            Ok(client.ready(link, usize::MAX).map(|versions| versions.choose(api, i16::MAX).is_ok()))
        })
    }

    pub(super) fn options(&self) -> RequestOptions {
        RequestOptions::within(self.config.request_timeout)
    }
}

/// An error that starts the round over.
pub(super) fn not_yet(attempt: &str, reason: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Interrupted, format_args!("cannot {attempt}: {}", reason.as_ref()), CHECK_HEALTH)
}

/// Turns a reply's error code into an error that starts the round over, or into a final one.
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
