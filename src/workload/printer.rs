//! The consuming job: turns records into lines, and commits an offset only once its line is written.
//!
//! Lines go to the writing thread on a few pages that come back when written. While all are away, reading
//! waits and heartbeats go on.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::client::Client;
use crate::client::consumer::{Checkpoint, Consumer, Flow, Membership, TopicPattern};
use crate::client::metadata::PartitionRef;
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::error::{Error, Result};
use crate::format::jsonl::{LineWriter, Naming};
use crate::format::registry::SchemaWaits;
use crate::format::{Layout, RecordFormat};
use crate::rules::{Condition, Filter};
use crate::shard::{Job, JobState, Orders, Status};
use crate::stats::Count;
use crate::time::Time;

const OUTPUT_LATE_AFTER: Duration = Duration::from_secs(2);
const PAGES: usize = 3;
const PAGE_BYTES: usize = 64 << 10;

/// Whoever writes a printer's pages. It sees to a turn when one comes back.
pub(crate) trait Outlet {
    fn write(&mut self, page: Vec<u8>);

    /// Pages come back in the order that they went.
    fn next_returned(&mut self) -> Option<Returned>;
}

pub(crate) enum Returned {
    Written(Vec<u8>),
    /// The output is gone. The printer commits what was written before, leaves its group and ends.
    Unwritten,
}

#[derive(Clone)]
pub(crate) struct PrinterPlan {
    pub topics: Vec<String>,
    /// One for each topic, or none.
    pub weights: Vec<u32>,
    pub membership: Membership,
    pub format: RecordFormat,
    pub naming: Naming,
    pub records_max: Option<u64>,
    pub choice: Choice,
    /// In place of JSON Lines.
    pub layout: Option<Layout>,
}

/// Which records are printed. By default, all from where `auto.offset.reset` says.
#[derive(Clone, Default)]
pub(crate) struct Choice {
    /// Adds topics as they are created.
    pub pattern: Option<TopicPattern>,
    /// By topic and index, for this shard's partitions. `None` leaves the start to `auto.offset.reset`.
    pub starts: BTreeMap<(String, i32), Option<i64>>,
    pub condition: Option<Condition>,
}

pub(crate) struct Printer {
    consumer: Consumer,
    filter: Option<Filter>,
    lines: LineWriter,
    schema_waits: SchemaWaits,
    plan: PrinterPlan,
    pages: Pages,
    /// The records printed, by this job and its predecessors.
    taken: u64,
    /// When a page last came back, or none was away.
    output_moved_at: Time,
    output_wait: Wait,
}

struct Pages {
    current: Vec<u8>,
    blank: Vec<Vec<u8>>,
    /// For each page that is away, in order: where reading stood after its last line.
    away: VecDeque<Checkpoint>,
    /// Once a page has come back unwritten, no later one is written.
    is_output_gone: bool,
    /// Without one, records are only decoded and counted.
    outlet: Option<Box<dyn Outlet>>,
}

impl Pages {
    /// Takes back the pages that have been written, which finishes their records.
    fn collect(&mut self, consumer: &mut Consumer) {
        while let Some(returned) = self.outlet.as_mut().and_then(|outlet| outlet.next_returned()) {
            let Returned::Written(mut text) = returned else {
                self.is_output_gone = true;
                continue;
            };
            text.clear();
            text.shrink_to(2 * PAGE_BYTES);
            self.blank.push(text);
            if let Some(checkpoint) = self.away.pop_front().filter(|_| !self.is_output_gone) {
                consumer.finish(&checkpoint);
            }
        }
    }

    /// Sends the current page, if it has lines and there is a blank one to take its place.
    fn send(&mut self, consumer: &mut Consumer) {
        let Some(outlet) = self.outlet.as_mut().filter(|_| !self.current.is_empty()) else { return };
        let Some(blank) = self.blank.pop() else { return };
        self.away.push_back(consumer.checkpoint());
        outlet.write(std::mem::replace(&mut self.current, blank));
    }

    fn is_current_full(&self) -> bool {
        self.current.len() >= PAGE_BYTES
    }

    fn are_all_written(&self) -> bool {
        self.away.is_empty() && self.current.is_empty()
    }
}

impl Printer {
    pub fn new(client: &mut Client, plan: PrinterPlan, outlet: Option<Box<dyn Outlet>>) -> Result<Self> {
        let mut consumer =
            Consumer::new(client, &Vec::from_iter(plan.topics.iter().map(String::as_str)), &plan.membership)?;
        consumer.set_weights(client, &plan.weights)?;
        if let Some(pattern) = &plan.choice.pattern {
            consumer.watch(client, pattern.clone());
        }
        for ((name, index), start) in &plan.choice.starts {
            let partition = PartitionRef { topic: client.metadata.expect(name)?, index: *index };
            match start {
                Some(_) => consumer.assign(client, partition, *start),
                None => consumer.assign_where_left(client, partition),
            }
        }
        let bytes_max = client.context.config.receive_bytes_max;
        Ok(Self {
            consumer,
            filter: plan.choice.condition.clone().map(|condition| Filter::new(condition, &plan.format, bytes_max)),
            lines: LineWriter::new(&plan.format, plan.naming.clone(), bytes_max),
            schema_waits: SchemaWaits::default(),
            plan,
            pages: Pages {
                current: Vec::new(),
                blank: vec![Vec::new(); PAGES],
                away: VecDeque::new(),
                is_output_gone: false,
                outlet,
            },
            taken: 0,
            output_moved_at: Time::default(),
            output_wait: Wait::default(),
        })
    }

    /// Counts the records that predecessors have `taken` towards the plan.
    pub fn after(self, taken: u64) -> Self {
        Self { taken, ..self }
    }

