//! The requests that a producer sends to its transaction coordinator.

use std::time::Duration;

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::*;
use oms_protocol::batch::{Marker, ProducerIdentity};
use oms_protocol::code::Code;
use oms_protocol::version::TransactionProtocol;

use super::api::{Api, Served};
use super::membership::check_group_id;
use super::outbox::Call;
use super::transaction_state::Participant;
use super::{Cluster, ID_BYTES_MAX, error_code, millis};

/// Kafka's default `transaction.max.timeout.ms`.
const TIMEOUT_MAX: Duration = Duration::from_secs(15 * 60);

/// The code as a client spells it that may be too old to know PRODUCER_FENCED.
fn spelled(code: Code, knows_fenced: bool) -> Code {
    if code == Code::ProducerFenced && !knows_fenced { Code::InvalidProducerEpoch } else { code }
}

impl Cluster {
    fn check_transactional_id(&self, call: Call, id: &str) -> Result<(), Code> {
        if id.is_empty() || id.len() > ID_BYTES_MAX {
            return Err(Code::InvalidRequest);
        }
        self.check_coordinator(call.node, id)
    }
}

impl Api for InitProducerIdRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<InitProducerIdResponse> {
        let claimed = match (self.producer_id.0, self.producer_epoch) {
            (-1, -1) => None,
            (-1, _) | (_, -1) => return Err(Code::InvalidRequest),
            (id, epoch) => Some(ProducerIdentity { id, epoch }),
        };
        let producer = match &self.transactional_id {
            None => ProducerIdentity { id: cluster.fresh_id(), epoch: 0 },
            Some(id) => {
                cluster.check_transactional_id(call, id)?;
                let timeout = millis(self.transaction_timeout_ms);
                if timeout.is_zero() || timeout > TIMEOUT_MAX {
                    return Err(Code::InvalidTransactionTimeout);
                }
                cluster.init_transactions(id, claimed, timeout)?
            }
        };
        Ok(Some(
            InitProducerIdResponse::default().with_producer_id(producer.id.into()).with_producer_epoch(producer.epoch),
        ))
    }

    fn refusal(&self, code: Code, version: i16) -> InitProducerIdResponse {
        InitProducerIdResponse::default().with_error_code(spelled(code, version >= 4).code()).with_producer_epoch(-1)
    }
}

fn additions(
    request: &AddPartitionsToTxnRequest,
    result: impl Fn(&str, i32) -> Result<(), Code>,
) -> AddPartitionsToTxnResponse {
    let topics = request.v3_and_below_topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(error_code(&result(&topic.name, index)))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}

impl Api for AddPartitionsToTxnRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<AddPartitionsToTxnResponse> {
        let id = &self.v3_and_below_transactional_id;
        let topics = &cluster.topics;
        let wanted = self.v3_and_below_topics.iter();
        let resolve =
            |name: &str, index| topics.resolve(name, index).map(|_| Participant::Partition(name.to_owned(), index));
        let resolved = wanted.flat_map(|topic| topic.partitions.iter().map(|&index| resolve(&topic.name, index)));
        // All are added or none.
        let Ok(partitions) = resolved.collect::<Result<Vec<_>, _>>() else {
            return Ok(Some(additions(self, |name, index| {
                topics.resolve(name, index).and(Err(Code::OperationNotAttempted))
            })));
        };
        cluster.check_transactional_id(call, id)?;
        let producer =
            ProducerIdentity { id: self.v3_and_below_producer_id.0, epoch: self.v3_and_below_producer_epoch };
        cluster.enlist(id, producer, partitions)?;
        Ok(Some(additions(self, |_, _| Ok(()))))
    }

    fn refusal(&self, code: Code, version: i16) -> AddPartitionsToTxnResponse {
        additions(self, |_, _| Err(spelled(code, version >= 2)))
    }
}

impl Api for AddOffsetsToTxnRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<AddOffsetsToTxnResponse> {
        cluster.check_transactional_id(call, &self.transactional_id)?;
        check_group_id(&self.group_id)?;
        let producer = ProducerIdentity { id: self.producer_id.0, epoch: self.producer_epoch };
        cluster.enlist(&self.transactional_id, producer, [Participant::Group(self.group_id.to_string())])?;
        Ok(Some(AddOffsetsToTxnResponse::default()))
    }

    fn refusal(&self, code: Code, version: i16) -> AddOffsetsToTxnResponse {
        AddOffsetsToTxnResponse::default().with_error_code(spelled(code, version >= 2).code())
    }
}

impl Api for EndTxnRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<EndTxnResponse> {
        cluster.check_transactional_id(call, &self.transactional_id)?;
        let producer = ProducerIdentity { id: self.producer_id.0, epoch: self.producer_epoch };
        let verdict = if self.committed { Marker::Commit } else { Marker::Abort };
        let protocol = if call.version() >= 5 { TransactionProtocol::V2 } else { TransactionProtocol::V1 };
        let next = cluster.end_transaction(&self.transactional_id, producer, verdict, protocol)?;
        Ok(Some(EndTxnResponse::default().with_producer_id(next.id.into()).with_producer_epoch(next.epoch)))
    }

    fn refusal(&self, code: Code, version: i16) -> EndTxnResponse {
        EndTxnResponse::default().with_error_code(spelled(code, version >= 2).code())
    }
}
