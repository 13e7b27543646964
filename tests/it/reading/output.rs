//! `consume` when nobody takes its output.

use std::io::{BufRead, BufReader};
use std::process::Command;

use crate::support::{Kafka, Running, Topic, embedded, engine_command};

#[test]
fn nothing_is_committed_for_an_output_that_cannot_be_written() {
    let (_broker, address) = embedded();
    let topic = Topic::new(&address, 1);
    topic.fill(100);
    let run = |redirection: &str| {
        let mut shell = Command::new("bash");
        shell.arg("-c").arg(format!(r#"exec "$0" "$@" {redirection}"#)).arg(engine_command().get_program());
        Running::start(shell, &topic.arguments(&address, "consume --group {t} --until-end"))
    };
    for redirection in [">&-", "<&- >&-", "1</dev/null", ">/dev/full"] {
        run(redirection).exits(1).says("cannot write the output");
        assert_eq!(topic.committed(), 0, "{redirection}");
    }
    // This is how other programs discard a child's output on purpose.
    run("1<>/dev/null").exits(0);
    assert_eq!(topic.committed(), 100);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_member_whose_pipe_closes_leaves_its_group() {
    let topic = Topic::new(&Kafka::shared().bootstrap, 1);
    topic.fill(5_000);
    let command = "consume --group {t} -X session.timeout.ms=600000";
    let mut member = Running::piped(engine_command(), &topic.arguments(&topic.brokers, command));
    BufReader::new(member.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    member.exits(0);
    assert_eq!(topic.members(), Some(0));
}
