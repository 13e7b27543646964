//! Asks leaders where their logs start or end, for partitions without a usable offset.

use oms_protocol::code::Code;

use super::reading::{Lease, Place, Reading, Readings};
use crate::client::Client;
use crate::client::metadata::PartitionRef;
use crate::client::network::RequestOptions;
use crate::client::request::{EARLIEST, LATEST, LeaderRequests, ListOffsets, Outcome, Question, no_answer, no_leader};
use crate::config::Reset;
use crate::error::{Error, ErrorKind, Result};
use crate::stats::Count;

#[derive(Default)]
pub(super) struct Resets {
    requests: LeaderRequests<ListOffsets, (PartitionRef, Lease, Sought)>,
    /// If set, going back to the start of a log is an error, with this remedy.
    pub rereading_remedy: Option<&'static str>,
    /// Those that were deleted before they were read.
    pub skipped_offsets: u64,
}

/// A partition, and the timestamp to ask for.
type Lookup = (PartitionRef, i64, Sought);

/// What a lookup is for.
#[derive(Clone, Copy)]
enum Sought {
    /// The offset to read from.
    Start,
    /// The end of the log, to read from if every record is older than this time. It is looked up first, or a record
    /// that arrived between the two lookups would be skipped.
    End { time_ms: i64 },
    /// The first record that is young enough.
    Young { end: i64 },
}

impl Resets {
    pub fn turn(&mut self, client: &mut Client, readings: &mut Readings) -> Result<()> {
        let follow_ups = self.receive(client, readings)?;
        self.ask(client, readings, follow_ups)
    }

    fn ask(&mut self, client: &mut Client, readings: &mut Readings, mut wanted: Vec<Lookup>) -> Result<()> {
        for (partition, reading) in readings.unplaced() {
            if matches!(reading.place, Place::Committed | Place::Known)
                || reading.is_busy
                || !reading.backoff.elapsed(&mut client.context)
            {
                continue;
            }
            // The topic may have been made again, and then nothing is skipped or read twice.
            if reading.out_of_range.is_some_and(|answer| !client.metadata.is_fresher_than(answer.answered_at)) {
                continue;
            }
            let Some(to_start) = reading.resets_to_start(client.context.config.reset) else {
                let label = client.metadata.label(partition);
                let cause = format_args!("{label} has no usable offset, and auto.offset.reset is none");
                let error = Error::new(ErrorKind::Refused, cause, "Commit an offset, or allow a reset");
                return Err(match reading.out_of_range {
                    Some(answer) => error.with_code(Code::OffsetOutOfRange).at_offset(&label, answer.offset),
                    None => error.in_partition(&label),
                });
            };
            let sought = match (reading.place, client.context.config.reset) {
                (Place::Time(time_ms), _) => Sought::End { time_ms },
                (Place::Reset, Reset::ByDuration(age)) => {
                    let age_ms = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
                    Sought::End { time_ms: (client.now().millis() - age_ms).max(0) }
                }
                _ => Sought::Start,
            };
            wanted.push((partition, if to_start { EARLIEST } else { LATEST }, sought));
        }
        // Questions about one topic must be next to each other.
        wanted.sort_by_key(|(partition, ..)| *partition);
        let mut questions = Vec::new();
        for (partition, timestamp, sought) in wanted {
            let mut reading = readings.get_mut(partition).expect("it was just listed");
            match Question::about(client, partition, timestamp, (partition, reading.lease, sought)) {
                Some(question) => {
                    reading.is_busy = true;
                    questions.push(question);
                }
                None => {
                    reading.is_busy = false;
                    reading.ask_later(client, partition, no_leader());
                }
            }
        }
        let config = &client.context.config;
        let query = ListOffsets(config.isolation);
        let options = RequestOptions::quick(config);
        self.requests.ask(client, &query, options, questions);
        Ok(())
    }

    /// Returns the lookups that must follow. Their partitions stay busy.
    fn receive(&mut self, client: &mut Client, readings: &mut Readings) -> Result<Vec<Lookup>> {
        let mut follow_ups = Vec::new();
        for (question, outcome) in self.requests.receive(client)? {
            let (partition, lease, sought) = question.tag;
            let Some(mut reading) = readings.leased(partition, lease) else { continue };
            reading.is_busy = false;
            match outcome {
                Outcome::Answered(offset) => match (sought, offset) {
                    (Sought::End { time_ms }, Some(end)) => {
                        follow_ups.push((partition, time_ms, Sought::Young { end }));
                        reading.is_busy = true;
                    }
                    (_, Some(offset)) | (Sought::Young { end: offset }, None) => {
                        self.reset(client, partition, &mut reading, offset)?;
                    }
                    (_, None) => reading.ask_later(client, partition, no_answer()),
                },
                Outcome::Retry(obstacle) => reading.ask_later(client, partition, obstacle),
                Outcome::Refused(code) => {
                    let label = client.metadata.label(partition);
                    let error = Error::refused(format_args!("list the offsets of {label}"), code, None);
                    return Err(error.in_partition(&label));
                }
            }
        }
        Ok(follow_ups)
    }

    fn reset(
        &mut self,
        client: &mut Client,
        partition: PartitionRef,
        reading: &mut Reading,
        offset: i64,
    ) -> Result<()> {
        let label = client.metadata.label(partition);
        match reading.out_of_range.map(|answer| answer.offset) {
            None => {}
            Some(wanted) if offset < wanted => {
                let cause = format!(
                    "offset {wanted} is out of range in {label}: the log was cut short, or the topic was created again"
                );
                if let Some(remedy) = self.rereading_remedy.filter(|_| client.context.config.reset.goes_back()) {
                    // The owner still settles its work, which the same error would cut short if it came again.
                    reading.is_busy = true;
                    let error = Error::new(ErrorKind::Refused, cause, remedy).with_code(Code::OffsetOutOfRange);
                    return Err(error.at_offset(&label, wanted));
                }
                tracing::warn!("{cause}. Reading goes back to offset {offset}");
            }
            Some(wanted) => {
                let uncounted = offset.saturating_sub(wanted.max(reading.skipped_until)).max(0);
                reading.skipped_until = offset;
                self.skipped_offsets += uncounted as u64;
                client.context.stats[Count::SkippedOffsets] += uncounted as u64;
                let skipped = offset - wanted;
                tracing::warn!(
                    "offset {wanted} is out of range in {label}; reset to {offset}, which skips {skipped} offsets"
                );
            }
        }
        reading.out_of_range = None;
        reading.origin = Some(offset);
        reading.settle_at(offset);
        Ok(())
    }
}
