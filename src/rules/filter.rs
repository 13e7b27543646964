//! A condition that chooses records.

use oms_protocol::batch::Record;

use super::rule::{Part, Test};
use crate::format::registry::Awaited;
use crate::format::{Decoder, Format, RecordFormat, Undecoded};

/// It holds if all the tests of any one alternative do.
#[derive(Debug, Clone)]
pub(crate) struct Condition(pub(super) Vec<Vec<Test>>);

/// What a filter makes of a record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Finding {
    pub matches: bool,
    /// If not, it was taken for one that has a key and headers, and no fields.
    pub is_decoded: bool,
}

/// Decodes only the parts of a record that its condition reads, and allocates nothing.
pub(crate) struct Filter {
    condition: Condition,
    decoder: Decoder,
    raw: Decoder,
    reads_value: bool,
}

impl Filter {
    pub fn new(condition: Condition, format: &RecordFormat, inflated_bytes_max: usize) -> Self {
        let parts = || condition.0.iter().flatten().map(|test| &test.subject.part);
        let reads_value = parts().any(|part| !matches!(part, Part::Key | Part::KeyField(_) | Part::Header(_)));
        let mut format = format.clone();
        if !reads_value {
            format.value = Format::Raw.into();
        }
        if !parts().any(|part| matches!(part, Part::KeyField(_))) {
            format.key = Format::Raw.into();
        }
        let raw = Decoder::new(&Format::Raw.into(), 0);
        Self { decoder: Decoder::new(&format, inflated_bytes_max), raw, reads_value, condition }
    }

    /// Has the next record's value taken for what it looks like.
    pub fn guess_format(&mut self, record: &Record<'_>) {
        if self.reads_value {
            self.decoder.format.value.guess(record);
        }
    }

    /// Fails for a record whose schema is awaited.
    #[inline]
    pub fn test(&mut self, topic: &str, partition: i32, record: &Record<'_>) -> Result<Finding, Box<Awaited>> {
        let (message, is_decoded) = match self.decoder.decode(topic, partition, *record) {
            Ok(message) => (message, true),
            Err(Undecoded::NotYet(awaited)) => return Err(awaited),
            Err(Undecoded::Invalid(_)) => {
                (self.raw.decode(topic, partition, *record).expect("any bytes are raw"), false)
            }
        };
        // Without an 8-byte header, a message gives 0 for each of its fields.
        let has_header = message.header().is_some();
        let holds = |test: &Test| match test.subject.part {
            Part::Priority | Part::Type | Part::Version if !has_header => test.is_negated,
            _ => test.holds(&message),
        };
        Ok(Finding { matches: self.condition.0.iter().any(|tests| tests.iter().all(holds)), is_decoded })
    }
}
