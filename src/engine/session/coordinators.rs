//! What a session asks about groups and transactional ids.

use std::collections::BTreeSet;

use kafka_protocol::messages::*;
use oms_protocol::code::Code;

use super::Session;
use crate::client::network::{Call, Reply, RequestOptions};
use crate::client::{Backoff, Coordinator, RetriedRequest, text};
use crate::error::{Error, Result};
use crate::pipeline::{OffsetLookup, Stability};

const TRANSACTION_KEY_TYPE: i8 = 1;

impl Session {
    /// Those of `partitions` for which `group` has no committed offset.
    pub fn without_offset(
        &mut self,
        group: &str,
        topic: &str,
        partitions: &BTreeSet<i32>,
        stability: Stability,
    ) -> Result<BTreeSet<i32>> {
        let mut lookup = OffsetLookup::new(group);
        self.drive(format_args!("read the offsets of group '{group}'"), |client| {
            lookup.poll(client, topic, partitions, stability)
        })
    }

    /// Whether a broker says that this principal has no ACL on `id`. Asking fences no one.
    pub fn denies_transactional_id(&mut self, id: &str) -> Result<bool> {
        let request = FindCoordinatorRequest::default().with_key(text(id)).with_key_type(TRANSACTION_KEY_TYPE);
        let mut call = None;
        let mut backoff = Backoff::default();
        self.drive(format_args!("find the coordinator of '{id}'"), |client| {
            match Call::<FindCoordinatorRequest>::poll_slot(&mut call)? {
                Reply::Got(reply) => {
                    return Ok(Some(reply.error_code == Code::TransactionalIdAuthorizationFailed.code()));
                }
                Reply::Lost => {
                    client.metadata.try_another();
                    backoff.fail(&mut client.context);
                }
                Reply::Waiting => {}
            }
            if call.is_none() && backoff.elapsed(&mut client.context) {
                call = Some(client.call_any(request.clone()));
            }
            Ok(None)
        })
    }

    pub fn delete_group(&mut self, group: &str) -> Result<()> {
        let (mut coordinator, mut retried, attempt) =
            (Coordinator::of_group(group), RetriedRequest::default(), format!("delete group '{group}'"));
        let answer = self.drive(&attempt, |client| {
            let request = |_: &_| DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text(group))]);
            coordinator.run(client, &mut retried, RequestOptions::quick(&client.context.config), request)
        })?;
        match answer.result {
            Ok(()) | Err(Code::GroupIdNotFound) => Ok(()),
            Err(code) => Err(Error::refused(attempt, code, None)),
        }
    }
}
