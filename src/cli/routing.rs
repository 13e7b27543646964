//! Runs a topology as the library does, with progress, signals and a report around it.

use std::time::Duration;

use super::args::{ClusterArgs, EngineArgs};
use super::progress::{self, Shown};
use super::reload::Reloader;
use super::signals;
use crate::admin::Cluster;
use crate::api::Topology;
use crate::client::consumer::Ends;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::report::{About, Report, ReportFiles, Workload};

pub(super) fn router_config(cluster: &ClusterArgs) -> Result<Config> {
    let config = cluster.config()?;
    Topology::check_guarantees(&config).map(|()| config)
}

pub(super) struct Routing<'a> {
    pub command: &'static str,
    pub engine: &'a EngineArgs,
    pub shards_max: usize,
    pub duration: Option<Duration>,
    pub reloader: Option<Reloader>,
}

impl Routing<'_> {
    /// `prepare` gives the topology, and where it is to end if that is not its own choice. The result is what
    /// [`Report::conclude`] takes.
    pub fn run_to_end(
        self,
        config: &Config,
        prepare: impl FnOnce(&mut Cluster) -> Result<(Topology, Option<Ends>)>,
    ) -> Result<(Report, ReportFiles, Option<Error>)> {
        let reloading =
            self.reloader.map(|reloader| signals::hangups().map(|hangups| (reloader, hangups))).transpose()?;
        let layout = self.engine.layout(config, self.shards_max)?;
        let (files, (topology, survey, about)) =
            ReportFiles::create(&self.engine.report)?.after(self.command, || {
                let mut cluster = Cluster::connect(config)?;
                let (topology, ends) = prepare(&mut cluster)?;
                let mut survey = topology.survey(&mut cluster, config, layout.shards())?;
                survey.ends = ends.or(survey.ends);
                let plan = &topology.plan;
                let topics = [plan.input_topics(), plan.written_topics()].concat();
                let about = About::gather(&mut cluster, &topics, Workload::default().with("group", &plan.group));
                Ok((topology, survey, about))
            })?;
        let (job_set, _claims) = topology.into_job_set(config, survey)?;
        let interrupt = if reloading.is_some() { signals::catch_all_but_hangup()? } else { signals::catch()? };
        let mut run = progress::start(layout, config, vec![job_set.clone()], interrupt, Shown::Always)?;
        reloading.map_or(Ok(()), |(reloader, hangups)| reloader.start(hangups, job_set.clone()))?;
        run.run_to_end(|run| self.duration.is_some_and(|duration| run.elapsed() >= duration));
        let report = Report { routed: Some((&job_set.totals()).into()), ..Report::new(self.command, &run, config) };
        Ok((report.about(about), files, run.failure()))
    }
}
