//! The examples at the end of each command's help.

use clap::Command;

/// A command, and the arguments of each of its examples.
const EXAMPLES: &[(&str, &[&str])] = &[
    (
        "produce",
        &[
            "-b kafka:9092 --topic orders --throughput 100000 --duration 1m",
            "-b kafka:9092 --topic orders --throughput 1000..50000:1m,50000:5m --verify",
            "-b kafka:9092 --topic load --create-topics --num-records 1000000 --throughput -1",
            "-b kafka:9092 --topic orders --template order.json --throughput 100000",
            "--command-config client.properties --topic orders --input orders.jsonl",
        ],
    ),
    (
        "consume",
        &[
            "-b kafka:9092 --topic orders --until-end > orders.jsonl",
            "-b kafka:9092 --topic orders.high --group billing",
            "-b kafka:9092 -t logs --tail 10 --print '%p:%o\\t%s\\n'",
            "-b kafka:9092 -t orders --format json --since 10m --until-end --where 'body.total>100'",
        ],
    ),
    (
        "route",
        &[
            "-b kafka:9092 --from orders --group routers --create-topics",
            "--command-config client.properties --from orders --group routers --instance a --until-end",
        ],
    ),
    (
        "replay",
        &[
            "-b kafka:9092 --from orders --dry-run",
            "-b kafka:9092 --from orders --where 'header.oms.error.cause==exhausted'",
        ],
    ),
    (
        "audit",
        &["-b kafka:9092 --from orders --group routers", "-b kafka:9092 --from orders --group routers --since 2h"],
    ),
    (
        "capacity",
        &[
            "-b kafka:9092 --topic orders --slo 'p99<20ms'",
            "-b kafka:9092 --topic orders --slo 'p99<20ms' --require 50000",
        ],
    ),
    (
        "run",
        &[
            "checkout.yaml -b kafka:9092 --report run.html",
            "workloads/1-topic-16-partitions-1kb.yaml --drivers driver-kafka/kafka-sync.yaml --workers 4",
            "checkout.yaml --set producerRate=2000 --duration 30s --dry-run",
        ],
    ),
    ("worker", &["-b kafka:9092", "--command-config client.properties --workers-bootstrap-server other:9092"]),
    ("compare", &["before.json after.json", "before.json after.json --allow 5% --allow p99=25% --report changes.html"]),
    ("topics", &["-b kafka:9092", "-b kafka:9092 describe orders", "-b kafka:9092 create orders --partitions 12"]),
    (
        "groups",
        &[
            "-b kafka:9092",
            "-b kafka:9092 lag billing",
            "-b kafka:9092 reset billing -t orders --to-datetime 2h --execute",
        ],
    ),
    ("transactions", &["-b kafka:9092", "-b kafka:9092 abort --transactional-id billing-1 --execute"]),
    ("manual", &["~/.local/share/man/man1"]),
    ("broker", &["--listen 127.0.0.1:9092", "--discard"]),
    ("config", &["--command-config client.properties -X linger.ms=10"]),
    ("completions", &["bash > ~/.local/share/bash-completion/completions/oms-engine", "zsh > ~/.zfunc/_oms-engine"]),
];

/// Adds its examples to `command`, unless it brings its own.
pub(super) fn add(command: Command) -> Command {
    match EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) {
        Some((name, examples)) if command.get_after_help().is_none() => {
            let lines = examples.iter().map(|arguments| format!("\n  oms-engine {name} {arguments}"));
            command.after_help(format!("Examples:{}", String::from_iter(lines)))
        }
        _ => command,
    }
}

#[cfg(test)]
mod tests {
    use super::super::command;

    #[test]
    fn every_command_has_examples_and_they_parse() {
        let root = command();
        for described in root.get_subcommands().chain([&root]) {
            let help = described.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples = Vec::from_iter(help.lines().filter(|line| line.starts_with("  oms-engine")));
            assert!(!examples.is_empty(), "{described} has no example");
            for example in examples {
                // What follows a gap is a remark.
                let words = example.trim().split("  ").next().unwrap().split(' ').map(|word| word.trim_matches('\''));
                let parsed = command().try_get_matches_from(words.take_while(|word| ![">", "|", "#"].contains(word)));
                assert!(parsed.is_ok(), "{example}: {}", parsed.unwrap_err());
            }
        }
    }
}
