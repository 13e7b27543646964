//! The last part of a record's way, whatever the steps were: into a producer, on its route or as a dead letter.

use std::fmt::Display;

use oms_protocol::batch::NewRecord;
use oms_protocol::compression::Codec;
use oms_protocol::wire::Encode;

use super::plan::RouterPlan;
use super::provenance::{Cause, Source, Stamper};
use super::refusals::Refusals;
use crate::client::Client;
use crate::client::consumer::{Fetched, Flow};
use crate::client::metadata::{Metadata, TopicRef, check_topic_name};
use crate::client::producer::{Placement, Producer, Refusal};
use crate::error::{Error, ErrorKind, Result};
use crate::time::Time;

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
    /// Outputs, by [`TopicRef`].
    pub by_topic: Vec<(Option<TopicRef>, u64)>,
    /// These count the inputs' records.
    pub records: u64,
    pub dead_lettered: u64,
    pub dropped: u64,
    pub bytes: u64,
    /// How many were read at each time.
    pub reads: Vec<(Time, u32)>,
    /// If there are several inputs: how many in a row had each input and timestamp.
    pub timestamps: Option<Vec<(TopicRef, i64, u32)>>,
}

impl Tally {
    pub fn new(plan: &RouterPlan) -> Self {
        Self { timestamps: (plan.inputs.len() > 1).then(Vec::new), ..Self::default() }
    }

    #[inline]
    pub fn add_input(&mut self, fetched: &Fetched<'_>) {
        self.records += 1;
        self.bytes += fetched.record.payload_len() as u64;
        if let Some(runs) = &mut self.timestamps {
            let (topic, timestamp_ms) = (fetched.partition.topic, fetched.record.timestamp_ms);
            match runs.last_mut() {
                Some(run) if (run.0, run.1) == (topic, timestamp_ms) => run.2 += 1,
                _ => runs.push((topic, timestamp_ms, 1)),
            }
        }
    }

    #[inline]
    pub fn add_output(&mut self, topic: TopicRef) {
        if self.by_topic.len() <= topic.index() {
            self.by_topic.resize(topic.index() + 1, (None, 0));
        }
        self.by_topic[topic.index()] = (Some(topic), self.by_topic[topic.index()].1 + 1);
    }

    pub fn add_reads(&mut self, read_at: Time, records: u32) {
        match self.reads.last_mut() {
            Some((time, count)) if *time == read_at => *count += records,
            _ => self.reads.push((read_at, records)),
        }
    }

    pub fn clear(&mut self) {
        self.by_topic.clear();
        self.reads.clear();
        self.timestamps.iter_mut().for_each(Vec::clear);
        let Self { by_topic, reads, timestamps, .. } = std::mem::take(self);
        *self = Self { by_topic, reads, timestamps, ..Self::default() };
    }
}

/// A router's own topics, as its client knows them.
#[derive(Clone)]
pub(super) struct Topics {
    /// Each with its name and its error topic.
    inputs: Vec<(TopicRef, String, Option<TopicRef>)>,
    changelog: Option<TopicRef>,
}

impl Topics {
    fn new(metadata: &mut Metadata, plan: &RouterPlan) -> Result<Self> {
        let mut inputs = Vec::new();
        for input in &plan.inputs {
            let topic = metadata.expect(&input.topic)?;
            inputs.push((
                topic,
                input.topic.clone(),
                input.errors.as_deref().map(|name| metadata.expect(name)).transpose()?,
            ));
        }
        for topic in &plan.outputs {
            metadata.expect(topic)?;
        }
        Ok(Self { inputs, changelog: plan.changelog.as_deref().map(|name| metadata.expect(name)).transpose()? })
    }

    #[inline]
    fn input(&self, topic: TopicRef) -> &(TopicRef, String, Option<TopicRef>) {
        self.inputs.iter().find(|(input, ..)| *input == topic).expect("only inputs are read")
    }

    #[inline]
    pub fn input_name(&self, topic: TopicRef) -> &str {
        &self.input(topic).1
    }

    /// The topic of a step's choice. The error says why no record can go there.
    #[inline]
    pub fn output(&self, metadata: &mut Metadata, name: &str) -> Result<TopicRef, String> {
        // Metadata checks a name only when it is new.
        let topic =
            check_not_internal(name).and_then(|()| metadata.track(name)).map_err(|error| error.cause().to_owned())?;
        if self.inputs.iter().any(|(input, ..)| *input == topic) {
            return Err("its route is the input topic".into());
        }
        if self.changelog == Some(topic) {
            return Err("its route is the topic that holds the state".into());
        }
        Ok(topic)
    }
}

/// Why a record goes to the error topic.
pub(super) struct Letter {
    pub cause: Cause,
    pub reason: Box<dyn Display>,
}

impl Letter {
    #[cold]
    pub fn new(cause: Cause, reason: impl Display + 'static) -> Self {
        Self { cause, reason: Box::new(reason) }
    }

    /// For a record that a producer will never take. A route that the user named and that has vanished is no fault of
    /// the record, and stays an error.
    #[cold]
    pub fn of_refusal(client: &Client, topic: TopicRef, error: Error) -> Result<Self> {
        let known = client.metadata.topic(topic);
        let lacks_partition = !known.leaders.is_empty() && !client.metadata.is_denied(topic);
        let is_unknown = error.kind() == ErrorKind::UnknownTopic && (!known.is_expected || lacks_partition);
        if is_unknown || error.kind() == ErrorKind::RecordTooLarge {
            return Ok(Self::new(Cause::Unroutable, error.cause().to_owned()));
        }
        Err(error)
    }
}

pub(super) struct Outlet {
    pub topics: Topics,
    pub refusals: Refusals,
    pub stamper: Stamper,
}

impl Outlet {
    pub fn new(client: &mut Client, plan: &RouterPlan) -> Result<Self> {
        Ok(Self {
            topics: Topics::new(&mut client.metadata, plan)?,
            refusals: Refusals::default(),
            stamper: Stamper::new(&plan.group),
        })
    }

    /// Appends the record as it came, whatever the processor did to it.
    #[cold]
    pub fn dead_letter(
        &mut self,
        client: &mut Client,
        producer: &mut impl Output,
        tally: &mut Tally,
        fetched: &Fetched<'_>,
        (cause, reason, attempts): (Cause, &dyn Display, u32),
    ) -> Result<Flow> {
        let Some(errors) = self.topics.input(fetched.partition.topic).2 else {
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
                tally.add_input(fetched);
                tally.add_output(errors);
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
pub(super) fn source<'a>(client: &'a Client, fetched: &Fetched<'_>) -> Source<'a> {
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
