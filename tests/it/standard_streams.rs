//! What commands make of their standard input, and what they let through to a terminal.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Finished, Running, Topic, embedded, engine, engine_command, one_core};

/// Starts `produce` without any load option. `script` stands for the shell around it, which calls it as `"$@"`.
fn produce_in_shell(topic: &Topic, script: &str) -> Running {
    let mut shell = Command::new("bash");
    shell.args(["-c", script, "bash"]).arg(engine_command().get_program());
    Running::start(shell, &topic.arguments(&topic.brokers, "produce"))
}

#[test]
fn data_on_standard_input_is_not_answered_with_generated_load() {
    let (_broker, b) = embedded();
    let topic = Topic::new(&b, 1);
    for script in [r#"exec < <(echo hello); wait $!; exec "$@""#, r#"exec "$@" < "$1""#] {
        produce_in_shell(&topic, script).exits(2).says("--input -");
    }
    assert_eq!(topic.size(), 0);
    topic.run("produce --num-records 3").input("hello\n").exits(0).reports([("acknowledged", 3)]);
}

#[test]
fn the_default_load_runs_without_data_on_standard_input_and_stops_when_some_comes() {
    let (_broker, b) = embedded();
    let empty = tempfile::NamedTempFile::new().unwrap();
    let from_empty_file = format!("< {}", empty.path().display());
    for redirection in ["< /dev/null", "<&-", "< <(true)", &from_empty_file, ""] {
        let topic = Topic::new(&b, 1);
        let mut load = produce_in_shell(&topic, &format!(r#"exec "$@" {redirection}"#));
        load.runs_until("it sends", |_| topic.size() > 0);
        if redirection.is_empty() {
            load.input("hello\n").exits(2).says("data came on standard input").says("--input -");
        } else {
            load.stop();
        }
    }
}

/// A C1 control, a bidirectional override, a space of no width, and a tag from beyond U+FFFF.
const UNPRINTABLE: [char; 4] = ['\u{9b}', '\u{202e}', '\u{200b}', '\u{e0041}'];

#[track_caller]
fn harmless(run: Running, code: i32) -> Finished {
    let run = run.exits(code);
    assert!(!run.stdout.contains(UNPRINTABLE) && !run.stderr.contains(UNPRINTABLE), "{:?}", [run.stdout, run.stderr]);
    run
}

#[test]
fn unprintable_text_is_escaped_everywhere_and_json_keeps_its_value() {
    let (_broker, b) = embedded();
    let topic = Topic::new(&b, 1);
    // Controls are refused in an argument, but other clients may put them in a group's name.
    let group = String::from_iter(&UNPRINTABLE[1..]);
    let text = String::from_iter(UNPRINTABLE);
    let line = json!({ "key": group, "body": { "to": text } });
    topic.run("produce --format json --input -").input(format!("{line}\n")).exits(0);

    let read = harmless(topic.run(&format!("consume --format json --until-end --group {group}")), 0).lines();
    assert_eq!(json!({ "key": read[0]["key"], "body": read[0]["body"] }), line);
    for command in ["groups list", "groups lag"] {
        assert!(harmless(engine(&format!("{command} -b {b}")), 0).stdout.contains(r"\u{202e}\u{200b}\u{e0041}"));
        let json = harmless(engine(&format!("{command} -b {b} --json")), 0).stdout;
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap()[0]["group"], group.as_str());
    }
    harmless(engine(&format!("groups lag {text} -b {b}")), 1).says(r"\u{9b}\u{202e}");
    harmless(engine(&format!("topics describe {group} -b {b}")), 2).says(r"\u{202e}");
    harmless(engine(&format!("audit --from {topic} --route key:drop --group x{group} -b {b}")), 0).says(r"\u{202e}");

    let rule = format!("key!={group}x:drop");
    let dry_run = format!("route --from {topic} --format json --route {rule} --dry-run -b {b} {}", one_core());
    assert_eq!(harmless(engine(&dry_run), 0).lines()[0]["rule"], rule.as_str());
}
