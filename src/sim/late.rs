//! A request that outlives its transaction: it is held up on its way, and arrives when the next transaction has begun.
//!
//! Delays at random hardly ever last from before an abort until just after it, so this one watches the requests.

use std::ops::ControlFlow;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, EndTxnRequest, InitProducerIdRequest, ProduceRequest, TxnOffsetCommitRequest};
use oms_protocol::code::Code;
use oms_protocol::frame::{self, RequestHeader};

use super::World;
use crate::broker::{Cluster, ConnectionId, Fault};
use crate::time::Time;

/// If no transaction follows, the request arrives after this long.
const HOLD_MAX: Duration = Duration::from_secs(12);

#[derive(Default)]
pub(super) struct LateRequests {
    phase: Phase,
    delivered: u64,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Armed(Plan),
    /// Its retries fail, until the client aborts.
    Holding(Held),
    /// It arrives just before the next request of its kind.
    Aborted(Held),
}

struct Plan {
    api: ApiKey,
    id_prefix: &'static str,
    retry_error: Code,
}

struct Held {
    plan: Plan,
    transactional_id: String,
    node: i32,
    frame: Bytes,
    deadline: Time,
}

/// A request that names a transactional id.
struct Sighting {
    api: ApiKey,
    transactional_id: String,
    is_abort: bool,
}

fn read(mut frame: Bytes) -> Option<Sighting> {
    let RequestHeader { api, version, .. } = RequestHeader::read(&mut frame).unwrap();
    let mut is_abort = false;
    let id = match api {
        ApiKey::Produce => frame::decode::<ProduceRequest>(frame, version).unwrap().transactional_id?,
        ApiKey::TxnOffsetCommit => frame::decode::<TxnOffsetCommitRequest>(frame, version).unwrap().transactional_id,
        ApiKey::EndTxn => {
            let request: EndTxnRequest = frame::decode(frame, version).unwrap();
            is_abort = !request.committed;
            request.transactional_id
        }
        ApiKey::InitProducerId => {
            is_abort = true;
            frame::decode::<InitProducerIdRequest>(frame, version).unwrap().transactional_id?
        }
        _ => return None,
    };
    Some(Sighting { api, transactional_id: id.to_string(), is_abort })
}

impl LateRequests {
    pub fn deadline(&self) -> Time {
        match &self.phase {
            Phase::Holding(held) | Phase::Aborted(held) => held.deadline,
            Phase::Idle | Phase::Armed(_) => Time::NEVER,
        }
    }

    pub fn tick(&mut self, now: Time, cluster: &mut Cluster) {
        if now >= self.deadline()
            && let Phase::Holding(held) | Phase::Aborted(held) = std::mem::take(&mut self.phase)
        {
            self.deliver(held, now, cluster);
        }
    }

    /// Sees each request just before its node does. Breaks if it keeps the request.
    pub fn intercept(&mut self, now: Time, node: i32, frame: &Bytes, cluster: &mut Cluster) -> ControlFlow<()> {
        if matches!(self.phase, Phase::Idle) {
            return ControlFlow::Continue(());
        }
        let Some(Sighting { api, transactional_id, is_abort }) = read(frame.clone()) else {
            return ControlFlow::Continue(());
        };
        match std::mem::take(&mut self.phase) {
            Phase::Armed(plan) if plan.api == api && transactional_id.starts_with(plan.id_prefix) => {
                tracing::info!("holding a {api:?} request of {transactional_id}");
                let deadline = now + HOLD_MAX;
                self.phase = Phase::Holding(Held { plan, transactional_id, node, frame: frame.clone(), deadline });
                return ControlFlow::Break(());
            }
            Phase::Holding(held) if held.transactional_id == transactional_id => {
                if api == held.plan.api {
                    cluster.inject(api, held.plan.retry_error, Fault::Before);
                }
                self.phase = if is_abort { Phase::Aborted(held) } else { Phase::Holding(held) };
            }
            Phase::Aborted(held) if held.transactional_id == transactional_id && api == held.plan.api => {
                self.deliver(held, now, cluster);
            }
            phase => self.phase = phase,
        }
        ControlFlow::Continue(())
    }

    fn deliver(&mut self, held: Held, now: Time, cluster: &mut Cluster) {
        tracing::info!("the held {:?} request of {} arrives", held.plan.api, held.transactional_id);
        self.delivered += 1;
        // Wires are numbered from the other end.
        let connection = ConnectionId(u64::MAX - self.delivered);
        cluster.handle(now - Time::default(), held.node, connection, held.frame);
        cluster.take_mute(connection);
        cluster.disconnect(connection);
    }
}

impl World {
    /// Holds the next Produce or TxnOffsetCommit request of a transactional id that starts with `id_prefix`, and fails
    /// its retries with `retry_error` until the transaction is aborted. It does nothing while another is held.
    pub(super) fn hold_request(&mut self, api: ApiKey, id_prefix: &'static str, retry_error: Code) {
        let late = &mut self.wires.borrow_mut().late;
        if matches!(late.phase, Phase::Idle | Phase::Armed(_)) {
            late.phase = Phase::Armed(Plan { api, id_prefix, retry_error });
        }
    }

    pub(super) fn hold_no_more_requests(&mut self) {
        let late = &mut self.wires.borrow_mut().late;
        if matches!(late.phase, Phase::Armed(_)) {
            late.phase = Phase::Idle;
        }
    }

    /// How many held requests have arrived.
    pub(super) fn late_requests(&self) -> u64 {
        self.wires.borrow().late.delivered
    }
}
