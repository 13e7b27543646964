//! The limits that brokers put on clients.

use kafka_protocol::messages::{ApiKey, DescribeClientQuotasRequest};

use super::cluster::{Cluster, check};
use crate::error::Result;

pub(crate) struct Quota {
    /// Such as `user` or `client-id`, with its name. Without one, it is the default for all.
    pub entity: Vec<(String, Option<String>)>,
    /// Such as `producer_byte_rate`, with its value.
    pub limits: Vec<(String, f64)>,
}

impl Cluster {
    /// `None` before Kafka 2.6.
    pub fn quotas(&mut self) -> Result<Option<Vec<Quota>>> {
        const ATTEMPT: &str = "read quotas";
        if !self.serves(ApiKey::DescribeClientQuotas)? {
            return Ok(None);
        }
        let reply = self.ask_any(ATTEMPT, &DescribeClientQuotasRequest::default())?;
        check(ATTEMPT, reply.error_code, reply.error_message.as_ref())?;
        let quotas = reply.entries.into_iter().flatten().map(|entry| {
            let entity = entry
                .entity
                .iter()
                .map(|it| (it.entity_type.to_string(), it.entity_name.as_deref().map(str::to_owned)));
            Quota {
                entity: entity.collect(),
                limits: entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect(),
            }
        });
        Ok(Some(quotas.collect()))
    }
}
