//! What must hold of a scenario, whether it comes from a file or from another process.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{LoadSpec, Phase, PhaseKind, Scenario, Topics};
use crate::client::metadata::check_topic_name;
use crate::config::has_key_characters;
use crate::control::RATE_MAX;
use crate::error::{Error, Result};
use crate::workload::{Payloads, Schedule};

pub(super) const LOADS_MAX: usize = 32;
pub(super) const GROUPS_MAX: usize = 32;
pub(super) const PHASES_MAX: usize = 100;
pub(super) const TOPICS_MAX: usize = 1_000_000;
pub(super) const PARTITIONS_MAX: usize = 1_000_000;
pub(super) const REPLICAS_MAX: usize = i16::MAX as usize;
pub(super) const TOPIC_CONFIGS_MAX: usize = 200;
pub(super) const CLIENTS_PER_TOPIC_MAX: usize = 10_000;
pub(super) const BACKLOG_BYTES_MAX: u64 = 1 << 50;
/// The nanoseconds of all phases together fit in 63 bits.
pub(super) const PHASE_TIMES: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);
/// Of loads and groups, whose names go into those of topics.
const NAME_BYTES_MAX: usize = 40;
/// Of the names of scenarios and phases, which are only shown.
const TITLE_CHARS_MAX: usize = 255;
/// The longest string of Kafka's protocol.
const STRING_BYTES_MAX: usize = i16::MAX as usize;

pub(super) struct Flaw {
    pub site: Site,
    pub cause: String,
    pub remedy: String,
}

/// What a flaw is in, so that a file's reader can name the line. Numbers are indexes.
#[derive(Clone, Copy)]
pub(super) enum Site {
    Name,
    Loads,
    Phases,
    Load(usize),
    LoadField(usize, &'static str),
    Group(usize, usize),
    Phase(usize),
}

impl Site {
    fn refuse(self, cause: impl Display, remedy: impl Display) -> Result<(), Flaw> {
        Err(Flaw { site: self, cause: cause.to_string(), remedy: remedy.to_string() })
    }

    fn check_count(self, what: &str, count: usize, range: RangeInclusive<usize>) -> Result<(), Flaw> {
        if range.contains(&count) {
            return Ok(());
        }
        self.refuse(
            format_args!("there are {count} {what}"),
            format_args!("Give from {} to {}", range.start(), range.end()),
        )
    }

    fn check_name(self, what: &str, name: &str) -> Result<(), Flaw> {
        if name.len() <= NAME_BYTES_MAX && check_topic_name(name).is_ok() {
            return Ok(());
        }
        let remedy = format_args!("Use 1 to {NAME_BYTES_MAX} letters, digits, '.', '_' and '-'");
        self.refuse(format_args!("'{name:.60}' cannot be the name of a {what}"), remedy)
    }

    fn check_title(self, what: &str, name: &str) -> Result<(), Flaw> {
        if (1..=TITLE_CHARS_MAX).contains(&name.chars().count()) && !name.contains(char::is_control) {
            return Ok(());
        }
        let remedy = format_args!("Give it 1 to {TITLE_CHARS_MAX} characters, on one line");
        self.refuse(format_args!("the name of the {what} cannot be shown"), remedy)
    }

    /// A schedule with parts can only be parsed, and is checked then.
    fn check_rate(self, rate: &Schedule) -> Result<(), Flaw> {
        match rate.steady_rate() {
            Some(rate) if !(0.0..=RATE_MAX).contains(&rate) => {
                self.refuse(format_args!("{rate} is not a rate"), format_args!("Give one from 0 to {RATE_MAX}"))
            }
            _ => Ok(()),
        }
    }
}

impl Scenario {
    /// Fails unless everything holds that the fields' comments state, and every count, size and time is within bounds.
    pub fn check(&self) -> Result<()> {
        self.find_flaw()
            .map_err(|flaw| Error::config(format_args!("the scenario cannot run: {}", flaw.cause), flaw.remedy))
    }

    pub(super) fn find_flaw(&self) -> Result<(), Flaw> {
        Site::Name.check_title("scenario", &self.name)?;
        Site::Loads.check_count("loads", self.loads.len(), 1..=LOADS_MAX)?;
        Site::Phases.check_count("phases", self.phases.len(), 1..=PHASES_MAX)?;
        let mut names = BTreeSet::new();
        let mut existing = BTreeSet::new();
        for (index, load) in self.loads.iter().enumerate() {
            check_load(index, load)?;
            check_topics(index, &load.topics, &mut existing)?;
            // Kafka refuses a topic whose name differs from another's only in these two.
            if !names.insert(load.name.replace('.', "_")) {
                let remedy = "Give each its own. Kafka takes '.' and '_' for the same";
                return Site::Load(index).refuse(format_args!("two loads have the name '{}'", load.name), remedy);
            }
        }
        check_payload_bytes(&self.loads)?;
        for (index, phase) in self.phases.iter().enumerate() {
            self.check_rates(Site::Phase(index), phase)?;
            self.check_phase(Site::Phase(index), phase, &self.phases[..index])?;
        }
        if self.phases.iter().all(is_warmup) {
            return Site::Phases.refuse("every phase is a warm-up", "Add one that is measured, such as 'duration: 5m'");
        }
        Ok(())
    }

