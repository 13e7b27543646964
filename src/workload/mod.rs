//! The jobs at the two ends of a pipeline: those that make or read in records, and those that check or print them.

mod content;
mod feed;
mod generator;
mod ledger;
mod load;
mod message_id;
mod pacer;
mod printer;
mod receipt;
mod uncommitted;
mod verifier;

pub(crate) use content::{Keys, Payloads};
pub(crate) use feed::{BAD_LINES_SHOWN, Feed, FeedChunk, Line};
pub(crate) use generator::{Generator, Shape};
pub(crate) use ledger::Ledger;
pub(crate) use load::{Load, LoadPlan, Source, Supply};
pub(crate) use printer::{Page, Printer, PrinterPlan};
pub(crate) use verifier::Verifier;
