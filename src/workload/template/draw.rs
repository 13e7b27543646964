//! What generated fields are drawn from, apart from how they are written.

use std::ops::RangeInclusive;

use fastrand::Rng;

use crate::time::Time;
use crate::workload::Keys;

/// All that the fields of one record depend on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Draws {
    pub record_seed: u64,
    /// Differs for each item of a list that is repeated. Outside of one, it is the record's.
    pub item_seed: u64,
    /// No other record of the load has it.
    pub record_number: u64,
    pub due: Time,
}

impl Draws {
    pub fn new(seed: u64, record_number: u64, due: Time) -> Self {
        Self { record_seed: seed, item_seed: seed, record_number, due }
    }
}

/// One field's random numbers.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stream {
    salt: u64,
    /// Set for a field that is referred to, which must be the same in every item that refers to it.
    ignores_item: bool,
}

impl Stream {
    /// By name and not by position, so that a new field in a template leaves the others' values as they were.
    pub fn child(self, name: &str) -> Self {
        Self { salt: Rng::with_seed(self.salt ^ u64::from(crc32c::crc32c(name.as_bytes()))).u64(..), ..self }
    }

    pub fn nth(self, index: usize) -> Self {
        self.child(itoa::Buffer::new().format(index))
    }

    pub fn of_record(self) -> Self {
        Self { ignores_item: true, ..self }
    }

    pub fn of_item(self) -> Self {
        Self { ignores_item: false, ..self }
    }

    #[inline(always)]
    pub fn random(self, draws: &Draws) -> Rng {
        Rng::with_seed(self.salt ^ if self.ignores_item { draws.record_seed } else { draws.item_seed })
    }

    /// Of version 4.
    #[inline(always)]
    pub fn uuid(self, draws: &Draws) -> uuid::Uuid {
        let mut random = self.random(draws);
        // Seeds have 64 bits, so among billions of records two may share one. They never share a number.
        let halves = [random.u64(..), random.u64(..) ^ draws.record_number.rotate_left(8)];
        let bits = u128::from(halves[1]) << 64 | u128::from(halves[0]);
        uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid()
    }
}