    fn check_rates(&self, site: Site, phase: &Phase) -> Result<(), Flaw> {
        if !phase.rates.is_empty() {
            site.check_count("rates in a phase", phase.rates.len(), self.loads.len()..=self.loads.len())?;
        }
        for (load, rate) in self.loads.iter().zip(&phase.rates) {
            let Some(rate) = rate else { continue };
            site.check_rate(rate)?;
            if load.rate.is_none() {
                let cause = format_args!("the phase sets the rate of '{}', which searches for its highest", load.name);
                return site.refuse(cause, "Give the load a producerRate above 0, or none");
            }
        }
        Ok(())
    }

    fn check_phase(&self, site: Site, phase: &Phase, earlier: &[Phase]) -> Result<(), Flaw> {
        site.check_title("phase", &phase.name)?;
        match phase.kind {
            PhaseKind::Warmup(time) | PhaseKind::Timed(time) if !PHASE_TIMES.contains(&time) => {
                site.refuse(format_args!("a phase takes {time:?}"), "Give it from 1 ms to 365 days")
            }
            PhaseKind::Warmup(_) if !earlier.iter().all(is_warmup) => {
                site.refuse("a warm-up follows a phase that is measured", "Put warm-ups first")
            }
            PhaseKind::Backlog { bytes } if !(1..=BACKLOG_BYTES_MAX).contains(&bytes) => {
                site.refuse(format_args!("a backlog has {bytes} bytes"), "Give it from 1 byte to 1024 TiB")
            }
            PhaseKind::Backlog { .. } => self.check_backlog_grows(site, phase),
            PhaseKind::Drain { ratio } if !(ratio > 0.0 && ratio <= 1.0) => {
                site.refuse(format_args!("a drain reads {ratio} of the backlog"), "Give a part above 0 and up to 1")
            }
            PhaseKind::Drain { .. } if !earlier.iter().any(|phase| matches!(phase.kind, PhaseKind::Backlog { .. })) => {
                site.refuse("a drain has no backlog before it", "Add a phase such as 'backlog: 2GB' before it")
            }
            _ => Ok(()),
        }
    }

    fn check_backlog_grows(&self, site: Site, phase: &Phase) -> Result<(), Flaw> {
        if let Some(load) = self.loads.iter().find(|load| load.rate.is_none()) {
            let cause = format_args!("'{}' cannot search for its highest rate while a backlog builds", load.name);
            return site.refuse(cause, "Give it a producerRate above 0");
        }
        if self.loads.iter().all(|load| load.groups.is_empty()) {
            return site.refuse("a backlog needs a consumer group", "Give subscriptionsPerTopic or groups");
        }
        let grows = |(index, load): (usize, &LoadSpec)| {
            let rate = phase.rates.get(index).and_then(Option::as_ref).or(load.rate.as_ref());
            let is_written = rate.is_some_and(|rate| rate.steady_rate() != Some(0.0));
            is_written && !load.groups.is_empty() && load.shape.mean_content_bytes() > 0
        };
        if self.loads.iter().enumerate().any(grows) {
            return Ok(());
        }
        site.refuse(
            "the backlog would never grow",
            "Give a load that has a group a producerRate and a messageSize above 0",
        )
    }
}

fn is_warmup(phase: &Phase) -> bool {
    matches!(phase.kind, PhaseKind::Warmup(_))
}

fn check_load(index: usize, load: &LoadSpec) -> Result<(), Flaw> {
    let site = Site::Load(index);
    site.check_name("load", &load.name)?;
    site.check_count("producers for a topic", load.producers_per_topic, 1..=CLIENTS_PER_TOPIC_MAX)?;
    load.rate.iter().try_for_each(|rate| site.check_rate(rate))?;
    load.shape.check().or_else(|flaw| site.refuse(format_args!("in '{}', {flaw}", load.name), "Correct the load"))?;
    site.check_count("groups in a load", load.groups.len(), 0..=GROUPS_MAX)?;
    for (position, group) in load.groups.iter().enumerate() {
        let site = Site::Group(index, position);
        site.check_name("group", &group.name)?;
        site.check_count("consumers for a topic", group.consumers_per_topic, 1..=CLIENTS_PER_TOPIC_MAX)?;
        if load.groups[..position].iter().any(|earlier| earlier.name == group.name) {
            return site.refuse(format_args!("two groups have the name '{}'", group.name), "Give each its own");
        }
    }
    Ok(())
}

/// `existing` holds the existing topics of the loads before.
fn check_topics<'a>(index: usize, topics: &'a Topics, existing: &mut BTreeSet<&'a str>) -> Result<(), Flaw> {
    let site = Site::Load(index);
    site.check_count("topics in a load", topics.count(), 1..=TOPICS_MAX)?;
    match topics {
        Topics::New { partitions, replicas, configs, .. } => {
            site.check_count("partitions in a topic", *partitions as usize, 1..=PARTITIONS_MAX)?;
            site.check_count("replicas", replicas.map_or(1, usize::from), 1..=REPLICAS_MAX)?;
            let is_sendable = |(key, value): &(String, String)| {
                has_key_characters(key) && key.len().max(value.len()) <= STRING_BYTES_MAX
            };
            if configs.len() > TOPIC_CONFIGS_MAX || !configs.iter().all(is_sendable) {
                let remedy = format_args!("Give up to {TOPIC_CONFIGS_MAX} settings as KEY=VALUE, each below 32 KiB");
                return Site::LoadField(index, "topicConfig").refuse("topicConfig cannot be sent to a broker", remedy);
            }
        }
        Topics::Existing(names) => {
            let site = Site::LoadField(index, "topic");
            for name in names {
                check_topic_name(name).or_else(|flaw| site.refuse(flaw.cause(), flaw.remedy()))?;
                if !existing.insert(name) {
                    return site.refuse(format_args!("the topic '{name}' is named twice"), "Name it once, in one load");
                }
            }
        }
    }
    Ok(())
}

