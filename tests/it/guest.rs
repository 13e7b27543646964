//! What the engine leaves alone in its process, if it is told to.

use std::fs;
use std::process::{Command, Stdio};

use oms_engine::admin::NewTopic;
use oms_engine::{Admin, Config};

use crate::support::{embedded, wait_until};

/// What `/proc` says of a consumer that runs with `settings`, and began with a soft limit of 200 open files.
struct Observed {
    open_files: String,
    shard_cores: String,
    has_ring: bool,
}

fn field(text: &str, name: &str) -> String {
    text.lines().find_map(|line| line.strip_prefix(name)).unwrap().split_whitespace().next().unwrap().to_owned()
}

fn observe(settings: &[&str]) -> Observed {
    let (_broker, address) = embedded();
    Admin::connect(&Config::new(&address).unwrap()).unwrap().create_topic(&NewTopic::new("t")).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -Sn 200 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_oms-engine")]);
    command.args(["consume", "-b", &address, "--topic", "t", "--num-records", "1", "--duration", "300s"]);
    command.args(settings.iter().flat_map(|setting| ["-X", setting]));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let process = format!("/proc/{}", child.id());

    let mut shard = String::new();
    wait_until("the shard has slept", || {
        let tasks = fs::read_dir(format!("{process}/task")).unwrap();
        let mut statuses = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
        shard = statuses.find(|status| field(status, "Name:") == "oms-shard-0").unwrap_or_default();
        !shard.is_empty() && field(&shard, "voluntary_ctxt_switches:").parse::<u32>().unwrap() > 5
    });
    let mut files = fs::read_dir(format!("{process}/fd")).unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
    let observed = Observed {
        open_files: field(&fs::read_to_string(format!("{process}/limits")).unwrap(), "Max open files"),
        shard_cores: field(&shard, "Cpus_allowed_list:"),
        has_ring: files.any(|file| file.to_string_lossy().contains("io_uring")),
    };
    child.kill().unwrap();
    child.wait().unwrap();
    observed
}

#[test]
fn settings_choose_the_driver_and_decline_pinning_and_a_higher_limit() {
    let usual = observe(&[]);
    assert_ne!(usual.open_files, "200");
    assert!(usual.shard_cores.parse::<usize>().is_ok(), "the shard may run on {}", usual.shard_cores);

    let modest = observe(&["io.driver=epoll", "shard.pinning=false", "open.files.limit.raise=false"]);
    let own_cores = field(&fs::read_to_string("/proc/thread-self/status").unwrap(), "Cpus_allowed_list:");
    assert_eq!((&*modest.open_files, modest.shard_cores, modest.has_ring), ("200", own_cores, false));
}
