//! `route --dry-run`: where the first records of the input would go. It joins no group and writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::ControlFlow;

use oms_protocol::batch::Record;
use serde::Serialize;

use super::terminal::say;
use crate::client::consumer::{EARLIEST, LATEST};
use crate::config::Config;
use crate::engine::{Session, listed};
use crate::error::Result;
use crate::format::Decoder;
use crate::pipeline::{Processor, RouterPlan, check_output};
use crate::rules::Rules;

#[derive(Serialize)]
struct Fate {
    partition: i32,
    offset: i64,
    rule: Option<String>,
    /// Null if it is dropped.
    to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub(super) fn dry_run(config: &Config, plan: &RouterPlan, rules: Rules, records_max: usize) -> Result<()> {
    let mut session = Session::connect_to_read(config)?;
    let mut fates = sample(&mut session, config, plan, rules, records_max)?;
    let written = BTreeSet::from_iter(plan.written_topics());
    let mut topics = written.clone();
    topics.extend(fates.iter().filter_map(|fate| fate.to.clone()));
    let missing = session.missing(&Vec::from_iter(topics))?;
    let named = Vec::from_iter(missing.iter().filter(|topic| written.contains(*topic)));
    let computed = BTreeSet::from_iter(missing.iter().filter(|topic| !written.contains(*topic)));

    let mut counts = BTreeMap::<String, u64>::new();
    for fate in &mut fates {
        if let Some(topic) = fate.to.as_ref().filter(|topic| computed.contains(topic)) {
            (fate.error, fate.to) = (Some(format!("topic '{topic}' does not exist")), plan.errors.clone());
        }
        *counts.entry(fate.to.clone().unwrap_or("(dropped)".into())).or_default() += 1;
        let line = crate::printable::json_line(fate);
        let _ = writeln!(std::io::stdout(), "{line}");
    }
    say(format_args!("a dry run of {} records; nothing was written", fates.len()));
    counts.iter().for_each(|(topic, count)| say(format_args!("{count:>8}  {topic}")));
    if !named.is_empty() {
        tracing::warn!("a real run needs --create-topics, or these topics: {}", listed(&named));
    }
    Ok(())
}

fn sample(
    session: &mut Session,
    config: &Config,
    plan: &RouterPlan,
    mut rules: Rules,
    max: usize,
) -> Result<Vec<Fate>> {
    let starts = session.list_offsets(&plan.input, config.isolation, EARLIEST)?;
    let ends = session.list_offsets(&plan.input, config.isolation, LATEST)?;
    let ranges = (0..).zip(starts).zip(ends).map(|((index, start), end)| ((plan.input.clone(), index), start..end));
    let mut decoder = Decoder::new(plan.format, &plan.schemas, config.receive_bytes_max);
    let mut fates = Vec::new();
    session.read(&ranges.collect(), |_, fetched| {
        let partition = fetched.partition.index;
        let record = &fetched.record;
        fates.push(judge(plan, &mut rules, &mut decoder, partition, *record));
        if fates.len() < max { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(fates)
}

fn judge(plan: &RouterPlan, rules: &mut Rules, decoder: &mut Decoder, partition: i32, record: Record<'_>) -> Fate {
    let mut rule = None;
    let message = decoder.decode(&plan.input, partition, record).map_err(|flaw| flaw.to_string());
    let route = message.and_then(|mut message| {
        rule = rules.deciding(&message).map(str::to_owned);
        let topic = rules.process(&mut message).map_err(|failure| failure.to_string())?.destination(&plan.input)?;
        topic.map(check_output).transpose().map_err(|error| error.cause().to_owned())?;
        Ok(topic.map(str::to_owned))
    });
    Fate {
        partition,
        offset: record.offset,
        rule,
        to: route.clone().unwrap_or_else(|_| plan.errors.clone()),
        error: route.err(),
    }
}
