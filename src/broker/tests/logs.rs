//! Producing, fetching and the memory cap.

use super::*;

fn idempotent(epoch: i16, sequence: i32) -> Vec<u8> {
    batch(ProducerIdentity { id: 1, epoch }, sequence, false)
}

#[test]
fn only_the_last_five_batches_are_known_as_duplicates() {
    let mut rig = Rig::new();
    for sequence in 0..6 {
        assert_eq!(rig.produce(12, 0, idempotent(0, sequence)), Ok(sequence.into()));
    }
    assert_eq!(rig.produce(12, 0, idempotent(0, 1)), Ok(1));
    assert_eq!(rig.produce(12, 0, idempotent(0, 0)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(rig.produce(12, 0, idempotent(0, 7)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(rig.stored(0).len(), 6);
}

#[test]
fn a_new_producer_starts_anywhere_and_a_new_epoch_at_zero() {
    let mut rig = Rig::new();
    assert_eq!(rig.produce(12, 0, idempotent(0, i32::MAX)), Ok(0));
    assert_eq!(rig.produce(12, 0, idempotent(0, 0)), Ok(1));
    assert_eq!(rig.produce(12, 0, idempotent(1, 1)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(rig.produce(12, 0, idempotent(1, 0)), Ok(2));
    assert_eq!(rig.produce(12, 0, idempotent(0, 1)), Err(Code::InvalidProducerEpoch));
}

#[test]
fn bad_batches_are_refused() {
    let mut rig = Rig::new();
    let mut flipped = plain_batch();
    flipped[100] ^= 1;
    assert_eq!(rig.produce(12, 0, flipped), Err(Code::CorruptMessage));
    assert_eq!(rig.produce(12, 0, plain_batch().repeat(2)), Err(Code::InvalidRecord));
    assert_eq!(rig.produce(12, 0, Vec::new()), Err(Code::InvalidRecord));
    assert_eq!(rig.produce(12, -1, plain_batch()), Err(Code::UnknownTopicOrPartition));
    let mut rig = Rig::with(|settings| settings.message_bytes_max = 1000);
    assert_eq!(rig.produce(12, 0, plain_batch()), Err(Code::MessageTooLarge));
}

#[test]
fn acks_zero_is_silent_unless_it_fails() {
    let mut rig = Rig::new();
    for (partition, expected) in [(0, Output::Silence), (9, Output::Close)] {
        let sent = rig.send(12, &produce_request(partition, plain_batch()).with_acks(0));
        assert_eq!(rig.output(sent.connection), Some(expected));
    }
}

#[test]
fn discarding_checks_sequences_and_stores_nothing() {
    let mut rig = Rig::with(|settings| settings.discard = true);
    assert_eq!(rig.produce(12, 0, idempotent(0, 0)), Ok(0));
    assert_eq!(rig.produce(12, 0, idempotent(0, 1)), Ok(1));
    assert_eq!(rig.produce(12, 0, idempotent(0, 3)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(rig.cluster.topics.memory_bytes(), 0);
}

#[test]
fn a_fetch_waits_for_min_bytes_or_its_deadline() {
    let mut rig = Rig::new();
    let waiting = rig.send(12, &fetch_request([from_offset(0)]).with_max_wait_ms(500).with_min_bytes(1500));
    rig.fill(0, 1);
    assert!(rig.reply(&waiting).is_none());
    rig.fill(0, 1);
    assert_eq!(base_offsets(records(&rig.reply(&waiting).unwrap().responses[0].partitions[0])), [0, 1]);

    let request = fetch_request([from_offset(2)]).with_max_wait_ms(500);
    let waiting = rig.send(12, &request);
    let abandoned = rig.send(12, &request);
    rig.cluster.disconnect(abandoned.connection);
    rig.pass_ms(499);
    assert!(rig.reply(&waiting).is_none());
    rig.pass_ms(1);
    assert!(rig.reply(&waiting).is_some() && rig.reply(&abandoned).is_none());
    assert_eq!(rig.cluster.next_deadline(), None);
}

#[test]
fn the_first_batch_of_a_reply_is_whole_and_the_last_is_cut() {
    let mut rig = Rig::new();
    rig.fill(0, 3);
    rig.fill(1, 3);
    let mut lengths = |max_bytes| {
        let request = fetch_request([from_offset(0), from_offset(0).with_partition(1)]).with_max_bytes(max_bytes);
        rig.ask(12, &request).responses[0].partitions.iter().map(|data| records(data).len()).collect::<Vec<_>>()
    };
    let whole = plain_batch().len();
    assert_eq!(lengths(1), [whole, 0]);
    assert_eq!(lengths(5000), [3 * whole, 5000 - 3 * whole]);
}

#[test]
fn a_moved_leader_turns_away_old_beliefs() {
    let mut rig = Rig::with_two_nodes();
    let waiting = rig.send(12, &fetch_request([from_offset(0)]).with_max_wait_ms(500));
    rig.cluster.move_leader(TOPIC, 0, 2);
    assert_eq!(rig.reply(&waiting).unwrap().responses[0].partitions[0].error_code, Code::NotLeaderOrFollower.code());
    assert_eq!(rig.produce(12, 0, plain_batch()), Err(Code::NotLeaderOrFollower));
    rig.node = 2;
    for (epoch, expected) in [(0, Err(Code::FencedLeaderEpoch)), (1, Ok(())), (2, Err(Code::UnknownLeaderEpoch))] {
        let data = rig.fetch(&fetch_request([from_offset(0).with_current_leader_epoch(epoch)]));
        assert_eq!(code::check(data.error_code), expected);
    }
}

#[test]
fn truncation_shows_as_a_diverging_epoch_and_rewinds_sequences() {
    let mut rig = Rig::new();
    for sequence in 0..4 {
        rig.produce(12, 0, idempotent(0, sequence)).unwrap();
    }
    rig.cluster.truncate(TOPIC, 0, 2);
    let data = rig.fetch(&fetch_request([from_offset(4).with_last_fetched_epoch(0)]));
    assert_eq!((data.error_code, data.diverging_epoch.epoch, data.diverging_epoch.end_offset), (0, 0, 2));
    assert_eq!(rig.fetch(&fetch_request([from_offset(4)])).error_code, Code::OffsetOutOfRange.code());
    assert_eq!(rig.produce(12, 0, idempotent(0, 4)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(rig.produce(12, 0, idempotent(0, 2)), Ok(2));
}

#[test]
fn the_cap_drops_what_is_consumed_before_what_is_older() {
    // Room for ten batches.
    let mut rig = Rig::with(|settings| settings.memory_bytes_max = 12_500);
    rig.fill(1, 4);
    rig.fill(0, 6);
    rig.fetch(&fetch_request([from_offset(6)]));
    rig.fill(1, 1);
    assert_eq!((rig.stored(0)[0], rig.stored(1)[0]), (1, 0), "without a group, fetching consumes");

    rig.commit("fast", "", -1, 6).unwrap();
    rig.commit("slow", "", -1, 2).unwrap();
    rig.fill(1, 1);
    assert!(!rig.cluster.warned_of_loss);
    rig.fill(1, 1);
    assert_eq!((rig.stored(0)[0], rig.stored(1)[0]), (2, 1), "the slowest group holds back partition 0");
    assert!(rig.cluster.warned_of_loss);
}
