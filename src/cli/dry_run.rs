//! `route --dry-run`: where the first records of the input would go. It joins no group and writes nothing.

use std::collections::BTreeMap;
use std::io::Write;

use super::terminal::say;
use crate::admin::{Cluster, RangeReader, Visit};
use crate::client::request::{EARLIEST, LATEST};
use crate::config::Config;
use crate::error::Result;
use crate::pipeline::{ByRules, DryRun, Fate, RouterPlan};
use crate::printable::{json_line, listed};

pub(super) fn dry_run(config: &Config, plan: &RouterPlan, rules: ByRules, records_max: usize) -> Result<()> {
    let mut cluster = Cluster::connect(config)?;
    let mut fates = Vec::new();
    for part in plan.by_input() {
        for mut fate in sample(&mut cluster, config, &part, rules.clone(), records_max)? {
            fate.from = (plan.inputs.len() > 1).then(|| part.input().topic.clone());
            fates.push(fate);
        }
    }
    let missing = cluster.missing(&plan.written_topics())?;

    let mut counts = BTreeMap::<&str, u64>::new();
    for fate in &fates {
        *counts.entry(fate.to.as_deref().unwrap_or("(dropped)")).or_default() += 1;
        fate.also.iter().for_each(|topic| *counts.entry(topic).or_default() += 1);
        let _ = writeln!(std::io::stdout(), "{}", json_line(fate));
    }
    say(format_args!("a dry run of {} records; nothing was written", fates.len()));
    for (topic, count) in counts {
        say(format_args!("{count:>8}  {topic}"));
    }
    if !missing.is_empty() {
        tracing::warn!("a real run needs --create-topics, or these topics: {}", listed(&sorted(missing)));
    }
    Ok(())
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort_unstable();
    names.dedup();
    names
}

fn sample(cluster: &mut Cluster, config: &Config, plan: &RouterPlan, rules: ByRules, max: usize) -> Result<Vec<Fate>> {
    let starts = cluster.topic_offsets(&plan.input().topic, config.isolation, EARLIEST)?;
    let ends = cluster.topic_offsets(&plan.input().topic, config.isolation, LATEST)?;
    let ranges =
        (0..).zip(starts).zip(ends).map(|((index, start), end)| ((plan.input().topic.clone(), index), start..end));
    let mut reader = RangeReader::for_samples(config)?;
    let mut router = DryRun::new(reader.client(), plan, rules)?;
    let mut fates = Vec::new();
    reader.read(&ranges.collect(), |client, fetched| {
        let Some(fate) = router.judge(client, fetched)? else { return Ok(Visit::Again) };
        fates.push(fate);
        Ok(if fates.len() < max { Visit::Next } else { Visit::Stop })
    })?;
    Ok(fates)
}
