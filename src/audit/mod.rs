//! Proves from the topics alone that each input record is in a router's outputs once.
//!
//! Every routed record names its source offset in a header, so the input may be anyone's. The input is read first, and
//! leaves a fingerprint at each offset, against which the outputs are then held. An input whose fingerprints would pass
//! the memory limit is taken a window at a time. The first pass reads all outputs and notes where each window's lie, so
//! that the other passes read only those.

mod auditor;
mod bounds;
mod findings;
mod fingerprint;
mod forecast;
mod letters;
mod plan;
mod repeats;
mod scan;
mod window;

pub(crate) use findings::{Findings, OffsetRun};
pub(crate) use letters::{Letter, LetterChoice, ReplayPlan};
pub(crate) use plan::AuditPlan;

use std::ops::Range;

use crate::admin::Cluster;
use crate::client::request::EARLIEST;
use crate::config::{Config, Isolation};
use crate::error::Result;
use crate::format::{Decoder, Undecoded};
use auditor::Auditor;
use bounds::Bounds;
use fingerprint::Fingerprint;
use forecast::Forecast;
use scan::{Ranges, Scanner};
use window::{Slicing, Slot, State, Window};

/// More windows than this share their entries in the index of the outputs.
const INDEXED_WINDOWS_MAX: u64 = 256;

/// `progress` is told now and then how many records have been read.
pub(crate) fn audit(config: &Config, plan: &AuditPlan, mut progress: impl FnMut(u64)) -> Result<Findings> {
    let mut cluster = Cluster::connect(config)?;
    let bounds = Bounds::find(&mut cluster, config, plan)?;
    // A set of ids takes up to three times as much as the fingerprints.
    let slicing = Slicing::new(&bounds.input, plan.memory_bytes_max / if plan.identity.is_some() { 4 } else { 1 });
    let input_partitions = bounds.input.keys().cloned().collect();
    let mut scanner = Scanner::new(config, &mut progress)?;
    let mut auditor = Auditor::new(config, plan, &bounds);
    let mut index = OutputIndex::new(slicing.windows, bounds.outputs.len());

    for number in (0..slicing.windows).rev() {
        let is_first_pass = number == slicing.windows - 1;
        let mut window = slicing.window(number);
        read_input(&mut scanner, config, plan, &mut window)?;
        let outputs = if is_first_pass { bounds.outputs.clone() } else { index.ranges(number, &bounds.outputs) };
        scanner.scan(&outputs, |place, fetched| {
            let Some(output) = auditor.identify(place, fetched, is_first_pass) else { return };
            auditor.tick_off(&mut window, &output);
            let source = output.source;
            let Some(offsets) = slicing.offsets(source.partition).filter(|_| is_first_pass) else { return };
            if offsets.contains(&source.offset) {
                index.add(slicing.window_of(source.partition, source.offset), place, fetched.record.offset);
            } else if source.offset >= offsets.end {
                auditor.note_beyond(&output);
            }
        })?;
        let starts = cluster.all_offsets(&input_partitions, Isolation::Uncommitted, EARLIEST)?;
        auditor.conclude(&window, &Vec::from_iter(starts.into_values()));
    }

    let read = bounds.input.iter().filter(|(_, range)| !range.is_empty());
    let ranges = read.map(|(at, range)| OffsetRun { partition: at.1, first: range.start, last: range.end - 1 });
    Ok(Findings {
        ranges: ranges.collect(),
        held_back: bounds.held_back,
        outputs_held_back: bounds.outputs_held_back,
        ..auditor.findings
    })
}

fn read_input(scanner: &mut Scanner<'_>, config: &Config, plan: &AuditPlan, window: &mut Window) -> Result<()> {
    let mut decoder = Decoder::new(&plan.format, config.receive_bytes_max);
    let mut forecast = Forecast::new(plan, &window.ranges);
    scanner.try_scan(&window.ranges.clone(), |_, fetched| {
        let partition = fetched.partition.index;
        let record = fetched.record;
        let Some(slot) = window.slot(partition, record.offset) else { return Ok(()) };
        let state = match forecast.is_needed().then(|| decoder.decode(&plan.input, partition, record)) {
            Some(Ok(message)) => forecast.state_of(&message),
            Some(Err(Undecoded::NotYet(awaited))) => return Err(awaited.error()),
            _ => State::Awaited,
        };
        *slot = Slot { state, fingerprint: Fingerprint::new(&record, record.timestamp_ms) };
        Ok(())
    })
}

/// Where in each output partition the records of each window lie.
struct OutputIndex {
    windows_per_entry: u64,
    entries: Vec<Vec<Option<Range<i64>>>>,
}

impl OutputIndex {
    fn new(windows: u64, partitions: usize) -> Self {
        let windows_per_entry = windows.div_ceil(INDEXED_WINDOWS_MAX);
        Self { windows_per_entry, entries: vec![vec![None; partitions]; windows.div_ceil(windows_per_entry) as usize] }
    }

    /// Offsets must come in rising order within a partition.
    fn add(&mut self, window: u64, place: usize, offset: i64) {
        let entry = &mut self.entries[(window / self.windows_per_entry) as usize];
        entry[place].get_or_insert(offset..offset).end = offset + 1;
    }

    fn ranges(&self, window: u64, outputs: &Ranges) -> Ranges {
        let entry = &self.entries[(window / self.windows_per_entry) as usize];
        outputs.keys().cloned().zip(entry.iter().map(|range| range.clone().unwrap_or_default())).collect()
    }
}
