//! The producer id. An idempotent producer asks any broker; a transactional one is handed its own.

use kafka_protocol::messages::{ApiKey, InitProducerIdRequest};
use oms_protocol::batch::ProducerIdentity;
use oms_protocol::code::{self, Handling, Recovery};

use super::queue::Guarantee;
use crate::client::network::{Call, Reply};
use crate::client::waits::{Reason, Wait};
use crate::client::{Backoff, Client};
use crate::error::{Error, Result};

pub(super) struct Identity {
    /// Nothing is sent without one.
    pub current: Option<ProducerIdentity>,
    call: Option<Call<InitProducerIdRequest>>,
    backoff: Backoff,
    wait: Wait,
}

impl Identity {
    pub fn new(guarantee: Guarantee) -> Self {
        let current = (guarantee == Guarantee::Plain).then_some(ProducerIdentity::NONE);
        Self { current, call: None, backoff: Backoff::default(), wait: Wait::default() }
    }

    /// Asks for an idempotent producer's id, if there is none. Returns whether one has just come.
    pub fn obtain(&mut self, client: &mut Client) -> Result<bool> {
        match Call::poll_slot(&mut self.call)? {
            Reply::Waiting => {}
            Reply::Lost => {
                client.metadata.try_another();
                self.backoff.fail(&mut client.context);
            }
            Reply::Got(reply) => match code::check(reply.error_code) {
                Ok(()) => {
                    self.current = Some(ProducerIdentity { id: reply.producer_id.0, epoch: reply.producer_epoch });
                    self.backoff.succeed();
                    self.wait.end();
                    return Ok(true);
                }
                Err(code) if Handling::of(ApiKey::InitProducerId, code).recovery() == Recovery::GiveUp => {
                    return Err(Error::refused("get a producer id", code, None));
                }
                Err(code) => {
                    self.backoff.fail(&mut client.context);
                    self.wait.note(&mut client.context, Reason::Coordinator, "producer ids", code);
                }
            },
        }
        if self.current.is_none() && self.call.is_none() && self.backoff.elapsed(&mut client.context) {
            let request =
                InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX);
            self.call = Some(client.call_any(request));
        }
        Ok(false)
    }
}
