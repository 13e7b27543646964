//! The destinations that metadata names.

use oms_protocol::code::Recovery;

use super::retried::{Destination, FailedAttempt};
use crate::client::Client;
use crate::client::network::{Lane, Link};
use crate::client::waits::{Reason, Wait};
use crate::error::Result;

/// Whichever broker answers.
pub(crate) struct AnyBroker;

impl Destination for AnyBroker {
    fn locate(&mut self, client: &mut Client, _: &mut Wait) -> Result<Option<Link>> {
        Ok(Some(Link::new(client.metadata.any_endpoint(), Lane::Control)))
    }

    fn reconsider(&mut self, client: &mut Client, link: Link, setback: FailedAttempt) {
        if matches!(setback, FailedAttempt::Lost | FailedAttempt::Answered(Recovery::FindLeader)) {
            client.metadata.turn_from(link.endpoint());
            client.metadata.refresh();
        }
    }

    fn subject(&self) -> (Reason, String) {
        (Reason::Broker, "any broker".into())
    }
}

/// The broker that takes changes to topics.
pub(crate) struct Controller;

impl Destination for Controller {
    fn locate(&mut self, client: &mut Client, _: &mut Wait) -> Result<Option<Link>> {
        // A change may take long, and would hold up metadata on the control lane.
        Ok(Some(Link::new(client.metadata.controller(), Lane::Transaction)))
    }

    fn reconsider(&mut self, client: &mut Client, _: Link, _: FailedAttempt) {
        client.metadata.refresh();
    }

    fn subject(&self) -> (Reason, String) {
        (Reason::Broker, "the controller".into())
    }
}

/// One broker, for what only it knows. Nothing is sent while it is not among the live ones.
pub(crate) struct BrokerById(pub i32);

impl Destination for BrokerById {
    fn locate(&mut self, client: &mut Client, _: &mut Wait) -> Result<Option<Link>> {
        Ok(client.metadata.brokers().get(&self.0).map(|endpoint| Link::new(*endpoint, Lane::Control)))
    }

    fn reconsider(&mut self, client: &mut Client, _: Link, _: FailedAttempt) {
        client.metadata.refresh();
    }

    fn subject(&self) -> (Reason, String) {
        (Reason::Broker, format!("broker {}", self.0))
    }
}
