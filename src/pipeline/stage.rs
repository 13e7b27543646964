//! One record's way through the router: decode, process, retry, and append to its route or to the error topic.
//!
//! A record that must wait, for a retry or for room, is not taken. Those behind it wait too, which keeps the order.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use oms_protocol::batch::NewRecord;
use oms_protocol::compression::Codec;
use oms_protocol::wire::Encode;

use super::plan::Probation;
use super::provenance::{Cause, Source, Stamper};
use super::refusals::Refusals;
use super::{Failure, Processor, RouterPlan, Verdict};
use crate::client::consumer::{Fetched, Flow};
use crate::client::metadata::{PartitionRef, TopicRef, check_topic_name};
use crate::client::producer::{Placement, Producer, Refusal};
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::client::{Backoff, Client};
use crate::control::Breaker;
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::format::registry::SchemaWaits;
use crate::format::{Decoder, Message, Undecoded};
use crate::stats::Count;

/// Brokers refuse writes to these, or under one client id take them and corrupt themselves.
const INTERNAL_TOPICS: [&str; 4] =
    ["__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"];

/// Where a stage puts records: a producer, or the notes of a dry run.
pub(super) trait Output {
    fn append(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        record: &NewRecord<'_, impl Encode>,
    ) -> Result<(), Refusal>;

    /// Names a codec in which to try a record that is too large without.
    fn set_spare_codec(&mut self, codec: Codec);

    /// Whether all that was appended has been acknowledged.
    fn is_idle(&self) -> bool;
}

impl Output for Producer {
    #[inline(always)]
    fn append(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        placement: Placement,
        record: &NewRecord<'_, impl Encode>,
    ) -> Result<(), Refusal> {
        Producer::append(self, client, topic, placement, record, 0)
    }

    #[inline(always)]
    fn set_spare_codec(&mut self, codec: Codec) {
        Producer::set_spare_codec(self, codec);
    }

    fn is_idle(&self) -> bool {
        Producer::is_idle(self)
    }
}

/// Records by where they went, until their transaction ends.
#[derive(Default)]
pub(super) struct Tally {
    /// By [`TopicRef`].
    pub by_topic: Vec<(Option<TopicRef>, u64)>,
    pub records: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    fn add(&mut self, topic: Option<TopicRef>, fetched: &Fetched<'_>) {
        self.records += 1;
        self.bytes += fetched.record.payload_len() as u64;
        let Some(topic) = topic else { return self.dropped += 1 };
        if self.by_topic.len() <= topic.index() {
            self.by_topic.resize(topic.index() + 1, (None, 0));
        }
        self.by_topic[topic.index()] = (Some(topic), self.by_topic[topic.index()].1 + 1);
    }

    pub fn clear(&mut self) {
        self.by_topic.clear();
        *self = Self { by_topic: std::mem::take(&mut self.by_topic), ..Self::default() };
    }
}

/// What is known of the record at the head of the line, if it has been there before.
struct Head {
    at: (PartitionRef, i64),
    /// A topic that was made again has other records at the same offsets.
    incarnation: u32,
    attempts: u32,
    backoff: Backoff,
    /// Kept so that waiting for room does not call the processor again.
    fate: Option<Fate>,
}

enum Fate {
    Send(TopicRef),
    Drop,
    DeadLetter(Cause, Box<dyn Display>),
}

pub(super) struct Stage {
    processor: Box<dyn Processor>,
    attempts_max: u32,
    input: String,
    errors: Option<TopicRef>,
    pub breaker: Breaker,
    pub probation: Option<Probation>,
    pub refusals: Refusals,
    /// Stands while the processor keeps failing on the record at the head.
    pub wait: Wait,
    pub schema_waits: SchemaWaits,
    head: Option<Head>,
    decoder: Decoder,
    stamper: Stamper,
}

