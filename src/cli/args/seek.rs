//! Where `consume` starts and ends.

use clap::Args;

use super::range::RangeArgs;
use crate::admin::Search;
use crate::error::{Error, Result};

#[derive(Args)]
#[command(next_help_heading = "Range")]
pub(in crate::cli) struct SeekArgs {
    /// Start at the last N records of each partition
    #[arg(long, value_name = "N", conflicts_with_all = ["offset", "from_beginning"])]
    tail: Option<u64>,
    /// Read only these partitions, such as 0,3
    #[arg(short, long = "partition", value_name = "P", value_delimiter = ',', conflicts_with = "offsets")]
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    partitions: Vec<i32>,
    /// Start each partition at this offset, at earliest or latest, or with -N at its last N records
    #[arg(short, long, allow_negative_numbers = true, value_parser = parse_offset)]
    #[arg(conflicts_with_all = ["since", "offsets", "from_beginning"])]
    offset: Option<Start>,
    /// Start at the first record, whatever auto.offset.reset says. A group still goes on from its offsets
    #[arg(long, conflicts_with = "since")]
    pub from_beginning: bool,
    #[command(flatten)]
    range: RangeArgs,
    /// Stop at where the topic ended when the command began
    #[arg(short = 'e', long)]
    until_end: bool,
}

#[derive(Clone, Copy)]
enum Start {
    Offset(i64),
    Earliest,
    Tail(u64),
}

fn parse_offset(text: &str) -> Result<Start, &'static str> {
    match (text, text.parse::<i64>()) {
        ("earliest" | "beginning", _) => Ok(Start::Earliest),
        ("latest" | "end", _) => Ok(Start::Tail(0)),
        (_, Ok(offset @ 0..)) => Ok(Start::Offset(offset)),
        (_, Ok(back)) => Ok(Start::Tail(back.unsigned_abs())),
        _ => Err("write an offset, -N for the last N records, earliest or latest. For a time, use --since"),
    }
}

impl SeekArgs {
    pub fn search(&self, has_group: bool) -> Result<Search> {
        let selection = self.range.selection()?;
        let start = self.offset.or(self.tail.map(Start::Tail));
        if has_group && (start.is_some() || !self.partitions.is_empty() || !selection.is_whole()) {
            let remedy = "Leave out --group, or move the group first with oms-engine groups reset";
            return Err(Error::config(
                "a group reads its own partitions from its own offsets, and takes no range",
                remedy,
            ));
        }
        Ok(Search {
            partitions: self.partitions.clone(),
            has_start: start.is_some() || selection.since_ms.is_some() || !selection.offsets.is_empty(),
            first_offset: if let Some(Start::Offset(offset)) = start { Some(offset) } else { None },
            tail: if let Some(Start::Tail(records)) = start { Some(records) } else { None },
            is_bounded: self.until_end || selection.has_end(),
            selection,
        })
    }
}
