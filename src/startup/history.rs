//! Keeps a router whose group has lost its offsets from routing everything again.
//!
//! Brokers delete the offsets of a group that has been empty for `offsets.retention.minutes`. Such a group looks like
//! a new one, except that the outputs hold copies of its input. The router then refuses to start. It does not resume
//! after the last copy that it finds: only reading every output in full could show that there is no later one.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Intent;
use super::tails::{Finding, RoutedCopy, Search};
use crate::admin::Cluster;
use crate::config::{Config, Reset};
use crate::driver;
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::pipeline::{LOST_OFFSETS_REMEDY, RouterPlan, Stability};

const OFFSETS_RETENTION: &str = "offsets.retention.minutes";
const DEFAULT_OFFSETS_RETENTION_MINUTES: u64 = 7 * 24 * 60;

/// Gives the partitions that have an offset, unless the router may start over.
pub(super) fn check(
    cluster: &mut Cluster,
    config: &Config,
    plan: &RouterPlan,
    intent: &Intent,
    input_partitions: usize,
    may_be_compacted: bool,
) -> Result<Option<BTreeSet<i32>>> {
    // Without a reset policy, the router itself stops at a partition that has no offset.
    if intent.starts_over || config.reset == Reset::Never {
        return Ok(None);
    }
    let all = BTreeSet::from_iter(0..input_partitions as i32);
    let unplaced = cluster.without_offset(&plan.group, &plan.input().topic, &all, Stability::Any)?;
    if !unplaced.is_empty() {
        let search = Search::new(cluster, config, plan, &unplaced, may_be_compacted);
        judge(cluster, config, plan, intent, search.map_err(|error| unchecked(plan, &error))?)?;
    }
    Ok(Some(&all - &unplaced))
}

fn judge(
    cluster: &mut Cluster,
    config: &Config,
    plan: &RouterPlan,
    intent: &Intent,
    mut search: Search<'_>,
) -> Result<()> {
    let finding = match search.run(cluster, intent) {
        Ok(finding) => finding,
        Err(error) if error.kind() == ErrorKind::Refused => Finding::Unsure(error.cause().to_owned()),
        Err(error) => return Err(unchecked(plan, &error)),
    };
    let suspects = match &finding {
        Finding::Nothing => return Ok(()),
        Finding::Copies(copies) => copies.keys().copied().collect(),
        Finding::Unsure(_) => search.partitions(),
    };
    let Some(partition) = first_still_unplaced(cluster, plan, suspects)? else { return Ok(()) };
    let lack = format!("group '{}' has no offset for {}-{partition}", plan.group, plan.input().topic);

    match finding {
        Finding::Copies(copies) => {
            let RoutedCopy { topic, offset, .. } = &copies[&partition];
            let cause = format!(
                "{lack}, though '{topic}' already holds a copy of its offset {offset}: the group's offsets have \
                 expired or were deleted, or another group wrote it"
            );
            if config.reset.goes_back() {
                return Err(Error::new(ErrorKind::Refused, cause, LOST_OFFSETS_REMEDY));
            }
            tracing::warn!("{}. With auto.offset.reset=latest, what has arrived since is skipped", Printable(&cause));
        }
        Finding::Unsure(reason) if config.reset.goes_back() => {
            let cause = format!("{lack}, and may be new or have lost its offsets: {reason}");
            // A replay's group is empty between runs, and its copies are soon buried under other records. So for
            // a replay, this is how expiry usually looks.
            if intent.is_replay && search.has_record_before(earliest_expiry_ms(cluster))? {
                return Err(Error::new(ErrorKind::Refused, cause, LOST_OFFSETS_REMEDY));
            }
            tracing::warn!("{}. If it has run before, records are now written again", Printable(&cause));
        }
        Finding::Unsure(_) | Finding::Nothing => {}
    }
    Ok(())
}

fn unchecked(plan: &RouterPlan, error: &Error) -> Error {
    let cause = format_args!("cannot tell whether group '{}' has routed before: {}", plan.group, error.cause());
    error
        .clone()
        .with_cause(cause)
        .with_remedy(format_args!("{}. Topology::start_over skips this check", error.remedy()))
}

/// Another process of the group may have committed its first transaction since the offsets were read.
fn first_still_unplaced(cluster: &mut Cluster, plan: &RouterPlan, mut suspects: BTreeSet<i32>) -> Result<Option<i32>> {
    while !suspects.is_empty() {
        suspects = cluster.without_offset(&plan.group, &plan.input().topic, &suspects, Stability::Any)?;
        let Some(first) = suspects.pop_first() else { break };
        // Its output may show before its offsets do. Those of a busy group are never all stable at once.
        if !cluster.without_offset(&plan.group, &plan.input().topic, &[first].into(), Stability::Stable)?.is_empty() {
            return Ok(Some(first));
        }
    }
    Ok(None)
}

/// An offset that has expired was committed before this time, and so was made for a record older than it.
fn earliest_expiry_ms(cluster: &mut Cluster) -> i64 {
    let settings = cluster.settings_of_a_broker(&[OFFSETS_RETENTION]).ok();
    let minutes = settings.and_then(|settings| settings.number::<u32>(OFFSETS_RETENTION));
    let retention = Duration::from_secs(60 * minutes.map_or(DEFAULT_OFFSETS_RETENTION_MINUTES, u64::from));
    driver::now().millis() - retention.as_millis() as i64
}
