//! A run's latencies in HdrHistogram's interval log format.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::error::{Error, ErrorKind, Result};
use crate::stats::Span;

/// Written as the run goes, so that a run that is killed leaves what it had.
pub(crate) struct IntervalLog {
    path: PathBuf,
    /// The first error ends the log, but not the run.
    file: io::Result<File>,
}

impl IntervalLog {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).map_err(|error| Error::unwritable_report(ErrorKind::Config, path, error))?;
        Ok(Self { path: path.to_owned(), file: Ok(file) })
    }

    /// Says whether it was written whole.
    pub(super) fn finish(self) -> Result<()> {
        self.file.map(drop).map_err(|error| Error::unwritable_report(ErrorKind::Host, &self.path, error))
    }

    pub(super) fn begin(&mut self) {
        let now = SystemTime::now();
        self.append(|text| {
            let mut header = IntervalLogWriterBuilder::new();
            header.add_comment("Values are microseconds.").with_start_time(now).with_base_time(now);
            header.begin_log_with(text, &mut V2DeflateSerializer::new()).map(drop)
        });
    }

    /// Readers take the untagged lines unless they are told a tag.
    pub(super) fn write(&mut self, span: Span, interval: Range<Duration>, micros: &Histogram<u64>) {
        let tag = match span {
            Span::Acknowledgement => None,
            Span::Queue => Tag::new("queue"),
            Span::Broker => Tag::new("broker"),
            Span::EndToEnd => Tag::new("end_to_end"),
            Span::Commit => Tag::new("commit"),
        };
        self.append(|text| {
            IntervalLogWriterBuilder::new()
                .begin_log_with(text, &mut V2DeflateSerializer::new())?
                .write_histogram(micros, interval.start, interval.end - interval.start, tag)
                .map_err(|error| io::Error::other(error.to_string()))
        });
    }

    /// Whole lines at a time.
    fn append(&mut self, compose: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) {
        let mut text = Vec::new();
        if let Ok(file) = &mut self.file
            && let Err(error) = compose(&mut text).and_then(|()| file.write_all(&text))
        {
            self.file = Err(error);
        }
    }
}
