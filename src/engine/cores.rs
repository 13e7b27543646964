//! Which cores to run on.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// Linux's own limit.
const CORES_MAX: usize = 8192;

/// Cores as `taskset -c` reads them: `0-3,8,10-15:2`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CoreList(pub Vec<usize>);

/// The cores that this process may use, which its cpuset limits too.
pub(crate) fn allowed_cores() -> CoreList {
    CoreList(core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect())
}

impl CoreList {
    /// Drops, with a warning, the cores that are not `allowed`.
    pub fn within(&self, allowed: &Self) -> Result<Self> {
        let (usable, dropped): (Vec<_>, Vec<_>) = self.0.iter().partition(|core| allowed.0.contains(core));
        let usable = Self(usable);
        let dropped = Self(dropped);
        if usable.0.is_empty() {
            return Err(Error::config(
                format_args!("this process may use none of the cores {self}"),
                format_args!("Choose from {allowed}"),
            ));
        }
        if !dropped.0.is_empty() {
            tracing::warn!("cores {dropped} are not available to this process; running on {usable}");
        }
        Ok(usable)
    }
}

impl FromStr for CoreList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut cores = Vec::new();
        for item in text.split(',') {
            let number = |digits: &str| digits.trim().parse().ok().filter(|number| *number < CORES_MAX);
            let (range, stride) = item.split_once(':').unwrap_or((item, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (number(first), number(last), number(stride)) {
                (Some(first), Some(last), Some(stride @ 1..)) if first <= last => {
                    cores.extend((first..=last).step_by(stride))
                }
                _ => return Err(format!("'{item}' is not a core or a range; write a list such as 0-3,8")),
            }
        }
        cores.sort_unstable();
        cores.dedup();
        Ok(Self(cores))
    }
}

impl fmt::Display for CoreList {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.0.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        out.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_read_as_taskset_reads_them() {
        assert_eq!("8, 0-3,2,10-15:2".parse::<CoreList>().unwrap().to_string(), "0-3,8,10,12,14");
        for bad in ["", "3-1", "a", "0-", "0-4:0", "-1", "0-99999999"] {
            assert!(bad.parse::<CoreList>().is_err(), "{bad}");
        }
    }
}
