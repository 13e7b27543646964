//! Works that are held against a limit, and against no peer: urgent records behind a backlog, and state beyond memory.

use serde::de::DeserializeOwned;

use crate::common::Payload;
use crate::rig::{Keys, Rig};
use crate::topologies::{StateUse, Urgency};
use crate::work::{Broker, PROCESSED_KEYS, PROCESSED_PARTITIONS};
use crate::{Result, library, process};

/// Twice what the target names, so that a million are still left when the last urgent record comes.
const BACKLOG_RECORDS: u64 = 2_000_000;
const STATE_KEYS: u64 = 10_000_000;

pub fn urgent(rig: &Rig, rounds: u16) -> Result<Vec<Urgency>> {
    run(rig, "urgent", &Payload::Small.values(), Keys::Random(PROCESSED_KEYS), BACKLOG_RECORDS, rounds)
}

/// One round, since it is long and its figures do not depend on the machine's mood.
pub fn state(rig: &Rig) -> Result<StateUse> {
    let found: StateUse = run(rig, "state", &[vec![1]], Keys::Distinct, STATE_KEYS, 1)?.remove(0);
    eprintln!("state: {:.0} new keys a second", found.keys_per_second);
    if found.keys == STATE_KEYS { Ok(found) } else { Err(format!("took {} keys of {STATE_KEYS}", found.keys).into()) }
}

fn run<T: DeserializeOwned>(
    rig: &Rig,
    task: &str,
    values: &[Vec<u8>],
    keys: Keys,
    records: u64,
    rounds: u16,
) -> Result<Vec<T>> {
    let input = rig.cluster(Broker::Kafka)?.fresh_topic(PROCESSED_PARTITIONS)?;
    input.fill(values, keys, records)?;
    let round = |_| {
        let _outputs = input.outputs(PROCESSED_PARTITIONS)?;
        let mut command = library::command(task, &input, records)?;
        Ok(serde_json::from_str(&process::run(command.env("TMPDIR", rig.scratch.folder()))?)?)
    };
    (0..rounds).map(round).collect()
}
