//! The header by which a run knows its own records, in any format and among anyone else's.

use oms_protocol::batch::Headers;

use crate::time::Time;

pub(super) const HEADER: &str = "oms.verify";
const VERSION: u64 = 1;
const RUN_BITS: u32 = 56;
const SEQUENCE_BITS: u32 = 40;

/// Three big-endian words: the version and the run, the producer and the sequence number, and the time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    /// Below 2^56.
    pub run: u64,
    /// Below 2^24.
    pub producer: u32,
    /// Counts one producer's records in one partition, from zero.
    pub sequence: u64,
    /// When the record was due, in microseconds on the run's clock.
    pub due_micros: u64,
}

impl Stamp {
    #[inline]
    pub fn encode(self) -> [u8; 24] {
        let words = [
            VERSION << RUN_BITS | self.run,
            u64::from(self.producer) << SEQUENCE_BITS | self.sequence,
            self.due_micros,
        ];
        let mut bytes = [0; 24];
        bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(chunk, word)| *chunk = word.to_be_bytes());
        bytes
    }

    /// The stamp among `headers`, if it is one of `run`'s.
    #[inline]
    pub fn find(headers: Headers<'_>, run: u64) -> Option<Self> {
        let (&[first, second, third], []) = headers.last(HEADER)?.as_chunks() else { return None };
        let [first, second, due_micros] = [first, second, third].map(u64::from_be_bytes);
        let producer = (second >> SEQUENCE_BITS) as u32;
        let sequence = second & ((1 << SEQUENCE_BITS) - 1);
        (first == VERSION << RUN_BITS | run).then_some(Self { run, producer, sequence, due_micros })
    }
}

/// By how many microseconds this host's clock is ahead of the run's, which is the coordinator's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ClockOffset(pub i64);

impl ClockOffset {
    #[inline]
    pub fn run_micros(self, time: Time) -> u64 {
        time.micros().saturating_add_signed(self.0.saturating_neg())
    }

    #[inline]
    pub fn local_time(self, run_micros: u64) -> Time {
        Time::from_nanos(run_micros.saturating_add_signed(self.0).saturating_mul(1_000))
    }
}

#[cfg(test)]
mod tests {
    use oms_protocol::batch::HeaderBuffer;

    use super::*;

    #[test]
    fn version_1_has_these_bytes_and_other_runs_do_not_claim_it() {
        let stamp = Stamp { run: 0xabc, producer: 2, sequence: 0x0304, due_micros: 0x05 };
        assert_eq!(hex::encode(stamp.encode()), "0100000000000abc00000200000003040000000000000005");
        let mut buffer = HeaderBuffer::default();
        buffer.push(HEADER.as_bytes(), Some(&stamp.encode()));
        assert_eq!([0xabc, 0xabd].map(|run| Stamp::find(buffer.headers(), run)), [Some(stamp), None]);
        buffer.push(HEADER.as_bytes(), Some(b"short"));
        assert_eq!(Stamp::find(buffer.headers(), 0xabc), None);
    }
}
