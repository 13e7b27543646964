//! Reads `--input` on a thread of its own, and feeds its records to a shard.
//!
//! A bad line is reported with its number and counted as failed. The lines after it are still sent.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, SyncSender, TryRecvError};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use oms_protocol::batch::HEADER_LEN;

use crate::client::producer::Placement;
use crate::config::Config;
use crate::driver::{self, host_error};
use crate::engine::{Interrupt, JobSet};
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::format::jsonl::{LineReader, Piece, Splitter, Unread};
use crate::workload::{BAD_LINES_SHOWN, Feed, FeedChunk, Line};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_QUEUED: usize = 4;
/// A byte may take six in JSON, and a line may hold a message both decoded and in hexadecimal.
const LINE_BYTES_PER_RECORD_BYTE: usize = 8;

pub(super) struct Source {
    name: String,
    text: BufReader<Box<dyn Read + Send>>,
}

pub(super) struct Input {
    source: Source,
    records: Records,
}

/// Turns the pieces of the input into records.
struct Records {
    reader: LineReader,
    record_bytes_max: usize,
}

/// An input with somewhere to go.
pub(super) struct Connected(Input, SyncSender<FeedChunk>);

/// How far the reading thread has come.
#[derive(Default)]
pub(super) struct Reading {
    records: AtomicU64,
    bad_lines: AtomicU64,
    last_line: AtomicU64,
    ending: OnceLock<Result<()>>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, source): (_, Box<dyn Read + Send>) = if path == Path::new("-") {
            ("standard input".into(), Box::new(io::stdin()))
        } else {
            let opened = File::open(path).and_then(|file| {
                if file.metadata()?.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(file) }
            });
            let file = opened.map_err(|error| Error::unreadable_file(format_args!("'{}'", path.display()), error))?;
            (path.display().to_string(), Box::new(file))
        };
        Ok(Self { name, text: BufReader::with_capacity(CHUNK_BYTES, source) })
    }
}

impl Input {
    pub fn new(source: Source, reader: LineReader, config: &Config) -> Self {
        Self { source, records: Records { reader, record_bytes_max: config.request_bytes_max } }
    }

    pub fn with_feed(self) -> (Connected, Feed) {
        let (sender, receiver) = mpsc::sync_channel(CHUNKS_QUEUED);
        let feed = Feed::new(move || match receiver.try_recv() {
            Ok(chunk) => Poll::Ready(Some(chunk)),
            Err(TryRecvError::Disconnected) => Poll::Ready(None),
            Err(TryRecvError::Empty) => Poll::Pending,
        });
        (Connected(self, sender), feed)
    }

    fn read_all(
        &mut self,
        reading: &Reading,
        kept_partitions: Option<usize>,
        mut send: impl FnMut(FeedChunk, u64) -> bool,
    ) -> Result<bool> {
        let Source { name, text } = &mut self.source;
        let records = &mut self.records;
        let mut splitter =
            Splitter::new(records.reader.layout(), records.record_bytes_max * LINE_BYTES_PER_RECORD_BYTE);
        let mut is_at_start = true;
        loop {
            let bytes = match text.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map_err(|error| {
                    Error::new(ErrorKind::Host, format_args!("cannot read {name}: {error}"), "Check the file")
                })?,
            };
            if std::mem::take(&mut is_at_start) && matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
                return Err(Error::new(ErrorKind::Input, format_args!("{name} is in UTF-16"), "Save it as UTF-8"));
            }
            let mut chunk = FeedChunk::default();
            let mut failure = None;
            let mut take = |Piece { lines: [first, last], text }: Piece<'_>| {
                if failure.is_some() {
                    return;
                }
                match text.map_err(Unread::from).and_then(|text| records.add(text, first, kept_partitions, &mut chunk))
                {
                    Err(Unread::Line(flaw)) if reading.bad_lines.fetch_add(1, Ordering::Relaxed) < BAD_LINES_SHOWN => {
                        let place =
                            if first == last { format!("line {first}") } else { format!("lines {first} to {last}") };
                        tracing::error!("{}", Printable(&format!("{name}, {place}: {flaw:.400}")));
                    }
                    Err(Unread::Job(error)) => {
                        let cause = format!("{name} was read only up to line {first}: {}", error.cause());
                        failure = Some(error.with_cause(cause));
                    }
                    _ => {}
                }
            };
            let len = bytes.len();
            if len == 0 {
                splitter.finish(&mut take)
            } else {
                splitter.feed(bytes, &mut take)
            }
            text.consume(len);
            // Before a read that may block, what is at hand goes out.
            if !send(chunk, splitter.lines_read()) {
                return Ok(false);
            }
            if len == 0 || failure.is_some() {
                return failure.map_or(Ok(true), Err);
            }
        }
    }
}

