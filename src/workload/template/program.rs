//! A key, a value or a header as steps that write its bytes. All that is constant has been encoded already.

use std::ops::RangeInclusive;

use super::draw::{Choice, Draws, Letters, Number, Stream};
use super::output::{Constant, Output, SLACK_BYTES, VARINT_BYTES_MAX};

/// A sign, 20 digits, a point and 18 places. No time is longer.
const NUMBER_BYTES_MAX: usize = 40;

#[derive(Debug, Clone, Default)]
pub(super) struct Program {
    steps: Vec<(Constant, Op)>,
    tail: Constant,
    /// No run writes more. Every step and item counts, so it bounds the time of a run too.
    bytes_max: usize,
}

#[derive(Debug, Clone)]
pub(super) enum Op {
    Number(Number, Form),
    Letters(Letters),
    UuidText(Stream),
    UuidBytes(Stream),
    Choice(Choice<Program>),
    Repeat {
        counts: RangeInclusive<usize>,
        stream: Stream,
        item: Box<Program>,
        listing: Listing,
    },
    Sized(Length, Box<Program>),
    /// Makes the whole part null.
    Absent,
}

/// How a number is written.
#[derive(Debug, Clone, Copy)]
pub(super) enum Form {
    Digits,
    /// Of days.
    Date,
    /// Of milliseconds.
    DateAndTime,
    Varint,
    Zigzag,
    Fixed32,
    Fixed64,
    Float,
    Double,
    /// Avro's decimal: the number times ten to the `zeros`, of which there are at most 19.
    Unscaled {
        zeros: u32,
        size: Option<usize>,
    },
    /// The fields of a `google.protobuf.Timestamp`, of microseconds.
    Timestamp,
}

/// What a list has besides its items.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    Bare,
    Commas,
    /// As in a block of Avro: their count before them, unless there are none.
    Counted,
}

/// How a length is written before its bytes.
#[derive(Debug, Clone, Copy)]
pub(super) enum Length {
    Varint,
    Zigzag,
}

impl Program {
    pub fn constant(bytes: impl AsRef<[u8]>) -> Self {
        Self::default().then_bytes(bytes)
    }

    pub fn then_bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.tail.extend(bytes.as_ref());
        self.bytes_max = self.bytes_max.saturating_add(bytes.as_ref().len());
        self
    }

    pub fn then(mut self, next: Self) -> Self {
        for (constant, op) in next.steps {
            self.tail.extend(&constant.to_vec());
            self.steps.push((std::mem::take(&mut self.tail), op));
        }
        self.tail.extend(&next.tail.to_vec());
        self.bytes_max = self.bytes_max.saturating_add(next.bytes_max);
        self
    }

    /// With its length before it.
    pub fn sized(self, length: Length) -> Self {
        let is_constant = self.steps.is_empty();
        let sized = Self::from(Op::Sized(length, Box::new(self)));
        if is_constant { Self::constant(sized.sample(&Draws::new(0, 0, Default::default()))) } else { sized }
    }

    /// Its bytes, if they are the same in every record.
    pub fn as_constant(&self) -> Option<Vec<u8>> {
        self.steps.is_empty().then(|| self.tail.to_vec())
    }

    pub fn bytes_max(&self) -> usize {
        self.bytes_max
    }

    /// Memory for [`write`](Self::write).
    pub fn buffer(&self) -> Box<[u8]> {
        vec![0; self.bytes_max + SLACK_BYTES].into()
    }

    /// Like [`write`](Self::write), in new memory. A null part is empty.
    pub fn sample(&self, draws: &Draws) -> Vec<u8> {
        self.write(draws, &mut self.buffer()).unwrap_or_default().to_vec()
    }

    /// `None` is null.
    #[inline]
    pub fn write<'a>(&self, draws: &Draws, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let mut out = Output::new(buffer);
        self.run(draws, &mut out);
        out.finish()
    }

    fn run(&self, draws: &Draws, out: &mut Output<'_>) {
        for (constant, op) in &self.steps {
            out.constant(constant);
            op.run(draws, out);
        }
        out.constant(&self.tail);
    }
}