    /// Takes back the pages that are written, and waits with a reason if none has been for a while.
    fn watch_output(&mut self, client: &mut Client) {
        let was_idle = self.pages.away.is_empty();
        let away_before = self.pages.away.len();
        self.pages.collect(&mut self.consumer);
        if was_idle || self.pages.away.len() < away_before {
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

    fn has_enough(&self) -> bool {
        self.plan.records_max.is_some_and(|max| self.taken >= max)
    }

    /// Fills pages while there are records and blank pages.
    fn print(&mut self, client: &mut Client) -> Result<()> {
        loop {
            if self.pages.is_current_full() {
                self.pages.send(&mut self.consumer);
            }
            if self.pages.is_current_full() || self.has_enough() {
                return Ok(());
            }
            match (self.filter.is_none() && self.plan.layout.is_none(), self.pages.outlet.is_none()) {
                (true, true) => self.fill_page::<true, true>(client)?,
                (true, false) => self.fill_page::<true, false>(client)?,
                (false, _) => self.fill_page::<false, false>(client)?,
            }
            if !self.pages.is_current_full() {
                return Ok(());
            }
        }
    }

    /// A plain run has no condition and no layout. It gets a loop of its own, which does not pay for them, and so does
    /// a plain run that prints nothing.
    #[inline(never)]
    fn fill_page<const IS_PLAIN: bool, const IS_QUIET: bool>(&mut self, client: &mut Client) -> Result<()> {
        let plan = &self.plan;
        let records_max = plan.records_max.unwrap_or(u64::MAX);
        let is_guessed = matches!(plan.naming, Naming::Guessed { .. });
        self.consumer.deliver(client, |client, fetched| {
            let record = &fetched.record;
            let page = self.pages.outlet.is_some().then_some(&mut self.pages.current);
            let topic = client.metadata.name(fetched.partition.topic);
            let index = fetched.partition.index;
            let finding = self.filter.as_mut().filter(|_| !IS_PLAIN).map(|filter| {
                if is_guessed {
                    filter.guess_format(record);
                }
                filter.test(topic, index, record)
            });
            let printed = match (finding.transpose(), page, plan.layout.as_ref().filter(|_| !IS_PLAIN)) {
                (Ok(Some(finding)), ..) if !finding.matches => {
                    let stats = &mut client.context.stats;
                    stats[Count::Consumed] += 1;
                    stats[Count::Unmatched] += 1;
                    stats[Count::ConsumedBytes] += record.payload_len() as u64;
                    stats[Count::Undecodable] += u64::from(!finding.is_decoded && !is_guessed);
                    return Ok(Flow::Taken);
                }
                (Ok(_), ..) if IS_QUIET => self.lines.check(topic, index, record),
                (Ok(_), Some(page), Some(layout)) => self.lines.write_as(layout, page, topic, index, record),
                (Ok(_), page, _) => self.lines.write(page, topic, index, record),
                (Err(awaited), ..) => Err(awaited),
            };
            let is_decoded = match printed {
                Ok(is_decoded) => is_decoded,
                Err(awaited) => {
                    self.schema_waits.hold(fetched.partition, *awaited);
                    return Ok(Flow::Later);
                }
            };
            let age_ms = client.now().millis().saturating_sub(record.timestamp_ms);
            let stats = &mut client.context.stats;
            if plan.topics.len() > 1 {
                stats.record_age(topic, age_ms, 1);
            }
            stats[Count::Consumed] += 1;
            stats[Count::ConsumedBytes] += record.payload_len() as u64;
            stats[Count::Undecodable] += u64::from(!is_decoded);
            self.taken += 1;
            let is_last = self.taken >= records_max || self.pages.is_current_full();
            Ok(if is_last { Flow::TakenLast } else { Flow::Taken })
        })
    }

    fn commit_if_due(&mut self, client: &mut Client, is_done: bool) {
        let is_wanted = self.consumer.identity().is_some() && self.consumer.has_uncommitted();
        if is_wanted && !self.consumer.is_committing() && (is_done || self.consumer.is_commit_due(client)) {
            if self.pages.are_all_written() {
                // This also covers offsets that gave no line, such as those of markers.
                self.consumer.finish_all();
            }
            self.consumer.commit(client);
        }
    }
}

impl Job for Printer {
    fn turn(&mut self, client: &mut Client, orders: &Orders) -> Result<Status> {
        if let Some(ends) = &orders.ends {
            self.consumer.bound(client, ends);
        }
        self.watch_output(client);
        if !self.pages.are_all_written() {
            self.consumer.note_progress(client);
        }
        self.consumer.receive(client)?;
        let is_stopping = orders.stop_by.is_some() || self.pages.is_output_gone;
        let printed = if is_stopping { Ok(()) } else { self.print(client) };
        self.pages.send(&mut self.consumer);
        printed?;
        self.schema_waits.steer(client, &mut self.consumer);

        let is_done = is_stopping || self.has_enough() || self.consumer.is_at_end() || self.consumer.is_leaving();
        self.commit_if_due(client, is_done);
        self.consumer.report_lag(client);
        if is_done {
            if self.pages.is_output_gone {
                self.consumer.give_up_unfinished();
            }
            let is_output_settled = self.pages.are_all_written() || self.pages.is_output_gone;
            let is_over = is_output_settled && self.consumer.leave(client);
            return Ok(if is_over { Status::Finished } else { Status::Running });
        }
        self.consumer.send(client);
        Ok(Status::Running)
    }

    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}

    fn state(&self) -> JobState {
        JobState { is_ready: self.consumer.is_settled(), taken: self.taken, ..JobState::default() }
    }
}
