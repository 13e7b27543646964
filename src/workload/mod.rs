//! The jobs at the two ends of a pipeline: those that make or read in records, and those that check or print them.

mod content;
mod feed;
mod generator;
mod ledger;
mod load;
mod message_id;
mod pacer;
mod plan;
mod printer;
mod receipt;
mod template;
mod uncommitted;
mod verifier;

pub(crate) use content::{Keys, Payloads};
pub(crate) use feed::{BAD_LINES_SHOWN, Feed, FeedChunk, Line};
pub(crate) use generator::{Generator, Shape};
pub(crate) use ledger::{CounterSet, Findings, Ledger, Sighting};
pub(crate) use load::{Load, Source, Supply};
pub(crate) use plan::LoadPlan;
pub(crate) use printer::{Choice, Outlet, Printer, PrinterPlan, Returned};
pub(crate) use template::{Encodings, PartEncoding, Template};
pub(crate) use verifier::Verifier;
