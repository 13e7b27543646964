//! Produce. A batch is checked by its header and checksum, and its records are opened only if its topic has a rule
//! for them. The checks come in Kafka's order: a batch that is refused has joined its transaction, and one that was
//! written before can be refused when it comes again.

use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use oms_protocol::batch::{Batch, BatchError, Batches};
use oms_protocol::code::Code;
use oms_protocol::compression::Codec;

use super::api::{Api, Served};
use super::outbox::Call;
use super::topics::PartitionId;
use super::transaction_state::Participant;
use super::validation::{Rejection, check_records};
use super::{Cluster, Output};

const FIRST_ZSTD_VERSION: i16 = 7;
const FIRST_RECORD_ERRORS_VERSION: i16 = 8;
const FIRST_ABORTABLE_VERSION: i16 = 11;
const FIRST_IMPLICIT_ADD_VERSION: i16 = 12;

#[derive(Debug, Clone, Copy)]
struct Accepted {
    base_offset: i64,
    log_start_offset: i64,
}

impl Api for ProduceRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<ProduceResponse> {
        if !(-1..=1).contains(&self.acks) {
            return Err(Code::InvalidRequiredAcks);
        }
        let transactional_id = self.transactional_id.as_ref().map(|id| id.as_str());
        let reply =
            answer_each(self, call.version(), |topic, data| cluster.produce(call, transactional_id, topic, data));
        let throttle_time_ms = cluster.conditions.produce_quota.record(call, call.request_bytes, cluster.now);
        if self.takes_reply() {
            return Ok(Some(reply.with_throttle_time_ms(throttle_time_ms.max(cluster.conditions.throttle_time_ms))));
        }
        // Closing is the only way to tell a producer that reads no replies to refresh its metadata.
        let failed = reply.responses.iter().flat_map(|topic| &topic.partition_responses).any(|it| it.error_code != 0);
        cluster.outbox.push(call.connection, if failed { Output::Close } else { Output::Silence });
        Ok(None)
    }

    fn refusal(&self, code: Code, version: i16) -> ProduceResponse {
        answer_each(self, version, |_, _| Err(code.into()))
    }

    fn takes_reply(&self) -> bool {
        self.acks != 0
    }
}

fn answer_each(
    request: &ProduceRequest,
    version: i16,
    mut produce: impl FnMut(&str, &PartitionProduceData) -> Result<Accepted, Rejection>,
) -> ProduceResponse {
    let topics = request.topic_data.iter().map(|topic| {
        let partitions = topic.partition_data.iter().map(|data| {
            let answer = match produce(&topic.name, data) {
                Ok(accepted) => PartitionProduceResponse::default()
                    .with_base_offset(accepted.base_offset)
                    .with_log_start_offset(accepted.log_start_offset),
                Err(rejection) => rejected(rejection, version),
            };
            answer.with_index(data.index)
        });
        TopicProduceResponse::default().with_name(topic.name.clone()).with_partition_responses(partitions.collect())
    });
    ProduceResponse::default().with_responses(topics.collect())
}

fn rejected(rejection: Rejection, version: i16) -> PartitionProduceResponse {
    let answer = PartitionProduceResponse::default()
        .with_error_code(rejection.code.code())
        .with_base_offset(-1)
        .with_log_start_offset(-1);
    if version < FIRST_RECORD_ERRORS_VERSION {
        return answer;
    }
    let record_errors = rejection.record_errors.into_iter().map(|(index, message)| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(Some(message.into()))
    });
    answer.with_record_errors(record_errors.collect()).with_error_message(rejection.message.map(Into::into))
}

/// The one batch that `records` must be.
fn sole_batch(records: &[u8], version: i16) -> Result<Batch<'_>, Code> {
    let batch = match Batches::new(records).next() {
        Some(Ok(batch)) => batch,
        None | Some(Err(BatchError::Magic(_))) => return Err(Code::InvalidRecord),
        Some(Err(_)) => return Err(Code::CorruptMessage),
    };
    let header = &batch.header;
    let has_producer = header.producer.id >= 0;
    if batch.bytes().len() != records.len()
        || header.control
        || header.base_offset != 0
        || header.record_count - 1 != header.last_offset_delta
        || (has_producer && (header.base_sequence < 0 || header.producer.epoch < 0))
        || (header.transactional && !has_producer)
    {
        return Err(Code::InvalidRecord);
    }
    if header.codec == Codec::Zstd && version < FIRST_ZSTD_VERSION {
        return Err(Code::UnsupportedCompressionType);
    }
    Ok(batch)
}

impl Cluster {
    fn produce(
        &mut self,
        call: Call,
        transactional_id: Option<&str>,
        name: &str,
        data: &PartitionProduceData,
    ) -> Result<Accepted, Rejection> {
        let topic = self.topics.named(name)?;
        let log = topic.log(data.index)?;
        log.check_leader(call.node, -1)?;
        let partition = PartitionId { topic: topic.id, index: data.index };
        let log_start_offset = log.start_offset();
        let batch = sole_batch(data.records.as_deref().unwrap_or_default(), call.version())?;
        let header = &batch.header;

        let adds_itself = header.transactional && call.version() >= FIRST_IMPLICIT_ADD_VERSION;
        if header.transactional {
            let id = transactional_id.ok_or(Code::TransactionalIdAuthorizationFailed)?;
            if !self.conditions.skips_verification
                && self.topics.update(partition, |log| log.producers.needs_verification(header))??
            {
                let participant = Participant::Partition(name.to_owned(), data.index);
                let verdict = self.admit_write(id, header.producer, participant, adds_itself);
                verdict.map_err(|code| match code {
                    // Older producers know neither code, so they get one that they treat alike.
                    Code::ConcurrentTransactions if !adds_itself => Code::NotEnoughReplicas,
                    Code::TransactionAbortable if call.version() < FIRST_ABORTABLE_VERSION => Code::InvalidTxnState,
                    other => other,
                })?;
            }
        }
        self.check_batch(partition, &batch)?;
        let base_offset = match self.topics.update(partition, |log| log.producers.check(header, adds_itself))?? {
            Some(offset_of_original) => offset_of_original,
            None => self.topics.append(partition, &batch)?,
        };
        Ok(Accepted { base_offset, log_start_offset })
    }

    fn check_batch(&self, partition: PartitionId, batch: &Batch<'_>) -> Result<(), Rejection> {
        let topic = self.topics.with_id(partition.topic)?;
        if topic.is_internal() {
            return Err(Code::InvalidTopicException.into());
        }
        if batch.bytes().len() > topic.config.message_bytes_max.unwrap_or(self.settings.message_bytes_max) {
            return Err(Code::MessageTooLarge.into());
        }
        if !self.settings.discard {
            batch.verify().map_err(|_| Code::CorruptMessage)?;
        }
        check_records(topic, partition.index, batch, self.now.as_millis() as i64)
    }
}