impl Stage {
    pub fn new(
        client: &mut Client,
        plan: &RouterPlan,
        probation: Option<Probation>,
        processor: Box<dyn Processor>,
    ) -> Result<Self> {
        for topic in &plan.outputs {
            client.metadata.expect(topic)?;
        }
        Ok(Self {
            processor,
            attempts_max: plan.attempts_max,
            input: plan.input.clone(),
            errors: plan.errors.as_deref().map(|topic| client.metadata.expect(topic)).transpose()?,
            breaker: Breaker::default(),
            probation,
            refusals: Refusals::default(),
            wait: Wait::default(),
            schema_waits: SchemaWaits::default(),
            head: None,
            decoder: Decoder::new(&plan.format, client.context.config.receive_bytes_max),
            stamper: Stamper::new(&plan.group),
        })
    }

    /// How long a turn may spend on records, if that needs watching.
    pub fn time_slice(&self) -> Option<Duration> {
        self.processor.may_block().then_some(Duration::from_millis(10))
    }

    #[inline]
    pub fn pass(
        &mut self,
        client: &mut Client,
        producer: &mut impl Output,
        tally: &mut Tally,
        fetched: &Fetched<'_>,
    ) -> Result<Flow> {
        let at = (fetched.partition, fetched.record.offset);
        let incarnation = client.metadata.topic(fetched.partition.topic).incarnation;
        let fresh = Head { at, incarnation, attempts: 0, backoff: Backoff::default(), fate: None };
        let mut head =
            self.head.take().filter(|head| (head.at, head.incarnation) == (at, incarnation)).unwrap_or(fresh);
        // What fitted the input only in its codec may fit an output only so.
        producer.set_spare_codec(fetched.codec);
        let flow = self.advance(client, producer, tally, fetched, &mut head)?;
        if flow == Flow::Later {
            self.head = Some(head);
            return Ok(flow);
        }
        self.wait.end();
        Ok(if self.refusals.has_met_one { Flow::TakenLast } else { flow })
    }

    #[inline]
    fn advance(
        &mut self,
        client: &mut Client,
        producer: &mut impl Output,
        tally: &mut Tally,
        fetched: &Fetched<'_>,
        head: &mut Head,
    ) -> Result<Flow> {
        let record = fetched.record;
        let placement = Placement::Following(fetched.partition.index);
        if head.fate.is_none() {
            self.decoder.forget();
        }
        let mut message = match self.decoder.resume(&self.input, fetched.partition.index, record) {
            Ok(message) => message,
            Err(Undecoded::NotYet(awaited)) => {
                self.schema_waits.hold(fetched.partition, *awaited);
                return Ok(Flow::Later);
            }
            Err(Undecoded::Invalid(flaw)) => {
                return self.dead_letter(client, producer, tally, fetched, (Cause::Undecodable, &flaw, 0));
            }
        };
        if head.fate.is_none() {
            if !head.backoff.elapsed(&mut client.context) || !self.breaker.admits(&mut client.context.clock) {
                return Ok(Flow::Later);
            }
            let mut call = Call {
                breaker: &mut self.breaker,
                wait: &mut self.wait,
                probation: self.probation.as_ref(),
                attempts_max: self.attempts_max,
                input: &self.input,
            };
            head.fate = call.make(client, &mut *self.processor, &mut message, head);
        }
        if let Some(Fate::Send(topic)) = head.fate
            && !self.refusals.is_empty()
            && let Some(objection) =
                self.refusals.check(client, fetched, topic, message.key().is_some(), message.timestamp_ms())
        {
            head.fate = Some(Fate::DeadLetter(Cause::Refused, Box::new(objection.reason)));
        }
        if let Some(Fate::Send(topic)) = head.fate {
            let added = self.stamper.routed(source(client, fetched));
            let output = NewRecord {
                timestamp_ms: message.timestamp_ms(),
                key: message.key(),
                value: message.output(),
                headers: [message.headers(), added],
            };
            match producer.append(client, topic, placement, &output) {
                Ok(()) => {
                    tally.add(Some(topic), fetched);
                    return Ok(Flow::Taken);
                }
                Err(Refusal::Later) => return Ok(Flow::Later),
                // A route that the user named and that has vanished is no fault of the record.
                Err(Refusal::Never(error))
                    if error.kind() == ErrorKind::RecordTooLarge
                        || error.kind() == ErrorKind::UnknownTopic && !client.metadata.topic(topic).is_expected =>
                {
                    head.fate = Some(Fate::DeadLetter(Cause::Unroutable, Box::new(error.cause().to_owned())));
                }
                Err(Refusal::Never(error)) => return Err(error),
            }
        }
        match &head.fate {
            Some(Fate::DeadLetter(cause, reason)) => {
                self.dead_letter(client, producer, tally, fetched, (*cause, reason, head.attempts))
            }
            Some(Fate::Drop) => {
                tally.add(None, fetched);
                Ok(Flow::Taken)
            }
            _ => Ok(Flow::Later),
        }
    }