impl Records {
    fn add(
        &mut self,
        line: &[u8],
        number: u64,
        kept_partitions: Option<usize>,
        chunk: &mut FeedChunk,
    ) -> Result<(), Unread> {
        let (record, partition) = self.reader.read(line, driver::now().millis())?;
        if HEADER_LEN + record.len_alone() > self.record_bytes_max {
            let len = record.len_alone();
            let len_max = self.record_bytes_max;
            return Err(format!(
                "its record of {len} bytes is too large; raise max.request.size ({len_max}) and the topic's max.message.bytes"
            ).into());
        }
        let placement = match (partition, kept_partitions) {
            (Some(index), Some(count)) if index as usize >= count => {
                return Err(format!("the topic has no partition {index}").into());
            }
            (Some(index), Some(_)) => Placement::Exactly(index),
            (Some(index), None) => Placement::Following(index),
            (None, _) => Placement::Default,
        };
        chunk.push(&record, Line { number, placement });
        Ok(())
    }
}

impl Connected {
    /// With `kept_partitions`, the topic's number of them, lines go to the partitions that they name.
    /// The thread is never joined: it may be blocked on standard input.
    pub fn start(
        self,
        job_set: Arc<JobSet>,
        interrupt: Interrupt,
        kept_partitions: Option<usize>,
    ) -> Result<Arc<Reading>> {
        let Self(mut input, chunks) = self;
        let shared = Arc::<Reading>::default();
        let reading = shared.clone();
        let read = move || {
            let ended = input.read_all(&reading, kept_partitions, |chunk, line| {
                if interrupt.is_raised() {
                    return false;
                }
                reading.records.fetch_add(chunk.len() as u64, Ordering::Relaxed);
                reading.last_line.store(line, Ordering::Relaxed);
                let is_taken = chunk.len() == 0 || chunks.send(chunk).is_ok();
                job_set.wake();
                is_taken
            });
            if ended != Ok(false) {
                reading.ending.get_or_init(|| ended.map(drop));
            }
            drop(chunks);
            job_set.wake();
        };
        std::thread::Builder::new()
            .name("oms-input".into())
            .spawn(read)
            .map_err(|error| host_error("start a thread", error))?;
        Ok(shared)
    }
}

impl Reading {
    /// How many lines were read and not sent, and what was wrong with the input.
    pub fn finish(&self, submitted: u64) -> (u64, Option<Error>) {
        let bad_lines = self.bad_lines.load(Ordering::Relaxed);
        if self.ending.get().is_none() {
            tracing::warn!("the input was read only up to line {}", self.last_line.load(Ordering::Relaxed));
        }
        let skipped = (bad_lines > 0).then(|| {
            Error::new(
                ErrorKind::Input,
                format_args!("{bad_lines} of the input's lines could not be sent"),
                "Correct those lines, and send them alone",
            )
        });
        (
            bad_lines + self.records.load(Ordering::Relaxed).saturating_sub(submitted),
            self.ending.get().and_then(|ending| ending.clone().err()).or(skipped),
        )
    }
}
