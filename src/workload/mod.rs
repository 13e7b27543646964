//! The jobs at the two ends of a pipeline: those that make or read in records, and those that check or print them.

mod account;
mod content;
mod feed;
mod generator;
mod ledger;
mod load;
mod message_id;
mod pacer;
mod plan;
mod printer;
mod reader;
mod receipt;
mod schedule;
mod sequences;
mod serialized;
mod stamp;
mod stamper;
mod table;
mod template;
mod uncommitted;
mod verifier;

pub(crate) use account::{Account, Seen, Written};
pub(crate) use content::{Keys, Payloads, RECORD_BYTES_MAX, parse_key_distribution, parse_sizes};
pub(crate) use feed::{BAD_LINES_SHOWN, Feed, FeedChunk, Line};
pub(crate) use generator::{Generator, Shape};
pub(crate) use ledger::{CounterSet, Findings, Ledger, Sighting};
pub(crate) use load::{Load, Source, Supply};
pub(crate) use plan::LoadPlan;
pub(crate) use printer::{Choice, Outlet, Printer, PrinterPlan, Returned};
pub(crate) use reader::{Reader, ReaderPlan, Starts};
pub(crate) use schedule::{Schedule, Timetable};
pub(crate) use sequences::Sequences;
pub(crate) use stamp::ClockOffset;
pub(crate) use stamper::Appender;
pub(crate) use template::{Encodings, PartEncoding, Template};
pub(crate) use verifier::Verifier;
