//! Transactions, under both protocols.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use oms_protocol::batch::Marker::{self, Abort, Commit};
use oms_protocol::version::TransactionProtocol;

use super::*;

const NOBODY: ProducerIdentity = ProducerIdentity::NONE;

impl Rig {
    fn init(&mut self, claimed: ProducerIdentity) -> Result<ProducerIdentity, Code> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(name(TRANSACTIONAL_ID)))
            .with_transaction_timeout_ms(10_000)
            .with_producer_id(claimed.id.into())
            .with_producer_epoch(claimed.epoch);
        let reply = self.ask(4, &request);
        code::check(reply.error_code)
            .map(|()| ProducerIdentity { id: reply.producer_id.0, epoch: reply.producer_epoch })
    }

    fn add_partition(&mut self, producer: ProducerIdentity) -> Result<(), Code> {
        let topic = AddPartitionsToTxnTopic::default().with_name(name(TOPIC)).with_partitions(vec![0]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(name(TRANSACTIONAL_ID))
            .with_v3_and_below_producer_id(producer.id.into())
            .with_v3_and_below_producer_epoch(producer.epoch)
            .with_v3_and_below_topics(vec![topic]);
        code::check(self.ask(3, &request).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)
    }

    fn write(&mut self, version: i16, producer: ProducerIdentity, sequence: i32) -> Result<i64, Code> {
        self.produce(version, 0, batch(producer, sequence, true))
    }

    fn end(&mut self, version: i16, producer: ProducerIdentity, verdict: Marker) -> Result<ProducerIdentity, Code> {
        let request = EndTxnRequest::default()
            .with_transactional_id(name(TRANSACTIONAL_ID))
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
            .with_committed(verdict == Commit);
        let reply = self.ask(version, &request);
        code::check(reply.error_code)
            .map(|()| ProducerIdentity { id: reply.producer_id.0, epoch: reply.producer_epoch })
    }

    fn commit_within(&mut self, producer: ProducerIdentity, generation: i32, offset: i64) -> Result<(), Code> {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(name(TOPIC)).with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(name(TRANSACTIONAL_ID))
            .with_group_id(name("group"))
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
            .with_generation_id(generation)
            .with_topics(vec![topic]);
        code::check(self.ask(5, &request).topics[0].partitions[0].error_code)
    }

    fn stable_offset(&mut self) -> Result<i64, Code> {
        let topic = OffsetFetchRequestTopic::default().with_name(name(TOPIC)).with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default().with_group_id(name("group")).with_topics(Some(vec![topic]));
        let answer = self.ask(7, &request.with_require_stable(true)).topics.remove(0).partitions.remove(0);
        code::check(answer.error_code).map(|()| answer.committed_offset)
    }

    fn latest(&mut self, isolation_level: i8) -> i64 {
        let partition = ListOffsetsPartition::default().with_timestamp(-1);
        let topic = ListOffsetsTopic::default().with_name(name(TOPIC)).with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        self.ask(6, &request.with_isolation_level(isolation_level)).topics[0].partitions[0].offset
    }

    fn aborted_from(&mut self, offset: i64) -> Vec<i64> {
        let aborted = self.fetch(&fetch_request([from_offset(offset)])).aborted_transactions;
        aborted.into_iter().flatten().map(|aborted| aborted.first_offset).collect()
    }
}

#[test]
fn an_open_transaction_holds_back_committed_readers_and_an_aborted_one_is_listed() {
    let mut rig = Rig::new();
    let producer = rig.init(NOBODY).unwrap();
    rig.fill(0, 1);
    rig.write(12, producer, 0).unwrap();
    rig.fill(0, 1);
    assert_eq!((rig.latest(1), rig.latest(0)), (1, 3));
    let waiting = rig.send(12, &fetch_request([from_offset(1)]).with_max_wait_ms(500));
    assert!(rig.reply(&waiting).is_none());

    rig.end(5, producer, Abort).unwrap();
    assert_eq!(base_offsets(records(&rig.reply(&waiting).unwrap().responses[0].partitions[0])), [1, 2, 3]);
    rig.fill(0, 1);
    assert_eq!((rig.aborted_from(0), rig.aborted_from(3), rig.aborted_from(4)), (vec![1], vec![1], vec![]));
}

#[test]
fn version_1_wants_partitions_added_and_keeps_its_epoch() {
    let mut rig = Rig::with(|settings| settings.transactions = TransactionProtocol::V1);
    let producer = rig.init(NOBODY).unwrap();
    assert_eq!(rig.end(4, producer, Commit), Err(Code::InvalidTxnState));
    assert_eq!(rig.write(10, producer, 0), Err(Code::InvalidTxnState));
    assert_eq!(rig.write(11, producer, 0), Err(Code::TransactionAbortable));
    for sequence in 0..2 {
        rig.add_partition(producer).unwrap();
        rig.write(11, producer, sequence).unwrap();
        rig.end(4, producer, Commit).unwrap();
    }
    assert!(rig.end(4, producer, Commit).is_ok());
    assert_eq!(rig.end(4, producer, Abort), Err(Code::InvalidTxnState));
}

#[test]
fn version_2_gives_each_transaction_an_epoch_and_knows_a_resent_end() {
    let mut rig = Rig::new();
    let first = rig.init(NOBODY).unwrap();
    assert_eq!(rig.write(12, first, 1), Err(Code::OutOfOrderSequenceNumber));
    rig.write(12, first, 0).unwrap();
    let second = rig.end(5, first, Commit).unwrap();
    assert_eq!(second, ProducerIdentity { epoch: 1, ..first });
    assert_eq!(rig.end(5, first, Commit), Ok(second));
    assert_eq!(rig.end(5, first, Abort), Err(Code::InvalidTxnState));
    assert_eq!(rig.write(12, first, 1), Err(Code::InvalidProducerEpoch));
    rig.write(12, second, 0).unwrap();
    assert_eq!(rig.end(5, first, Commit), Err(Code::ProducerFenced), "a late copy must not end the next one");
}