impl From<Op> for Program {
    fn from(op: Op) -> Self {
        Self { bytes_max: op.bytes_max().max(1), steps: vec![(Constant::default(), op)], tail: Constant::default() }
    }
}

impl Op {
    fn bytes_max(&self) -> usize {
        match self {
            Self::Number(_, Form::Unscaled { size: Some(size), .. }) => *size,
            Self::Number(
                _,
                Form::Digits | Form::Date | Form::DateAndTime | Form::Unscaled { .. } | Form::Timestamp,
            ) => NUMBER_BYTES_MAX,
            Self::Number(..) => VARINT_BYTES_MAX,
            Self::Letters(letters) => *letters.lengths.end(),
            Self::UuidText(_) | Self::UuidBytes(_) => uuid::fmt::Hyphenated::LENGTH,
            Self::Choice(choice) => choice.options.iter().map(Program::bytes_max).max().unwrap_or(0),
            Self::Repeat { counts, item, .. } => {
                item.bytes_max.saturating_add(1).saturating_mul(*counts.end()).saturating_add(VARINT_BYTES_MAX)
            }
            Self::Sized(_, inner) => inner.bytes_max.saturating_add(VARINT_BYTES_MAX),
            Self::Absent => 0,
        }
    }

    #[inline(always)]
    fn run(&self, draws: &Draws, out: &mut Output<'_>) {
        match self {
            Self::Number(number, form) => form.write(number, number.draw(draws), out),
            Self::Letters(letters) => out.letters(letters, draws),
            Self::UuidText(stream) => out.uuid(stream.uuid(draws)),
            Self::UuidBytes(stream) => out.put(stream.uuid(draws).into_bytes()),
            Self::Choice(choice) => match choice.draw(draws) {
                word if word.steps.is_empty() => out.constant(&word.tail),
                option => option.run(draws, out),
            },
            Self::Repeat { counts, stream, item, listing } => {
                let mut random = stream.random(draws);
                let count = random.usize(counts.clone());
                if *listing == Listing::Counted && count > 0 {
                    out.zigzag(count as i64);
                }
                for index in 0..count {
                    if *listing == Listing::Commas && index > 0 {
                        out.put([b',']);
                    }
                    item.run(&Draws { item_seed: random.u64(..), ..*draws }, out);
                }
            }
            Self::Sized(length, inner) => {
                let start = out.len;
                out.put([0]);
                inner.run(draws, out);
                let len = (out.len - start - 1) as u64;
                out.fill_in_length(start, if matches!(length, Length::Zigzag) { len << 1 } else { len });
            }
            Self::Absent => out.is_absent = true,
        }
    }
}

impl Form {
    #[inline(always)]
    fn write(self, number: &Number, drawn: i64, out: &mut Output<'_>) {
        let as_float = || drawn as f64 / 10u64.pow(number.places) as f64;
        match self {
            Self::Digits => out.decimal(drawn, number.places, number.width),
            Self::Date => out.date(drawn as u64),
            Self::DateAndTime => out.date_and_time(drawn as u64),
            Self::Varint => out.varint(drawn as u64),
            Self::Zigzag => out.zigzag(drawn),
            Self::Fixed32 => out.put((drawn as u32).to_le_bytes()),
            Self::Fixed64 => out.put(drawn.to_le_bytes()),
            Self::Float => out.put((as_float() as f32).to_le_bytes()),
            Self::Double => out.put(as_float().to_le_bytes()),
            Self::Unscaled { zeros, size } => out.twos_complement(i128::from(drawn) * 10i128.pow(zeros), size),
            Self::Timestamp => {
                const SECONDS_TAG: u8 = 1 << 3;
                const NANOS_TAG: u8 = 2 << 3;
                out.put([SECONDS_TAG]);
                out.varint(drawn as u64 / 1_000_000);
                out.put([NANOS_TAG]);
                out.varint(drawn as u64 % 1_000_000 * 1_000);
            }
        }
    }
}
