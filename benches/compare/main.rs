//! Runs the engine and its peers in turn on the same work, and holds the figures against the project's targets.
//!
//! `cargo bench --bench compare -- --help` lists the options. docs/performance.md has the method.

#[path = "../common/mod.rs"]
mod common;
mod contender;
mod contest;
mod engine;
mod idle;
mod library;
mod peer;
mod process;
mod results;
mod rig;
mod sample;
mod scratch;
mod socket;
mod table;
mod target;
mod topologies;
mod trials;
mod work;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;

use contender::Contender;
use results::Results;
use rig::Rig;
use scratch::Scratch;
use target::Target;
use work::Work;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The works without rounds of records.
const IDLE_PRODUCER: &str = "idle-producer";
const IDLE_ROUTER: &str = "idle";
const URGENT: &str = "urgent";
const STATE: &str = "state";

/// Compare oms-engine with other Kafka clients
#[derive(Parser)]
struct Options {
    /// How many rounds count
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Run only the works whose names start with one of these
    #[arg(long, value_name = "WORK", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave out the rows whose names contain one of these
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    skip: Vec<String>,
    /// Leave out the other clients
    #[arg(long)]
    no_peers: bool,
    /// Run this other build of oms-engine in the same rounds. The broker is always the current build
    #[arg(long, value_name = "BINARY")]
    baseline: Option<PathBuf>,
    /// Print the figures as JSON, and not as tables
    #[arg(long)]
    json: bool,
    /// Also write the figures as JSON to FILE, after each work
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    child: Option<Child>,
}

/// What this program does as a child of itself.
#[derive(clap::Subcommand)]
enum Child {
    #[command(hide = true)]
    Library(library::Round),
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match &options.child {
        Some(Child::Library(round)) => round.run(),
        None => compare(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

impl Options {
    fn includes(&self, work: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|start| work.starts_with(start))
    }

    fn admits(&self, contender: &Contender) -> bool {
        let is_skipped = self.skip.iter().any(|text| contender.name.contains(text));
        !(is_skipped || self.no_peers && contender.peer_program().is_some())
    }

    fn works(&self) -> Result<Vec<Work>> {
        let mut works = Work::all();
        let names: Vec<_> =
            works.iter().map(|work| work.id).chain([IDLE_PRODUCER, URGENT, STATE, IDLE_ROUTER]).collect();
        if let Some(unknown) = self.only.iter().find(|start| !names.iter().any(|name| name.starts_with(*start))) {
            return Err(format!("no work's name starts with '{unknown}'. There are {}", names.join(", ")).into());
        }
        for work in &mut works {
            work.contenders.retain(|contender| self.admits(contender));
        }
        works.retain(|work| self.includes(work.id) && !work.contenders.is_empty());
        Ok(works)
    }
}

fn compare(options: &Options) -> Result<()> {
    let works = options.works()?;
    let scratch = Scratch::new()?;
    if let Some(baseline) = &options.baseline {
        process::run(Command::new(baseline).arg("--version"))?;
    }
    let peers: BTreeSet<_> =
        works.iter().flat_map(|work| &work.contenders).filter_map(Contender::peer_program).collect();
    if !peers.is_empty() {
        peer::build(&Vec::from_iter(peers))?;
    }
    let rig = Rig::new(scratch)?;
    engine::prepare(&rig)?;

    let mut results = Results::new(options.rounds);
    attempt(options, &mut results, IDLE_PRODUCER, |results| {
        results.targets.push(Target::idle_producer(IDLE_PRODUCER, idle::producer(&rig, options.rounds)?));
        Ok(())
    })?;
    for work in &works {
        attempt(options, &mut results, work.id, |results| {
            let rows = contest::run(&rig, work, options.rounds, options.baseline.as_deref())?;
            if !options.json {
                table::print_work(work, &rows);
            }
            results.targets.extend(Target::of_work(work, &rows));
            results.rows.extend(rows);
            Ok(())
        })?;
    }
    attempt(options, &mut results, URGENT, |results| {
        results.targets.extend(Target::urgent(URGENT, &trials::urgent(&rig, options.rounds)?));
        Ok(())
    })?;
    attempt(options, &mut results, STATE, |results| {
        results.targets.extend(Target::state(STATE, &trials::state(&rig)?));
        Ok(())
    })?;
    attempt(options, &mut results, IDLE_ROUTER, |results| {
        results.targets.push(Target::idle_router(IDLE_ROUTER, idle::router(&rig, options.rounds)?));
        Ok(())
    })?;

    if options.json {
        println!("{}", results.json()?);
    } else {
        table::print_targets(&results);
    }
    if results.failures.is_empty() { Ok(()) } else { Err(results.failures.join("\n").into()) }
}

/// Runs a work, if it is chosen. A whole run is long, so one work's failure does not keep the others from running.
fn attempt(
    options: &Options,
    results: &mut Results,
    work: &str,
    run: impl FnOnce(&mut Results) -> Result<()>,
) -> Result<()> {
    if !options.includes(work) {
        return Ok(());
    }
    let started = Instant::now();
    let outcome = run(results);
    // After a signal, the work has failed only because its processes were stopped. This waits for the end instead.
    drop(process::Children::lock());
    match outcome {
        Ok(()) => eprintln!("{work}: took {} s", started.elapsed().as_secs()),
        Err(error) => {
            eprintln!("{work}: failed: {error}");
            results.failures.push(format!("{work}: {error}"));
        }
    }
    if let Some(path) = &options.report {
        std::fs::write(path, results.json()?).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(())
}
