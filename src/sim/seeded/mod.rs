//! Writers, routers and a reader under seeded faults.
//!
//! `OMS_SIM_SEEDS=A..B` chooses the seeds, and `OMS_SIM_SEEDS=N` replays one, with a log of its requests.

mod disturbances;
mod routes;
mod run;
mod scenario;
mod stalls;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;

use run::{Outcome, simulate};

const DEFAULT_SEEDS: Range<u64> = 0..300;
const FAILURES_MAX: usize = 10;
const SEEDS_PER_PROGRESS_LINE: u64 = 5_000;

/// What the threads of one test share.
#[derive(Default)]
struct Campaign {
    untried: Range<u64>,
    failed: Vec<u64>,
    /// The sum of the seeds' [`Outcome::events`].
    events: BTreeMap<&'static str, u64>,
}

impl Campaign {
    fn next_seed(&mut self) -> Option<u64> {
        if self.failed.len() >= FAILURES_MAX {
            return None;
        }
        let seed = self.untried.next()?;
        if seed > 0 && seed.is_multiple_of(SEEDS_PER_PROGRESS_LINE) {
            println!("at seed {seed}, with {} failed", self.failed.len());
        }
        Some(seed)
    }

    fn note(&mut self, seed: u64, outcome: Option<Outcome>) {
        let Some(outcome) = outcome else {
            eprintln!("seed {seed} failed. To replay it: OMS_SIM_SEEDS={seed} cargo test --lib sim::seeded::every\n");
            return self.failed.push(seed);
        };
        for (event, count) in outcome.events {
            *self.events.entry(event).or_default() += count;
        }
    }
}

fn try_seeds(campaign: &Mutex<Campaign>) {
    loop {
        let Some(seed) = campaign.lock().unwrap().next_seed() else { return };
        let outcome = catch_unwind(|| simulate(seed)).ok();
        campaign.lock().unwrap().note(seed, outcome);
    }
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("OMS_SIM_SEEDS") else { return DEFAULT_SEEDS };
    match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().map(|seed: u64| seed..seed + 1).unwrap(),
    }
}

#[test]
fn every_record_is_routed_once_whatever_fails() {
    let seeds = chosen_seeds();
    let campaign = Mutex::new(Campaign { untried: seeds.clone(), ..Campaign::default() });
    if seeds.end == seeds.start + 1 {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).without_time().with_test_writer();
        tracing::subscriber::with_default(log.finish(), || try_seeds(&campaign));
    } else {
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, NonZero::get) {
                scope.spawn(|| try_seeds(&campaign));
            }
        });
    }
    let Campaign { untried, mut failed, events } = campaign.into_inner().unwrap();
    failed.sort_unstable();
    assert!(failed.is_empty(), "seeds {failed:?} failed, of {:?}", seeds.start..untried.start);
    println!("seeds {seeds:?} passed: {events:#?}");
    if seeds.end - seeds.start >= DEFAULT_SEEDS.end {
        assert!(events.values().all(|count| *count > 0), "a fault never struck");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let first = simulate(1);
    assert!(first == simulate(1) && first != simulate(2) && first.events["records routed"] > 0);
}
