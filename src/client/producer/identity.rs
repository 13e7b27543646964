//! The producer id. An idempotent producer asks any broker; a transactional one is handed its own.

use kafka_protocol::messages::InitProducerIdRequest;
use oms_protocol::batch::ProducerIdentity;

use super::queue::Guarantee;
use crate::client::Client;
use crate::client::network::RequestOptions;
use crate::client::request::{AnyBroker, Destination, RetriedRequest};
use crate::error::{Error, Result};

pub(super) struct Identity {
    /// Nothing is sent without one.
    pub current: Option<ProducerIdentity>,
    request: RetriedRequest<InitProducerIdRequest>,
}

impl Identity {
    pub fn new(guarantee: Guarantee) -> Self {
        let current = (guarantee == Guarantee::Plain).then_some(ProducerIdentity::NONE);
        Self { current, request: RetriedRequest::default() }
    }

    /// Asks for an idempotent producer's id, if there is none. Returns whether one has just come.
    pub fn obtain(&mut self, client: &mut Client) -> Result<bool> {
        if self.current.is_some() {
            return Ok(false);
        }
        let options = RequestOptions::quick(&client.context.config);
        let answer = AnyBroker.run(client, &mut self.request, options, |_| {
            InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX)
        })?;
        let Some(answer) = answer else { return Ok(false) };
        answer.result.map_err(|code| Error::refused("get a producer id", code, None))?;
        self.current = Some(ProducerIdentity { id: answer.reply.producer_id.0, epoch: answer.reply.producer_epoch });
        Ok(true)
    }
}
