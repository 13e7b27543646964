//! A batch from its first record to its outcome.

use oms_protocol::batch::HeaderBuffer;
use oms_protocol::batch::{BatchBuilder, BatchHeader, HEADER_LEN, NewRecord, ProducerIdentity};
use oms_protocol::code::Code;
use oms_protocol::compression::Codec;
use oms_protocol::wire::Encode;

use crate::client::metadata::PartitionRef;
use crate::error::Error;
use crate::pool::Buffer;
use crate::time::Time;

/// How every record ends.
#[derive(Debug, Clone)]
pub(crate) enum Outcome {
    /// In the log. A broker that had the batch already may not say where.
    Acknowledged { base_offset: Option<i64> },
    /// Not in the log.
    Failed(Error),
    /// Perhaps in the log, at most once.
    Unknown(Error),
}

/// Records in a row that their sender gave the same tag.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TaggedRun {
    pub tag: u64,
    pub records: u32,
}

/// What is known of a batch's records, apart from their bytes.
pub(crate) struct Manifest {
    pub runs: Vec<TaggedRun>,
    pub records: u32,
    /// Of keys and values.
    pub payload_bytes: usize,
    pub opened_at: Time,
    /// Since when keyless records had gone elsewhere, because the partition's leader could not be reached.
    pub passed_over_since: Option<Time>,
    /// When it was last sent.
    pub sent_at: Option<Time>,
    /// The records that made the batch fail, if a broker has blamed any.
    pub refused: Box<[RefusedRecord]>,
    /// Which transaction the records belong to.
    pub(super) transaction: u64,
    /// Tried on a record that is too large for its topic.
    pub(super) spare_codec: Codec,
}

/// A record that a broker refused for what it is. Sending it again would not help.
pub(crate) struct RefusedRecord {
    pub tag: u64,
    pub code: Code,
    /// The broker's own words, if it gave any.
    pub message: String,
    pub timestamp_ms: i64,
    pub has_key: bool,
    pub headers: HeaderBuffer,
}

impl Manifest {
    pub(super) fn new(runs: Vec<TaggedRun>, opened_at: Time, transaction: u64) -> Self {
        Self {
            runs,
            records: 0,
            payload_bytes: 0,
            opened_at,
            passed_over_since: None,
            sent_at: None,
            refused: Box::default(),
            transaction,
            spare_codec: Codec::None,
        }
    }

    #[inline(always)]
    fn add(&mut self, TaggedRun { tag, records }: TaggedRun, payload_bytes: usize) {
        self.records += records;
        self.payload_bytes += payload_bytes;
        match self.runs.last_mut() {
            Some(run) if run.tag == tag => run.records += records,
            _ => self.runs.push(TaggedRun { tag, records }),
        }
    }

    /// Each record's tag, in order.
    pub fn tags(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().flat_map(|run| std::iter::repeat_n(run.tag, run.records as usize))
    }
}

/// A batch that has ended.
pub(crate) struct SettledBatch {
    pub partition: PartitionRef,
    pub outcome: Outcome,
    pub manifest: Manifest,
}

/// A batch that still takes records.
pub(super) struct OpenBatch {
    pub buffer: Buffer,
    builder: BatchBuilder,
    pub manifest: Manifest,
}

impl OpenBatch {
    pub fn new(buffer: Buffer, manifest: Manifest) -> Self {
        Self { buffer, builder: BatchBuilder::default(), manifest }
    }

    /// Returns false if the buffer has no room.
    #[inline(always)]
    pub fn append<V: Encode>(&mut self, record: &NewRecord<'_, V>, tag: u64) -> bool {
        let fits = self.builder.append(&mut self.buffer, record);
        if fits {
            self.manifest.add(TaggedRun { tag, records: 1 }, record.payload_len());
        }
        fits
    }

    /// Lets `write` append records under one tag, and returns how many it did and the room that they took.
    #[inline(always)]
    pub fn fill(&mut self, tag: u64, write: impl FnOnce(&mut Filler<'_>)) -> (u32, usize) {
        let mut filler = Filler { buffer: &mut self.buffer, builder: self.builder, records: 0, payload_bytes: 0 };
        write(&mut filler);
        let Filler { builder, records, payload_bytes, .. } = filler;
        if records > 0 {
            self.manifest.add(TaggedRun { tag, records }, payload_bytes);
        }
        let before = std::mem::replace(&mut self.builder, builder);
        (records, builder.records_len() - before.records_len())
    }

    pub fn records_len(&self) -> usize {
        self.builder.records_len()
    }

    pub fn move_to(&mut self, mut larger: Buffer) {
        let len = self.records_len();
        larger[..len].copy_from_slice(&self.buffer[..len]);
        self.buffer = larger;
    }

    pub fn seal(self) -> Batch {
        Batch {
            records_len: self.records_len(),
            records: Some(self.buffer),
            header: self.builder.header(),
            stamp: None,
            manifest: self.manifest,
            in_doubt: false,
            attempts: 0,
            outcome: None,
        }
    }
}

/// An open batch, with what each record changes copied out, so that a loop can keep it in registers.
pub(crate) struct Filler<'a> {
    buffer: &'a mut [u8],
    builder: BatchBuilder,
    records: u32,
    payload_bytes: usize,
}

impl Filler<'_> {
    /// Returns false if the buffer has no room.
    #[inline(always)]
    pub fn append<V: Encode>(&mut self, record: &NewRecord<'_, V>) -> bool {
        let fits = self.builder.append(self.buffer, record);
        if fits {
            self.records += 1;
            self.payload_bytes += record.payload_len();
        }
        fits
    }
}

/// A sealed batch. Its records never change again.
pub(super) struct Batch {
    /// Away while a request holds them.
    pub records: Option<Buffer>,
    pub records_len: usize,
    pub header: BatchHeader,
    /// The header as first sent. Brokers recognise a resend only by the same id, epoch and sequence.
    pub stamp: Option<[u8; HEADER_LEN]>,
    pub manifest: Manifest,
    /// Some attempt may have reached the log. No later refusal undoes that.
    pub in_doubt: bool,
    /// How often it may have reached a broker.
    pub attempts: u32,
    /// Known, but not reported before the outcomes of earlier batches.
    pub outcome: Option<Outcome>,
}

impl Batch {
    /// Neither in flight nor ended.
    pub fn is_waiting(&self) -> bool {
        self.records.is_some() && self.outcome.is_none()
    }

    pub fn wire_len(&self) -> usize {
        HEADER_LEN + self.records_len
    }

    pub fn records(&self) -> &[u8] {
        &self.records.as_ref().expect("the batch is not in flight")[..self.records_len]
    }

    /// Fixes the header. The checksum is computed here, just before the kernel reads the same bytes.
    pub fn stamp(&mut self, producer: ProducerIdentity, base_sequence: i32, transactional: bool) {
        self.header = BatchHeader { producer, base_sequence, transactional, ..self.header };
        self.stamp = Some(self.header.encode(self.records()));
    }

    /// Ends the batch without an acknowledgement, as truthfully as its history allows.
    pub fn give_up(&mut self, error: Error) {
        self.outcome.get_or_insert(if self.in_doubt { Outcome::Unknown(error) } else { Outcome::Failed(error) });
    }
}
