//! Makes up messages, and encodes each straight into its batch.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use oms_protocol::batch::{Headers, NewRecord};
use oms_protocol::message::{Body, Header, Message, MetadataBuffer};
use oms_protocol::wire::Encode;

use super::content::{Content, NOISE_BYTES};
use super::message_id::IdText;
use super::template::{Renderer, Template};
use super::{Appender, Keys, Ledger, Payloads, Source, Supply};
use crate::client::Client;
use crate::client::metadata::TopicRef;
use crate::client::producer::{Placement, Producer, Refusal};
use crate::format::{BodyCompressor, Format};
use crate::time::Time;

/// What a record takes besides its content, roughly.
const RECORD_OVERHEAD: usize = 16;
const BACKLOG_POLL: Duration = Duration::from_millis(1);

/// What generated records look like.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "super::serialized::ShapeData", into = "super::serialized::ShapeData")]
pub(crate) struct Shape {
    pub format: Format,
    /// Of the content; in the raw format, of the whole value.
    pub content_bytes: RangeInclusive<usize>,
    /// How many hundredths of the content a codec can save.
    pub compressible_percent: u8,
    /// Whether each body goes in an LZ4 frame of its own.
    pub compresses_bodies: bool,
    /// Contents to draw from, in place of random ones.
    pub payloads: Option<Arc<Payloads>>,
    /// Makes whole records, in place of the format and the contents. `keys` count only if it has no key.
    pub template: Option<Arc<Template>>,
    /// How many generators share the load. Each has a shard number below this, so that their counters never meet.
    pub generators: usize,
    pub keys: Keys,
    /// The same seed gives each shard the same sizes, priorities, keys and contents.
    pub seed: u64,
    /// Tells this run's messages from any other's.
    pub run: u64,
}

impl Shape {
    pub fn mean_content_bytes(&self) -> usize {
        let midpoint = self.content_bytes.start().midpoint(*self.content_bytes.end());
        self.payloads.as_ref().map_or(midpoint, |payloads| payloads.mean_bytes())
    }

    #[inline(always)]
    fn draw_content<'a>(&'a self, pool: &'a [u8], random: &mut fastrand::Rng) -> Content<'a> {
        if let Some(payloads) = &self.payloads {
            return Content::Given(payloads.draw(random));
        }
        let len = random.usize(self.content_bytes.clone());
        Content::Noise { pool, len, padding: len * usize::from(self.compressible_percent) / 100, seed: random.u64(..) }
    }
}

/// The standard message.
impl Default for Shape {
    fn default() -> Self {
        Self {
            format: Format::Oms,
            content_bytes: 100..=5_099,
            compressible_percent: 0,
            compresses_bodies: false,
            payloads: None,
            template: None,
            generators: 1,
            keys: Keys::None,
            seed: 0,
            run: 0,
        }
    }
}

pub(crate) struct Generator {
    shape: Shape,
    shard: u16,
    counter: u64,
    random: fastrand::Rng,
    noise: Box<[u8]>,
    id: IdText,
    metadata: MetadataBuffer,
    key: Vec<u8>,
    lead: Option<Lead>,
    compressor: Option<BodyCompressor>,
    renderer: Option<Box<Renderer>>,
}

/// Keeps a generator within some number of messages of the verifier.
struct Lead {
    ledger: Arc<dyn Ledger>,
    slack: u64,
    counter_max: u64,
}

impl Generator {
    /// `first_counter` is where a predecessor on the same shard left off.
    pub fn new(shape: Shape, shard: u16, first_counter: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(shape.seed ^ (u64::from(shard) << 48) ^ first_counter).fork();
        let mut noise = vec![0; 2 * NOISE_BYTES].into_boxed_slice();
        random.fill(&mut noise);
        let mut metadata = MetadataBuffer::default();
        metadata.set([("source", env!("CARGO_PKG_NAME")), ("threadId", &*shard.to_string())]);
        let id = IdText::new(shape.run, shard);
        let compressor = shape.compresses_bodies.then(BodyCompressor::default);
        let renderer = shape.template.clone().map(|template| Box::new(Renderer::new(template, shape.keys)));
        Self {
            shape,
            shard,
            counter: first_counter,
            random,
            noise,
            id,
            metadata,
            key: Vec::new(),
            lead: None,
            compressor,
            renderer,
        }
    }

    /// Holds back while `slack` of its messages have not reached `ledger`.
    pub fn limiting_lead(self, ledger: Arc<dyn Ledger>, slack: u64) -> Self {
        Self { lead: Some(Lead { ledger, slack, counter_max: 0 }), ..self }
    }

