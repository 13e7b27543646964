//! An inbox whose shard is played by the test.

use std::sync::Arc;
use std::task::Wake;

use super::*;
use crate::api::engine_handle::closed;
use crate::sim::allocator;

#[derive(Default)]
struct WakeCount(AtomicUsize);

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl WakeCount {
    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

fn offer(inbox: &Inbox, topic: &str, sender: &Waker) -> bool {
    inbox.offer(&Record::new(topic, &[7; 100]), sender).is_ready()
}

/// Returns how many records the submission had.
fn recycle(inbox: &Inbox, submission: Submission) -> usize {
    let Command::Send(chunks) = submission.command else { panic!("the submission has no records") };
    let records = chunks.records();
    inbox.recycle(chunks);
    inbox.release(submission.serial);
    records
}

#[test]
fn the_shard_is_woken_by_a_first_record_and_then_only_by_a_full_chunk() {
    let inbox = Inbox::default();
    let wakes = Arc::<WakeCount>::default();
    let reader = inbox.reader(wakes.clone().into());
    assert!(inbox.collect(&reader).is_none());
    assert!(offer(&inbox, "a", Waker::noop()));
    assert_eq!(wakes.get(), 1);
    assert_eq!(recycle(&inbox, inbox.collect(&reader).unwrap()), 1);

    assert!(inbox.take(&reader).is_none());
    let offers = (0..=CHUNK_RECORDS_MAX).take_while(|_| offer(&inbox, "a", Waker::noop()) && wakes.get() == 1).count();
    assert!(offers > 2_000, "{offers}");
    assert_eq!(wakes.get(), 2);
    assert_eq!(recycle(&inbox, inbox.take(&reader).unwrap()), offers);
}

#[test]
fn a_full_inbox_keeps_nothing_of_a_record_and_wakes_its_sender_once_there_is_room() {
    let inbox = Inbox::default();
    let reader = inbox.reader(Waker::noop().clone());
    let wakes = Arc::<WakeCount>::default();
    let sender = Waker::from(wakes.clone());
    let accepted = (0..1_000_000).take_while(|_| offer(&inbox, "a", &sender)).count();
    assert!(accepted <= CHUNKS_MAX * CHUNK_RECORDS_MAX);
    assert!(!offer(&inbox, "a", &sender));
    let first = recycle(&inbox, inbox.take(&reader).unwrap());
    assert!(!offer(&inbox, "a", Waker::noop()), "another sender has overtaken the one that waits");

    let taken: usize =
        std::iter::from_fn(|| inbox.collect(&reader)).map(|submission| recycle(&inbox, submission)).sum();
    assert_eq!(first + taken, accepted);
    assert_eq!(wakes.get(), 1);
}

#[test]
fn records_allocate_nothing_once_chunks_come_back_even_if_their_topics_alternate() {
    let inbox = Inbox::default();
    let reader = inbox.reader(Waker::noop().clone());
    let send = |records| {
        (0..records).for_each(|number| assert!(offer(&inbox, ["a", "b"][number % 2], Waker::noop())));
        assert_eq!(recycle(&inbox, inbox.collect(&reader).unwrap()), records);
    };
    send(2_000);
    let ((), for_one) = allocator::count(|| send(1));
    let ((), for_many) = allocator::count(|| send(2_000));
    assert_eq!(for_many, for_one);
}

#[test]
fn a_shard_that_was_written_off_leaves_records_to_its_successor() {
    let inbox = Inbox::default();
    let stalled = inbox.reader(Waker::noop().clone());
    inbox.write_off(&closed());
    let successor = inbox.reader(Waker::noop().clone());
    assert!(offer(&inbox, "a", Waker::noop()));
    assert!(inbox.collect(&stalled).is_none());
    drop(inbox.request(Command::Flush));
    assert!(inbox.take(&stalled).is_none());
    assert_eq!(recycle(&inbox, inbox.take(&successor).unwrap()), 1);
}
