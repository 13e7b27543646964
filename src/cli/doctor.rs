//! `oms-engine doctor`

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use rustix::process::{Resource, getrlimit};

use super::Verdict;
use super::args::ClusterArgs;
use crate::checkup::{Finding, check_cluster};
use crate::driver::Driver;
use crate::engine::allowed_cores;
use crate::error::{Printable, Result};

const SETTINGS: &str = include_str!("../../tuning/settings");
/// Three jobs with up to five connections each, to each of a dozen brokers.
const DESCRIPTORS_PER_SHARD: u64 = 180;

/// Check this host and, with -b, a cluster, and list what is off with its fix. It changes nothing
#[derive(Args)]
#[command(after_help = "Examples:\n  oms-engine doctor\n  oms-engine doctor -b kafka:9092")]
pub(super) struct Doctor {
    /// Read DIR/proc and DIR/sys instead of the host's
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl Doctor {
    /// Findings are advice, so the exit code is 0 unless a cluster cannot be reached.
    pub fn run(self) -> Result<Verdict> {
        let settings = SETTINGS.lines().filter_map(|line| self.check_setting(line));
        let mut findings: Vec<_> = self.check_process().into_iter().chain(self.check_clock()).chain(settings).collect();
        if self.cluster.is_given() {
            findings.extend(check_cluster(&self.cluster.config()?)?);
        }
        let mut text = String::new();
        for Finding { subject, state, advice } in &findings {
            text += &format!("{:<5}{subject}: {}\n", if advice.is_some() { "off" } else { "ok" }, Printable(state));
            text.extend(
                advice.iter().map(|(reason, fix)| format!("       why: {reason}\n       fix: {}\n", Printable(fix))),
            );
        }
        let off = findings.iter().filter(|finding| finding.advice.is_some()).count();
        let _ = writeln!(std::io::stdout(), "{text}\n{off} of {} are off", findings.len());
        Ok(Verdict::Good)
    }

    fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        let text = fs::read_to_string(self.root.join(path)).ok()?;
        // A file of choices shows the chosen one in brackets.
        let chosen =
            text.split_once('[').and_then(|(_, rest)| rest.split_once(']')).map_or(&*text, |(chosen, _)| chosen);
        Some(chosen.split_whitespace().collect::<Vec<_>>().join(" "))
    }

    fn check_process(&self) -> Vec<Finding> {
        let cores = allowed_cores();
        let shards = cores.0.len();
        let quota = self.read("sys/fs/cgroup/cpu.max").and_then(|limit| {
            let (quota, period) = limit.split_once(' ')?;
            Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?)
        });
        let state = quota.map_or(cores.to_string(), |quota| format!("{cores}, with a quota of {quota:.1} cores"));
        let reason = "shards that pass their cgroup's quota are all paused together";
        let fits = quota.is_none_or(|quota| quota >= shards as f64);
        let cores = Finding::new("cores", state, fits, reason, "name no more cores in --cores than the quota pays for");

        let io_uring = match Driver::check_ring(shards) {
            Ok(()) => Finding::new("io_uring", "available", true, "", ""),
            Err(obstacle) => {
                Finding::new("io_uring", obstacle.cause(), false, "the engine will use epoll", obstacle.remedy())
            }
        };
        let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        let wanted = DESCRIPTORS_PER_SHARD * shards as u64;
        let reason = "every shard has several connections to every broker";
        let descriptors = Finding::new(
            "descriptor limit",
            limit,
            limit >= wanted,
            reason,
            format!("raise ulimit -Hn or LimitNOFILE to {wanted}"),
        );
        vec![cores, io_uring, descriptors]
    }

    fn check_clock(&self) -> Option<Finding> {
        let path = "sys/devices/system/clocksource/clocksource0/current_clocksource";
        let source = self.read(path)?;
        let is_fast = !matches!(&*source, "hpet" | "acpi_pm" | "jiffies" | "xen");
        let reason = "every turn reads the clock, and this source takes a system call";
        Some(Finding::new("clock source", source, is_fast, reason, format!("echo tsc > /{path}")))
    }

    /// Nothing for a comment, or for a setting that this kernel lacks. Of a setting per core, the first stands for all.
    fn check_setting(&self, line: &str) -> Option<Finding> {
        let [pattern, rule, wanted, reason] = line.split(" | ").collect::<Vec<_>>()[..] else { return None };
        let state = self.read(pattern.replace('*', "0"))?;
        let last_number = |text: &str| text.rsplit(' ').next()?.parse::<u64>().ok();
        let is_fine = match rule {
            "min" => last_number(&state) >= last_number(wanted),
            "max" => last_number(&state) <= last_number(wanted),
            _ => state == wanted,
        };
        Some(Finding::new(
            &format!("/{pattern}"),
            state,
            is_fine,
            reason,
            format!("echo {wanted} | sudo tee /{pattern}"),
        ))
    }
}
