//! What is made of a batch that a broker refuses for its size or for some of its records.
//!
//! The new batches live on the heap, since waiting for the pool could mean waiting for the very batch that they replace.

use std::collections::BTreeMap;

use oms_protocol::batch::{self, HeaderBuffer, ProducerIdentity, Record, RecordCursor};
use oms_protocol::code::Code;
use oms_protocol::compression::{Codec, Compressor, Inflater};

use super::batch::{Batch, Manifest, OpenBatch, RefusedRecord};
use crate::pool::Buffer;

const OURS: &str = "this process wrote the batch";

/// The broker's words on the records at fault, by their index in the batch.
pub(super) type Culprits<'a> = BTreeMap<i32, &'a str>;

impl Batch {
    /// Visits each record with its index and its tag.
    fn visit_records(&self, mut visit: impl FnMut(i32, Record<'_>, u64)) {
        let mut inflater = Inflater::new(usize::MAX);
        let records = inflater.inflate(self.header.codec, self.records()).expect(OURS);
        let mut cursor = RecordCursor::new(&self.header);
        for (index, tag) in (0..).zip(self.manifest.tags()) {
            visit(index, cursor.next(records).expect(OURS).expect(OURS), tag);
        }
    }

    /// An uncompressed batch without a stamp, of the records whose index `is_chosen`.
    fn part(&self, is_chosen: impl Fn(i32) -> bool) -> Self {
        let mut manifest = Manifest::new(Vec::new(), self.manifest.opened_at, self.manifest.transaction);
        manifest.spare_codec = self.manifest.spare_codec;
        let mut part = OpenBatch::new(Buffer::on_heap(0), manifest);
        self.visit_records(|index, record, tag| {
            let record = record.into();
            while is_chosen(index) && !part.append(&record, tag) {
                part.move_to(Buffer::on_heap(2 * part.buffer.len() + record.len_alone()));
            }
        });
        part.move_to(Buffer::on_heap(part.records_len()));
        Self { in_doubt: self.in_doubt, ..part.seal() }
    }

    /// The two halves of a batch of several records, which share its range of sequence numbers.
    pub fn halves(&self, compress: &mut impl FnMut(&mut Batch)) -> [Self; 2] {
        let middle = self.header.record_count / 2;
        let mut sequence = self.header.base_sequence;
        [self.part(|index| index < middle), self.part(|index| index >= middle)].map(|mut half| {
            compress(&mut half);
            half.stamp(self.header.producer, sequence, self.header.transactional);
            if self.header.producer != ProducerIdentity::NONE {
                sequence = batch::sequence_after(sequence, half.header.record_count);
            }
            half
        })
    }

    /// The same records under the same sequence numbers in the spare codec, if that is untried and makes them smaller.
    pub fn in_spare_codec(&self) -> Option<Self> {
        let codec = self.manifest.spare_codec;
        if codec == Codec::None || codec == self.header.codec {
            return None;
        }
        let mut smaller = self.part(|_| true);
        let mut compressor = Compressor::new(codec);
        let compressed = compressor.compress(smaller.records());
        if compressed.len() >= self.records_len {
            return None;
        }
        let mut buffer = Buffer::on_heap(compressed.len());
        buffer.copy_from_slice(compressed);
        smaller.records_len = buffer.len();
        smaller.records = Some(buffer);
        smaller.header.codec = codec;
        smaller.stamp(self.header.producer, self.header.base_sequence, self.header.transactional);
        Some(smaller)
    }

    /// A batch of the culprits, and one of the others. Neither has a stamp.
    pub fn sift(&self, culprits: &Culprits<'_>) -> [Self; 2] {
        [self.part(|index| culprits.contains_key(&index)), self.part(|index| !culprits.contains_key(&index))]
    }

    pub fn describe(&self, code: Code, culprits: &Culprits<'_>) -> Vec<RefusedRecord> {
        let mut refused = Vec::new();
        self.visit_records(|index, record, tag| {
            let Some(message) = culprits.get(&index) else { return };
            let mut headers = HeaderBuffer::default();
            record.headers.iter().for_each(|(name, value)| headers.push(name, value));
            refused.push(RefusedRecord {
                tag,
                code,
                message: format!("{message:.500}"),
                timestamp_ms: record.timestamp_ms,
                has_key: record.key.is_some(),
                headers,
            });
        });
        refused
    }
}