    #[inline]
    fn is_held_back(&mut self) -> bool {
        let Some(lead) = self.lead.as_mut().filter(|lead| self.counter >= lead.counter_max) else { return false };
        lead.counter_max = lead.ledger.grant(self.shard, lead.slack);
        self.counter >= lead.counter_max
    }

    #[inline(never)]
    fn append_from_template(
        &mut self,
        client: &mut Client,
        producer: &mut impl Appender,
        topic: TopicRef,
        due: Time,
    ) -> Result<Supply, Refusal> {
        let renderer = self.renderer.as_mut().expect("the caller has seen it");
        // Drawing from a copy makes a refused record come out the same the next time.
        let mut random = self.random.clone();
        let number = self.counter * self.shape.generators as u64 + u64::from(self.shard);
        let record = renderer.record(random.u64(..), number, due);
        producer.append(client, topic, Placement::Default, &record, due.nanos())?;
        self.random = random;
        self.counter += 1;
        Ok(Supply::Appended(record.len_alone()))
    }

    #[inline(never)]
    fn append_bare_values(&mut self, producer: &mut Producer, topic: TopicRef, due: Time, limit: u64) -> (u32, usize) {
        let shape = &self.shape;
        let noise = &*self.noise;
        let mut random = self.random.clone();
        let timestamp_ms = due.millis();
        let (records, bytes) = producer.fill(topic, due.nanos(), |batch| {
            for _ in 0..limit {
                let mut drawn = random.clone();
                let value = Some(shape.draw_content(noise, &mut drawn));
                if !batch.append(&NewRecord { timestamp_ms, key: None, value, headers: [Headers::NONE; 2] }) {
                    break;
                }
                random = drawn;
            }
        });
        self.random = random;
        self.counter += u64::from(records);
        (records, bytes)
    }
}

impl Source for Generator {
    #[inline(always)]
    fn append_next(
        &mut self,
        client: &mut Client,
        producer: &mut impl Appender,
        topic: TopicRef,
        due: Time,
    ) -> Result<Supply, Refusal> {
        if self.is_held_back() {
            client.context.clock.wake_at(client.now() + BACKLOG_POLL);
            return Ok(Supply::Dry);
        }
        if self.renderer.is_some() {
            return self.append_from_template(client, producer, topic, due);
        }
        // Drawing from a copy makes a refused record come out the same the next time.
        let mut random = self.random.clone();
        let content = self.shape.draw_content(&self.noise, &mut random);
        let key = self.shape.keys.draw(self.counter, &mut random).map(|number| {
            self.key.clear();
            self.key.extend_from_slice(b"key-");
            self.key.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            &self.key[..]
        });
        let timestamp_ms = due.millis();
        let headers = [Headers::NONE; 2];
        let bytes = content.encoded_len() + RECORD_OVERHEAD;

        if self.shape.format == Format::Oms {
            let kind = random.u8(1..=5);
            let priority = random.u8(1..=10);
            let header = Header { version: 1, kind, priority, flags: 0, seconds: (timestamp_ms / 1_000) as u32 };
            let id = self.id.set((due.micros() % 1_000) as u16, self.counter);
            let body =
                Body { id, timestamp_ms, priority: priority.into(), content, metadata: self.metadata.metadata() };
            if let Some(compressor) = &mut self.compressor {
                let record = NewRecord { timestamp_ms, key, value: Some(compressor.compress(header, &body)), headers };
                producer.append(client, topic, Placement::Default, &record, due.nanos())?;
            } else {
                let record = NewRecord { timestamp_ms, key, value: Some(Message { header, body }), headers };
                producer.append(client, topic, Placement::Default, &record, due.nanos())?;
            }
        } else {
            producer.append(
                client,
                topic,
                Placement::Default,
                &NewRecord { timestamp_ms, key, value: Some(content), headers },
                due.nanos(),
            )?;
        }
        self.random = random;
        self.counter += 1;
        Ok(Supply::Appended(bytes))
    }

    fn is_keyless(&self) -> bool {
        matches!(self.shape.keys, Keys::None) && !self.shape.template.as_deref().is_some_and(Template::has_key)
    }

    /// A bare value may be so cheap to make that finding its batch would be most of the cost.
    #[inline(always)]
    fn append_many(&mut self, producer: &mut Producer, topic: TopicRef, due: Time, limit: u64) -> (u32, usize) {
        match (self.shape.format, self.shape.keys, &self.lead) {
            (Format::Raw, Keys::None, None) if self.renderer.is_none() => {
                self.append_bare_values(producer, topic, due, limit)
            }
            _ => (0, 0),
        }
    }
}