/// A whole number, which stands for itself divided by ten to the `places`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Number {
    pub law: Law,
    pub stream: Stream,
    pub places: u32,
    /// With zeros before it, it has at least so many digits.
    pub width: usize,
    /// Whether JSON has it in quotes. A time is then written as in RFC 3339.
    pub is_text: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Law {
    /// After `most`, which is one less than a power of two, comes zero.
    Counter {
        first: i64,
        most: i64,
    },
    Uniform {
        least: i64,
        most: i64,
    },
    /// `least` has the first rank.
    Ranked {
        least: i64,
        most: i64,
        ranks: Keys,
    },
    /// When the record was due, moved by some microseconds. Seconds stop at `seconds_max`.
    Time {
        unit: TimeUnit,
        earliest_micros: i64,
        latest_micros: i64,
        seconds_max: i64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeUnit {
    Days,
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Number {
    pub fn new(law: Law, stream: Stream) -> Self {
        Self { law, stream, places: 0, width: 1, is_text: false }
    }

    /// When the record was due.
    pub fn now(unit: TimeUnit) -> Self {
        Self::time(unit, 0..=0, Stream::default())
    }

    pub fn time(unit: TimeUnit, offsets_micros: RangeInclusive<i64>, stream: Stream) -> Self {
        let (earliest_micros, latest_micros) = offsets_micros.into_inner();
        Self::new(Law::Time { unit, earliest_micros, latest_micros, seconds_max: u32::MAX.into() }, stream)
    }

    /// The same time in another unit. Any other number stays as it is.
    pub fn in_unit(mut self, wanted: TimeUnit) -> Self {
        if let Law::Time { unit, .. } = &mut self.law {
            *unit = wanted;
        }
        self
    }

    pub fn is_time(&self) -> bool {
        matches!(self.law, Law::Time { .. })
    }

    /// Before the division by `places`.
    pub fn bounds(&self) -> RangeInclusive<i64> {
        match self.law {
            Law::Counter { most, .. } => 0..=most,
            Law::Uniform { least, most } | Law::Ranked { least, most, .. } => least..=most,
            Law::Time { unit: TimeUnit::Days, .. } => 0..=i32::MAX.into(),
            Law::Time { unit: TimeUnit::Seconds, seconds_max, .. } => 0..=seconds_max,
            Law::Time { .. } => 0..=i64::MAX,
        }
    }

    /// This number for a type of whole numbers, if that holds it. Where the type ends, a counter is made to wrap and
    /// seconds to stop: schemas do keep both in 32 bits.
    pub fn within(mut self, range: RangeInclusive<i64>) -> Option<Self> {
        match &mut self.law {
            Law::Counter { first, most } if range.contains(first) => *most = *range.end(),
            Law::Time { seconds_max, .. } => *seconds_max = *range.end(),
            _ => {}
        }
        let bounds = self.bounds();
        (self.places == 0 && range.contains(bounds.start()) && range.contains(bounds.end())).then_some(self)
    }

    #[inline(always)]
    pub fn draw(&self, draws: &Draws) -> i64 {
        let mut random = self.stream.random(draws);
        match self.law {
            Law::Counter { first, most } => first.wrapping_add_unsigned(draws.record_number) & most,
            Law::Uniform { least, most } => random.i64(least..=most),
            Law::Ranked { least, most, ref ranks } => {
                least.saturating_add_unsigned(ranks.draw(draws.record_number, &mut random).unwrap_or(0)).min(most)
            }
            Law::Time { unit, earliest_micros, latest_micros, seconds_max } => {
                let micros = (draws.due.micros() as i64 + random.i64(earliest_micros..=latest_micros)).max(0);
                match unit {
                    TimeUnit::Days => micros / 86_400_000_000,
                    TimeUnit::Seconds => (micros / 1_000_000).min(seconds_max),
                    TimeUnit::Millis => micros / 1_000,
                    TimeUnit::Micros => micros,
                    TimeUnit::Nanos => micros.saturating_mul(1_000),
                }
            }
        }
    }
}

/// Random characters, none of which needs an escape.
#[derive(Debug, Clone)]
pub(super) struct Letters {
    pub alphabet: Alphabet,
    pub lengths: RangeInclusive<usize>,
    pub stream: Stream,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Alphabet {
    Lowercase,
    Hexadecimal,
}

impl Alphabet {
    /// Makes eight characters of a random word.
    #[inline(always)]
    pub fn spell(self, word: u64) -> [u8; 8] {
        const ONES: u64 = u64::MAX / 0xff;
        const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
        let characters = match self {
            Self::Lowercase => {
                // Each byte is scaled from 256 values to 26, in a lane of 16 bits.
                let scaled = |bytes: u64| (((bytes & EVEN_BYTES) * 26) >> 8) & EVEN_BYTES;
                (scaled(word) | scaled(word >> 8) << 8) + ONES * u64::from(b'a')
            }
            Self::Hexadecimal => {
                let nibbles = word & (ONES * 0xf);
                let is_letter = ((nibbles + ONES * 6) >> 4) & ONES;
                nibbles + ONES * u64::from(b'0') + is_letter * u64::from(b'a' - b'0' - 10)
            }
        };
        characters.to_le_bytes()
    }
}

/// One of several options, by their weights.
#[derive(Debug, Clone)]
pub(super) struct Choice<T> {
    pub options: Vec<T>,
    /// For each option but the first, the least random word that chooses it.
    thresholds: Vec<u64>,
    stream: Stream,
}

impl<T> Choice<T> {
    /// There is at least one option, and every weight is above zero.
    pub fn new(weighted: Vec<(T, f64)>, stream: Stream) -> Self {
        let total: f64 = weighted.iter().map(|(_, weight)| weight).sum();
        let mut sum = 0.0;
        let mut thresholds = Vec::new();
        for (_, weight) in &weighted[..weighted.len() - 1] {
            sum += weight;
            thresholds.push((sum / total * u64::MAX as f64) as u64);
        }
        Self { options: weighted.into_iter().map(|(option, _)| option).collect(), thresholds, stream }
    }

    /// A choice that falls as this one does, among what `change` makes of its options.
    pub fn try_map<U, E>(&self, change: impl FnMut(&T) -> Result<U, E>) -> Result<Choice<U>, E> {
        let options = self.options.iter().map(change).collect::<Result<_, _>>()?;
        Ok(Choice { options, thresholds: self.thresholds.clone(), stream: self.stream })
    }

    #[inline(always)]
    pub fn draw(&self, draws: &Draws) -> &T {
        let word = self.stream.random(draws).u64(..);
        &self.options[self.thresholds.partition_point(|threshold| *threshold <= word)]
    }
}