#[test]
fn epochs_run_out_into_a_new_producer_id() {
    let mut rig = Rig::new();
    let mut producer = rig.init(NOBODY).unwrap();
    while producer.epoch < i16::MAX - 1 {
        producer = rig.cluster.end_transaction(TRANSACTIONAL_ID, producer, Abort, TransactionProtocol::V2).unwrap();
    }
    rig.write(12, producer, 0).unwrap();
    let next = rig.end(5, producer, Commit).unwrap();
    assert!(next.id != producer.id && next.epoch == 0);
    assert_eq!(rig.end(5, producer, Commit), Ok(next));
    assert_eq!(rig.latest(1), 2);
}

#[test]
fn a_successor_aborts_and_fences_its_predecessor() {
    let mut rig = Rig::new();
    let zombie = rig.init(NOBODY).unwrap();
    rig.write(12, zombie, 0).unwrap();
    assert_eq!(rig.init(NOBODY), Err(Code::ConcurrentTransactions));
    let successor = rig.init(NOBODY).unwrap();
    assert_eq!(rig.aborted_from(0), [0]);
    assert_eq!(rig.write(12, zombie, 1), Err(Code::InvalidProducerEpoch));
    assert_eq!(rig.end(5, zombie, Commit), Err(Code::ProducerFenced));
    assert_eq!(rig.init(zombie), Err(Code::ProducerFenced));
    let bumped = rig.init(successor).unwrap();
    assert_eq!((bumped.epoch, rig.init(successor)), (successor.epoch + 1, Ok(bumped)));
}

#[test]
fn a_transaction_that_times_out_is_aborted() {
    let mut rig = Rig::new();
    let producer = rig.init(NOBODY).unwrap();
    rig.write(12, producer, 0).unwrap();
    rig.commit_within(producer, -1, 5).unwrap();
    rig.pass_ms(10_000);
    assert_eq!((rig.aborted_from(0), rig.stable_offset()), (vec![0], Ok(-1)));
    assert_eq!(rig.end(5, producer, Commit), Err(Code::InvalidTxnState));
}

#[test]
fn until_its_markers_land_a_transaction_is_busy_and_its_offsets_unstable() {
    let mut rig = Rig::new();
    rig.cluster.set_marker_delay(Duration::from_millis(20));
    let producer = rig.init(NOBODY).unwrap();
    assert_eq!(rig.commit_within(producer, 3, 5), Err(Code::IllegalGeneration));
    rig.commit_within(producer, -1, 5).unwrap();
    let next = rig.end(5, producer, Commit).unwrap();
    assert_eq!(rig.write(12, next, 0), Err(Code::ConcurrentTransactions));
    assert_eq!(rig.stable_offset(), Err(Code::UnstableOffsetCommit));
    rig.pass_ms(20);
    assert_eq!((rig.write(12, next, 0), rig.stable_offset()), (Ok(0), Ok(5)));
}

#[test]
fn the_aborted_index_goes_with_its_batches() {
    let mut rig = Rig::with(|settings| settings.memory_bytes_max = 12_500);
    let mut producer = rig.init(NOBODY).unwrap();
    for _ in 0..100 {
        rig.write(12, producer, 0).unwrap();
        producer = rig.end(5, producer, Abort).unwrap();
    }
    let log = rig.cluster.topics.named(TOPIC).and_then(|topic| topic.log(0)).unwrap();
    assert!((1..=10).contains(&log.aborted(0, i64::MAX).count()));
}

#[test]
fn before_3_6_a_late_write_follows_a_clients_abort_but_not_a_fence() {
    let mut rig = Rig::new();
    rig.cluster.behave_as(Release::V3_5);
    let first = rig.init(NOBODY).unwrap();
    rig.add_partition(first).unwrap();
    rig.end(3, first, Abort).unwrap();
    let second = rig.init(first).unwrap();
    assert_eq!(rig.write(9, first, 0), Ok(1), "the marker had the old epoch, and nothing asks the coordinator");
    assert_eq!(rig.latest(1), 1);

    rig.add_partition(second).unwrap();
    assert_eq!(rig.init(second), Err(Code::ConcurrentTransactions));
    assert_eq!(rig.write(9, second, 0), Err(Code::InvalidProducerEpoch));
    assert_eq!(rig.init(second), Err(Code::ProducerFenced), "the fence leaves no last epoch to claim");
    assert_eq!(rig.init(NOBODY).unwrap().epoch, second.epoch + 2);
}

#[test]
fn in_2_5_a_fenced_producer_can_claim_its_last_epoch() {
    let mut rig = Rig::new();
    rig.cluster.behave_as(Release::V2_5);
    let timeout = Duration::from_secs(10);
    let first = rig.cluster.init_transactions(TRANSACTIONAL_ID, None, timeout).unwrap();
    rig.cluster.enlist(TRANSACTIONAL_ID, first, []).unwrap();
    let mut claim = || rig.cluster.init_transactions(TRANSACTIONAL_ID, Some(first), timeout);
    assert_eq!(claim(), Err(Code::ConcurrentTransactions));
    assert_eq!(claim(), Ok(ProducerIdentity { epoch: 1, ..first }));
}
