//! The consuming job: turns records into JSON Lines, and commits an offset only once its line is written.
//!
//! Lines go to the writing thread on a few pages that come back when written. While all are away, reading
//! waits and heartbeats go on.

use std::sync::mpsc::{self, Receiver, Sender};
use std::task::Waker;
use std::time::Duration;

use super::jsonl::LineWriter;
use crate::client::Client;
use crate::client::consumer::{Consumer, Flow, Membership, Offsets, Summons};
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::error::{Error, Result};
use crate::pipeline::{Format, Schemas};
use crate::shard::{Job, Orders, Status};
use crate::stats::{Count, Gauge};
use crate::time::Time;

const OUTPUT_LATE_AFTER: Duration = Duration::from_secs(2);
const PAGES: usize = 3;
const PAGE_BYTES: usize = 64 << 10;

/// Whole lines on their way out.
pub(crate) struct Page {
    pub text: Vec<u8>,
    is_written: bool,
    /// Takes the memory of a written page, and `None` for one that was not written.
    home: Sender<Option<Vec<u8>>>,
    waker: Waker,
}

impl Page {
    /// Tells the shard that the lines are written. If a page is dropped instead, the shard commits what was written
    /// before it, leaves its group and ends.
    pub fn acknowledge(mut self) {
        self.is_written = true;
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let text = std::mem::take(&mut self.text);
        if self.home.send(self.is_written.then_some(text)).is_ok() {
            self.waker.wake_by_ref();
        }
    }
}

#[derive(Clone)]
pub(crate) struct PrinterPlan {
    pub topic: String,
    pub membership: Membership,
    pub format: Format,
    pub schemas: Schemas,
    /// Without one, records are only decoded and counted.
    pub outlet: Option<Sender<Page>>,
    pub records_max: Option<u64>,
}

pub(crate) struct Printer {
    consumer: Consumer,
    lines: LineWriter,
    plan: PrinterPlan,
    pages: Pages,
    /// Positions, and how many pages must have come back before they may be committed.
    checkpoint: Option<(u64, Offsets)>,
    commit_due: Time,
    is_leaving: bool,
    /// When a page last came back, or none was away.
    output_moved_at: Time,
    output_wait: Wait,
}

struct Pages {
    current: Vec<u8>,
    blank: Vec<Vec<u8>>,
    sent: u64,
    written: u64,
    /// Once a page has come back unwritten, no later one is written.
    is_output_gone: bool,
    home: Sender<Option<Vec<u8>>>,
    returned: Receiver<Option<Vec<u8>>>,
    waker: Waker,
}

impl Pages {
    fn collect(&mut self) {
        for text in self.returned.try_iter() {
            let Some(mut text) = text else {
                self.is_output_gone = true;
                continue;
            };
            text.clear();
            text.shrink_to(2 * PAGE_BYTES);
            self.blank.push(text);
            self.written += 1;
        }
    }

    /// Returns false if the current page has lines, and there is no blank one to take its place.
    fn send(&mut self, outlet: Option<&Sender<Page>>) -> bool {
        let Some(outlet) = outlet.filter(|_| !self.current.is_empty()) else { return true };
        let Some(blank) = self.blank.pop() else { return false };
        self.sent += 1;
        // If the writer has gone, the page is dropped here.
        let _ = outlet.send(Page {
            text: std::mem::replace(&mut self.current, blank),
            is_written: false,
            home: self.home.clone(),
            waker: self.waker.clone(),
        });
        true
    }

    /// How many pages hold the lines so far.
    fn used(&self) -> u64 {
        self.sent + u64::from(!self.current.is_empty())
    }
}

impl Printer {
    pub fn new(client: &mut Client, plan: PrinterPlan, waker: Waker) -> Result<Self> {
        let (home, returned) = mpsc::channel();
        Ok(Self {
            consumer: Consumer::new(client, &[&plan.topic], &plan.membership)?,
            lines: LineWriter::new(plan.format, &plan.schemas, client.context.config.receive_bytes_max),
            plan,
            pages: Pages {
                current: Vec::new(),
                blank: vec![Vec::new(); PAGES],
                sent: 0,
                written: 0,
                is_output_gone: false,
                home,
                returned,
                waker,
            },
            checkpoint: None,
            commit_due: Time::default(),
            is_leaving: false,
            output_moved_at: Time::default(),
            output_wait: Wait::default(),
        })
    }