    /// Appends the record as it came, whatever the processor did to it.
    #[cold]
    fn dead_letter(
        &mut self,
        client: &mut Client,
        producer: &mut impl Output,
        tally: &mut Tally,
        fetched: &Fetched<'_>,
        (cause, reason, attempts): (Cause, &dyn Display, u32),
    ) -> Result<Flow> {
        let Some(errors) = self.errors else {
            return Err(impasse(client, fetched, reason, "Remove the cause"));
        };
        let mut letter = NewRecord::from(fetched.record);
        let mut original_timestamp_ms = None;
        match self.refusals.check(client, fetched, errors, letter.key.is_some(), letter.timestamp_ms) {
            None => {}
            Some(objection) if objection.is_about_timestamp => {
                original_timestamp_ms = Some(std::mem::replace(&mut letter.timestamp_ms, client.now().millis()));
            }
            // The records before it may yet be refused too. Only once they are committed is this the first that is left.
            Some(_) if tally.records > 0 || !producer.is_idle() => {
                self.refusals.has_met_one = true;
                return Ok(Flow::Later);
            }
            Some(objection) => return Err(refused_by_error_topic(client, fetched, reason, &objection.reason)),
        }
        letter.headers[1] =
            self.stamper.failed(source(client, fetched), cause, reason, attempts, original_timestamp_ms);
        match producer.append(client, errors, Placement::Following(fetched.partition.index), &letter) {
            Ok(()) => {
                tally.add(Some(errors), fetched);
                tally.dead_lettered += 1;
                Ok(Flow::Taken)
            }
            Err(Refusal::Later) => Ok(Flow::Later),
            Err(Refusal::Never(error)) if error.kind() == ErrorKind::RecordTooLarge => {
                Err(refused_by_error_topic(client, fetched, reason, error.cause()))
            }
            Err(Refusal::Never(error)) => Err(error),
        }
    }
}

fn refused_by_error_topic(client: &Client, fetched: &Fetched<'_>, reason: &dyn Display, objection: &str) -> Error {
    let reason = format_args!("{reason}. Nor can it go to the error topic: {objection}");
    let cure = format_args!(
        "Change one of the topics so that it takes this record, whose key and value have {} bytes",
        fetched.record.payload_len()
    );
    impasse(client, fetched, &reason, cure)
}

/// The error that stops the router at a record that can go nowhere.
fn impasse(client: &Client, fetched: &Fetched<'_>, reason: &dyn Display, cure: impl Display) -> Error {
    let offset = fetched.record.offset;
    let label = client.metadata.label(fetched.partition);
    let cause = format_args!("offset {offset} of {label} cannot be routed: {reason}");
    let remedy = format_args!(
        "Nothing was skipped. {cure}, and run again. Or give the record up: set the group's offset in that partition to {}",
        offset + 1
    );
    Error::new(ErrorKind::Input, cause, remedy).at_offset(&label, offset)
}

#[inline]
fn source<'a>(client: &'a Client, fetched: &Fetched<'_>) -> Source<'a> {
    Source {
        topic: client.metadata.name(fetched.partition.topic),
        partition: fetched.partition.index,
        offset: fetched.record.offset,
    }
}

/// Fails if no record may be routed to a topic of this name.
pub(crate) fn check_output(name: &str) -> Result<()> {
    check_not_internal(name).and_then(|()| check_topic_name(name))
}

