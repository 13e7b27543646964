//! `oms-engine run`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};

use super::Verdict;
use super::args::{ClusterArgs, EngineArgs, WorkersArgs, parse_duration};
use super::progress::{self, Shown};
use super::signals;
use super::terminal::say;
use crate::admin::Cluster;
use crate::control::capacity::Slo;
use crate::error::{Error, Result};
use crate::printable::printable_lines;
use crate::report::summary::aligned;
use crate::report::{About, ReportFiles};
use crate::scenario::{PhaseKind, Roles, Scenario, ScenarioFile, coordinate};

/// Run a scenario of topics, producers, consumer groups and phases, to one report and one verdict
#[derive(Args)]
pub(super) struct Run {
    /// A scenario, or a workload of OpenMessaging Benchmark, in YAML
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// A Kafka driver file of OpenMessaging Benchmark. Settings from the command line override it
    #[arg(short = 'd', long, visible_alias = "drivers", value_name = "FILE", value_hint = ValueHint::FilePath)]
    driver_file: Option<PathBuf>,
    /// Replace a top-level field of either file, such as producerRate=5000. May be repeated
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<String>,
    /// Replace the length of the scenario's timed phase
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Replace the scenario's warm-up. 0s leaves it out
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    warmup: Option<Duration>,
    /// Fail unless this holds: 'p99<20ms', 'e2e-p99<50ms' or 'rate>=50000'. May be repeated, and adds to the file's
    #[arg(long, value_delimiter = ',')]
    slo: Vec<Slo>,
    /// Check the files and show the plan, without a cluster
    #[arg(long)]
    dry_run: bool,
    /// Leave the topics that the run has created
    #[arg(long)]
    keep_topics: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    workers: WorkersArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

impl Run {
    pub fn run(self) -> Result<Verdict> {
        let ScenarioFile { mut scenario, mut slos, driver } =
            ScenarioFile::read(&self.file, self.driver_file.as_deref(), &self.set)?;
        self.replace_times(&mut scenario)?;
        slos.extend(&self.slo);
        if slos.iter().any(Slo::is_end_to_end) && scenario.loads.iter().all(|load| load.groups.is_empty()) {
            return Err(Error::config("an SLO is end to end, and the scenario has no consumers", "Give it a group"));
        }
        let config = driver.beneath(&self.cluster.config()?)?;
        config.validate_producing()?;
        let roles = Roles::new(scenario);
        let rows = [roles.plan_rows(), slos.iter().map(|slo| ("slo", slo.to_string())).collect()].concat();
        let plan = printable_lines(&aligned(&rows));
        if self.dry_run {
            roles.check().err().iter().for_each(|error| tracing::warn!("it cannot be run as it is: {error}"));
            // A reader that has gone away has seen what it wanted.
            let _ = writeln!(std::io::stdout(), "{plan}");
            return Ok(Verdict::Good);
        }
        roles.check()?;
        let layout = self.engine.layout(&config, usize::MAX)?;
        say(plan);

        let (files, (mut cluster, about, outcome)) = ReportFiles::create(&self.engine.report)?.after("run", || {
            let mut cluster = Cluster::connect(&config)?;
            let interrupt = signals::catch()?;
            let mut site = self.workers.site(&config, layout)?;
            site.gather(&mut cluster, &interrupt)?;
            roles.provide_topics(&mut cluster)?;
            let about = About::gather(&mut cluster, &roles.all_topics(), roles.workload());
            let mut observer = progress::scenario_observer(interrupt.clone(), Shown::Always);
            let outcome = coordinate(&roles, &mut site, &mut cluster, &config, &interrupt, &mut observer);
            let outcome = outcome.inspect_err(|_| roles.delete_own_topics(&mut cluster))?;
            Ok((cluster, about, outcome))
        })?;

        let has_evidence = outcome.verdict.total.is_some_and(|total| total.has_faults());
        if !self.keep_topics && !has_evidence {
            roles.delete_own_topics(&mut cluster);
        } else if !roles.own_topics().is_empty() {
            tracing::warn!("the topics {}-* are kept for you to look into, and to delete", roles.prefix());
        }
        let failure = outcome.failure.clone();
        outcome.report(&roles, &config).about(about).judged_by(&slos).conclude(files, failure)
    }

    fn replace_times(&self, scenario: &mut Scenario) -> Result<()> {
        if let Some(duration) = self.duration {
            let mut timed = scenario.phases.iter_mut().filter(|phase| matches!(phase.kind, PhaseKind::Timed(_)));
            let (Some(phase), None) = (timed.next(), timed.next()) else {
                let cause = "--duration replaces the length of one timed phase, and the scenario has none or several";
                return Err(Error::config(cause, "Change the phases in the file"));
            };
            phase.kind = PhaseKind::Timed(duration);
        }
        if let Some(warmup) = self.warmup {
            scenario.phases.retain(|phase| !matches!(phase.kind, PhaseKind::Warmup(_)));
            scenario.add_warmup(warmup);
        }
        Ok(())
    }
}