    /// Takes back the pages that are written, and waits with a reason if none has been for a while.
    fn watch_output(&mut self, client: &mut Client) {
        let was_idle = self.pages.written == self.pages.sent;
        let written_before = self.pages.written;
        self.pages.collect();
        if was_idle || self.pages.written > written_before {
            self.output_moved_at = client.now();
            self.output_wait.end();
        } else if !self.output_wait.is_waiting()
            && client.context.clock.reached(self.output_moved_at + OUTPUT_LATE_AFTER)
        {
            let obstacle = Obstacle::new("it takes no more lines", "Check the program or the disk behind it");
            self.output_wait.note_since(
                self.output_moved_at,
                &mut client.context,
                Reason::Output,
                "standard output",
                obstacle,
            );
        }
    }

    fn print(&mut self, client: &mut Client) -> Result<()> {
        let (plan, records_max) = (&self.plan, self.plan.records_max.unwrap_or(u64::MAX));
        self.consumer.deliver(client, |client, fetched| {
            if self.pages.current.len() >= PAGE_BYTES && !self.pages.send(plan.outlet.as_ref()) {
                return Ok(Flow::Later);
            }
            let record = &fetched.record;
            let is_decoded = match plan.outlet {
                Some(_) => self.lines.write(&mut self.pages.current, &plan.topic, fetched.partition.index, record),
                None => self.lines.decoder.decode(&plan.topic, fetched.partition.index, *record).is_ok(),
            };
            let stats = &mut client.context.stats;
            stats[Count::Consumed] += 1;
            stats[Count::ConsumedBytes] += record.payload_len() as u64;
            stats[Count::Undecodable] += u64::from(!is_decoded);
            Ok(if stats[Count::Consumed] < records_max { Flow::Taken } else { Flow::TakenLast })
        })
    }

    /// Returns whether all that was read is written and committed, or never will be.
    fn commit(&mut self, client: &mut Client, is_urgent: bool) -> bool {
        if self.consumer.credentials().is_none() {
            self.checkpoint = None;
            return self.pages.written == self.pages.used() || self.pages.is_output_gone;
        }
        let is_idle = self.checkpoint.is_none() && !self.consumer.is_committing();
        if is_idle && (is_urgent || client.context.clock.reached(self.commit_due)) && self.consumer.has_uncommitted() {
            self.checkpoint = Some((self.pages.used(), self.consumer.uncommitted()));
            self.commit_due = client.now() + client.context.config.commit_interval;
        }
        if let Some((_, offsets)) = self.checkpoint.take_if(|(pages, _)| *pages <= self.pages.written) {
            self.consumer.commit(client, offsets);
        }
        if self.pages.is_output_gone {
            return !self.consumer.is_committing();
        }
        is_idle && !self.consumer.has_uncommitted()
    }
}

impl Job for Printer {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if let Some(ends) = &orders.ends {
            self.consumer.bound(client, ends);
        }
        self.watch_output(client);
        if self.pages.written < self.pages.used() {
            self.consumer.note_progress(client);
        }
        self.consumer.receive(client)?;
        let has_enough =
            |client: &Client| self.plan.records_max.is_some_and(|max| client.context.stats[Count::Consumed] >= max);
        let is_stopping =
            orders.stop_by.is_some() || self.is_leaving || self.pages.is_output_gone || has_enough(client);
        let printed = if is_stopping { Ok(()) } else { self.print(client) };
        self.pages.send(self.plan.outlet.as_ref());
        printed?;

        let (is_done, summons) = (is_stopping || self.consumer.is_at_end(), self.consumer.summons());
        let is_settled = self.commit(client, is_done || summons.is_some());
        if is_done && is_settled {
            self.is_leaving = true;
            return Ok(if self.consumer.leave(client) { Status::Finished } else { Status::Running });
        }
        if summons == Some(Summons::Evicted) || summons.is_some() && is_settled {
            self.consumer.rejoin(client);
        }
        if !is_done {
            self.consumer.fetch(client);
        }
        client.context.stats[Gauge::Ready] = self.consumer.is_settled().into();
        client.context.stats[Gauge::Lag] = self.consumer.lag();
        client.context.stats[Gauge::HeldBack] = self.consumer.held_back();
        Ok(Status::Running)
    }

    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}
}