pub(super) fn check_payload_bytes(loads: &[LoadSpec]) -> Result<(), Flaw> {
    let pools = loads.iter().filter_map(|load| load.shape.payloads.as_deref());
    if pools.map(Payloads::total_bytes).sum::<usize>() <= Payloads::BYTES_MAX {
        return Ok(());
    }
    Site::Loads.refuse("the payloads of all loads are larger than 256 MiB", "Lower randomizedPayloadPoolSize")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::GroupSpec;
    use crate::workload::{Keys, Shape};

    fn new_topics(count: usize, partitions: u32, replicas: u16) -> Topics {
        Topics::New { count, partitions, replicas: Some(replicas), configs: Vec::new() }
    }

    fn sound() -> Scenario {
        let load = LoadSpec {
            name: "a".into(),
            topics: new_topics(1, 1, 1),
            producers_per_topic: 1,
            rate: Some(Schedule::steady(1.0)),
            shape: Shape::default(),
            groups: vec![GroupSpec { name: "g".into(), consumers_per_topic: 1 }],
        };
        let kinds = [PhaseKind::Backlog { bytes: 1 }, PhaseKind::Drain { ratio: 1.0 }];
        let phases = kinds.map(|kind| Phase { name: "p".into(), kind, rates: Vec::new() });
        Scenario { name: "s".into(), loads: vec![load], phases: phases.into() }
    }

    #[test]
    fn what_no_file_could_say_is_refused_too() {
        sound().check().unwrap();
        let changes: &[fn(&mut Scenario)] = &[
            |it| it.name = "\u{1b}[2J".into(),
            |it| it.loads.clear(),
            |it| it.phases.clear(),
            |it| it.loads[0].topics = new_topics(0, 1, 1),
            |it| it.loads[0].topics = new_topics(usize::MAX, 1, 1),
            |it| it.loads[0].topics = new_topics(1, 0, 1),
            |it| it.loads[0].topics = new_topics(1, u32::MAX, 1),
            |it| it.loads[0].topics = new_topics(1, 1, u16::MAX),
            |it| it.loads[0].topics = Topics::Existing(Vec::new()),
            |it| it.loads[0].topics = Topics::Existing(vec!["a b".into()]),
            |it| it.loads[0].producers_per_topic = 0,
            |it| it.loads[0].groups[0].consumers_per_topic = 0,
            |it| it.loads[0].rate = Some(Schedule::steady(f64::NAN)),
            |it| it.loads[0].shape.keys = Keys::RoundRobin(0),
            |it| it.loads[0].shape.content_bytes = RangeInclusive::new(2, 1),
            |it| it.loads[0].shape.content_bytes = 0..=0,
            |it| it.phases[0].rates = vec![None, None],
            |it| it.phases[0].kind = PhaseKind::Backlog { bytes: u64::MAX },
            |it| it.phases[1].kind = PhaseKind::Drain { ratio: f64::NAN },
            |it| it.phases[1].kind = PhaseKind::Timed(Duration::MAX),
            |it| it.phases[1].kind = PhaseKind::Timed(Duration::ZERO),
        ];
        for (index, change) in changes.iter().enumerate() {
            let mut scenario = sound();
            change(&mut scenario);
            assert!(scenario.check().is_err(), "change {index}");
        }
    }
}
