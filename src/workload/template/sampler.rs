//! The values of fields that a schema has and a template does not give, in whichever language.

use std::ops::RangeInclusive;

use super::document::DEPTH_MAX;
use super::draw::{Alphabet, Choice, Law, Letters, Number, Stream};
use super::mistake::{Budget, Checked, Mistake};
use super::program::{Listing, Op, Program};

/// Inside this many records, lists and maps, what may be left out is. Each list doubles the size of what it holds.
const OPTIONAL_DEPTH_MAX: usize = 6;
const ITEMS: RangeInclusive<usize> = 1..=3;
pub(super) const TEXT_LENGTHS: RangeInclusive<usize> = 8..=16;
/// Keys are not drawn, so that no map has one twice.
pub(super) const MAP_KEYS: [&str; 2] = ["key-1", "key-2"];

pub(super) struct Sampler {
    pub budget: Budget,
    stream: Stream,
    /// The places in the schema of the types whose insides are being drawn.
    open: Vec<usize>,
}

impl Sampler {
    pub fn new(stream: Stream) -> Self {
        Self { budget: Budget::default(), stream, open: Vec::new() }
    }

    pub fn stream(&mut self) -> Stream {
        self.stream = self.stream.child("next");
        self.stream
    }

    pub fn enter(&mut self, container: usize) -> Checked<()> {
        if self.open.len() >= DEPTH_MAX {
            let cause = format_args!("the schema requires values that are nested more than {DEPTH_MAX} deep");
            return Err(Mistake::new(cause, "Give this field in a template, or make it optional"));
        }
        self.open.push(container);
        Ok(())
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }

    pub fn is_open(&self, container: usize) -> bool {
        self.open.contains(&container)
    }

    /// Whether to draw a container that may be left out. One that is inside itself would never end.
    pub fn has_room_for(&self, container: usize) -> bool {
        self.open.len() < OPTIONAL_DEPTH_MAX && !self.is_open(container)
    }

    /// From zero, with so many digits, of which `places` follow the point.
    pub fn number(&mut self, digits: u32, places: u32) -> Number {
        Number { places, ..Number::new(Law::Uniform { least: 0, most: 10i64.pow(digits) - 1 }, self.stream()) }
    }

    pub fn whole(&mut self) -> Number {
        self.number(6, 0)
    }

    pub fn fraction(&mut self) -> Number {
        self.number(5, 2)
    }

    pub fn letters(&mut self, lengths: RangeInclusive<usize>) -> Program {
        Op::Letters(Letters { alphabet: Alphabet::Lowercase, lengths, stream: self.stream() }).into()
    }

    pub fn weighted(&mut self, options: Vec<(Program, f64)>) -> Checked<Program> {
        if options.is_empty() {
            return Err(Mistake::new("the schema allows no value here", "Correct the schema"));
        }
        options.iter().try_for_each(|_| self.budget.spend(0))?;
        Ok(Op::Choice(Choice::new(options, self.stream())).into())
    }

    pub fn any_of(&mut self, options: impl IntoIterator<Item = Program>) -> Checked<Program> {
        self.weighted(options.into_iter().map(|option| (option, 1.0)).collect())
    }

    pub fn boolean(&mut self) -> Checked<Program> {
        self.any_of([[0], [1]].map(Program::constant))
    }

    pub fn items(&mut self, item: Program, listing: Listing) -> Program {
        Op::Repeat { counts: ITEMS, stream: self.stream(), item: Box::new(item), listing }.into()
    }
}