#[inline]
fn check_not_internal(name: &str) -> Result<()> {
    if name.starts_with("__") && INTERNAL_TOPICS.contains(&name) {
        return Err(Error::config(format_args!("topic '{name}' is Kafka's own"), "Name another"));
    }
    Ok(())
}

/// [`check_output`] for each record: metadata checks a name only when it is new.
#[inline]
fn track_output(client: &mut Client, name: &str) -> Result<TopicRef> {
    check_not_internal(name)?;
    client.metadata.track(name)
}

/// One guarded call of the processor.
struct Call<'a> {
    breaker: &'a mut Breaker,
    wait: &'a mut Wait,
    probation: Option<&'a Probation>,
    attempts_max: u32,
    input: &'a str,
}

impl Call<'_> {
    /// Returns `None` if the record is to be tried again.
    #[inline]
    fn make(
        &mut self,
        client: &mut Client,
        processor: &mut dyn Processor,
        message: &mut Message<'_>,
        head: &mut Head,
    ) -> Option<Fate> {
        let spot = (head.at.0.index, head.at.1);
        if let Some(probation) = self.probation {
            if probation.condemned.contains(&spot) {
                head.attempts = 2;
                return Some(Fate::DeadLetter(Cause::Stalled, Box::new("the processor did not return")));
            }
            (probation.note)(Some(spot));
        }
        head.attempts += 1;
        // A processor that has panicked may be left in any state. That is its own affair: ours is not touched.
        let result = catch_unwind(AssertUnwindSafe(|| {
            let verdict = processor.process(message)?;
            match message.refused_edit() {
                Some(reason) => Err(Failure::permanent(reason)),
                None => Ok(self.resolve(client, verdict)),
            }
        }));
        self.probation.inspect(|probation| (probation.note)(None));
        match result {
            Ok(Ok(fate)) => {
                if !self.breaker.is_closed() {
                    tracing::info!("the processor works again; the circuit breaker is closed");
                }
                self.breaker.succeeded();
                Some(fate)
            }
            // Only a transient failure says anything about the processor's health. The others are about the record.
            Ok(Err(failure)) if failure.is_transient() => self.retry(client, head, failure),
            Ok(Err(failure)) => Some(Fate::DeadLetter(failure.cause(), Box::new(failure))),
            Err(panic) => {
                let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
                Some(Fate::DeadLetter(Cause::Panic, Box::new(text.unwrap_or("the processor panicked").to_owned())))
            }
        }
    }

    #[inline]
    fn resolve(&self, client: &mut Client, verdict: Verdict<'_>) -> Fate {
        match verdict.destination(self.input).map(|name| name.map(|name| track_output(client, name))) {
            Ok(Some(Ok(topic))) => Fate::Send(topic),
            Ok(Some(Err(error))) => Fate::DeadLetter(Cause::Unroutable, Box::new(error.cause().to_owned())),
            Ok(None) => Fate::Drop,
            Err(reason) => Fate::DeadLetter(Cause::Unroutable, Box::new(reason)),
        }
    }

    fn retry(&mut self, client: &mut Client, head: &mut Head, failure: Failure) -> Option<Fate> {
        if self.breaker.failed(client.now()) {
            client.context.stats[Count::BreakerTrips] += 1;
            tracing::warn!(
                "the processor keeps failing ({}); the circuit breaker is open",
                Printable(&failure.to_string())
            );
        }
        if head.attempts >= self.attempts_max {
            self.breaker.probe_now();
            return Some(Fate::DeadLetter(failure.cause(), Box::new(failure)));
        }
        client.context.stats[Count::ProcessorRetries] += 1;
        head.backoff.fail(&mut client.context);
        let place = format_args!("offset {} of {}", head.at.1, client.metadata.label(head.at.0));
        let obstacle = Obstacle::new(format_args!("{failure:.500}"), "Check what the processor depends on");
        self.wait.note(&mut client.context, Reason::Processor, place, obstacle);
        None
    }
}
