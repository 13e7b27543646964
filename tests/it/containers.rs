//! Hosts that restrict the engine, as containers do.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{
    EINVAL, ENOMEM, ENOSYS, EPERM, SYS_epoll_pwait2, SYS_io_uring_enter, SYS_io_uring_register, SYS_io_uring_setup,
};
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition};
use seccompiler::{SeccompFilter, SeccompRule};

use crate::support::{Finished, Running, engine_command, limited_engine_command};

const FLOW: &str = "--num-records 2000 --record-size 20 -X stall.timeout.ms=120000 --report {report}";

/// The engine, under a seccomp filter that fails `calls` with `errno` where `rules` match, or always if there are none.
fn denied(calls: &[i64], rules: Vec<SeccompRule>, errno: i32) -> Command {
    let rules = calls.iter().map(|call| (*call, rules.clone()));
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules.collect(), SeccompAction::Allow, SeccompAction::Errno(errno as u32), arch);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let mut command = engine_command();
    // SAFETY: applying a filter makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || seccompiler::apply_filter(&program).map_err(|_| io::Error::last_os_error())) };
    command
}

fn flow(mut command: Command, options: &str) -> Running {
    command.env_remove("OMS_DRIVER");
    Running::start(command, &format!("{FLOW} {options}"))
}

#[track_caller]
fn assert_fell_back(command: Command) -> Finished {
    let run = flow(command, "--shards-per-core 2").exits(0);
    run.reports([("verified", 2000), ("lost", 0), ("duplicated", 0)]);
    assert_eq!((run.report["driver"].as_str(), run.stderr.matches("using epoll: ").count()), (Some("epoll"), 1));
    run
}

#[test]
fn the_main_job_runs_with_io_uring_denied_by_seccomp() {
    let docker = || denied(&[SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register], vec![], EPERM);
    assert_fell_back(docker()).says("io_uring is not available");
    flow(docker(), "--driver io-uring").exits(1).says("seccomp profile").says("--driver epoll");
}

#[test]
fn denying_any_one_call_of_io_uring_is_noticed() {
    for call in [SYS_io_uring_enter, SYS_io_uring_register] {
        assert_fell_back(denied(&[call], vec![], EPERM)).says("io_uring is not available");
    }
}

#[test]
fn a_profile_older_than_fine_epoll_timeouts_will_do() {
    assert_fell_back(denied(&[SYS_io_uring_setup, SYS_epoll_pwait2], vec![], ENOSYS));
}

#[test]
fn an_executor_that_fails_after_the_probe_has_passed_is_replaced_by_epoll() {
    let is_larger_than_probes = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Gt, 8).unwrap();
    assert_fell_back(denied(
        &[SYS_io_uring_setup],
        vec![SeccompRule::new(vec![is_larger_than_probes]).unwrap()],
        ENOMEM,
    ));
}

#[test]
fn a_kernel_too_old_for_the_ring_gives_glommio_or_epoll() {
    // Such a kernel does not know the ring's flags. The probe that asks with them is the only ring of 4 entries.
    let old_kernel = || {
        let is_probe = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, 4).unwrap();
        denied(&[SYS_io_uring_setup], vec![SeccompRule::new(vec![is_probe]).unwrap()], EINVAL)
    };
    assert_fell_back(old_kernel()).says("Linux 6.1");
    let run = flow(old_kernel(), "--driver io-uring").exits(0);
    run.says("using glommio: ").reports([("verified", 2000)]);
    assert_eq!(run.report["driver"], "glommio");
}

#[test]
#[ignore = "needs strace and io_uring"]
fn on_the_ring_no_shard_sends_or_receives_by_a_plain_call() {
    let plain_calls_of_shards = |driver: &str| {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut strace = Command::new("strace");
        strace.args(["--follow-forks", "--seccomp-bpf", "--decode-pids=comm", "--trace=/^(send|recv)", "--output"]);
        strace.arg(log.path()).arg("--quiet=all").arg(engine_command().get_program());
        flow(strace, &format!("--driver {driver}")).exits(0).reports([("verified", 2000)]);
        std::fs::read_to_string(log.path()).unwrap().lines().filter(|line| line.contains("<oms-shard-")).count()
    };
    assert!(plain_calls_of_shards("epoll") > 0);
    assert_eq!(plain_calls_of_shards("io-uring"), 0);
}

#[test]
fn too_little_locked_memory_means_epoll() {
    assert_fell_back(limited_engine_command("-l 64"));
}

#[test]
fn a_low_soft_limit_on_descriptors_is_raised() {
    flow(limited_engine_command("-S -n 32"), "--shards-per-core 2").exits(0).reports([("verified", 2000)]);
}

#[test]
fn running_out_of_descriptors_is_said_with_the_limit_to_raise_and_fails_no_record() {
    let broker = oms_engine::EmbeddedBroker::builder().nodes(60).partitions(60).discard(true).start().unwrap();
    let load = "produce --topic wide --create-topics --partitions 60 --keys 1000 --num-records 1000 --throughput -1";
    let arguments = format!("{load} -b {} {}", broker.address(), crate::support::one_core());
    Running::start(limited_engine_command("-n 48"), &arguments).exits(0).says("ulimit -n");
}

#[test]
fn only_the_cores_that_the_process_is_confined_to_are_used() {
    let core = core_affinity::get_core_ids().unwrap().pop().unwrap().id;
    let mut taskset = Command::new("taskset");
    taskset.args(["-c", &core.to_string()]).arg(engine_command().get_program());
    assert_eq!(flow(taskset, "").exits(0).report["cores"], serde_json::json!([core]));
}

#[test]
fn the_environment_chooses_the_driver() {
    let under = |driver| {
        let mut command = engine_command();
        command.env("OMS_DRIVER", driver);
        Running::start(command, FLOW)
    };
    assert_eq!(under("epoll").exits(0).report["driver"], "epoll");
    under("kqueue").exits(2).says("OMS_DRIVER=kqueue is invalid");
}
