//! A topology that runs, but probably not as meant, gets a warning.

use std::io;
use std::sync::{Mutex, Once};

use oms_engine::{Format, Topology};

use super::{run, source};
use crate::support::{Topic, embedded};

/// All that the library has logged in this process.
static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Routes two JSON values, and returns the warnings that name their topic.
fn warnings(brokers: &str, steps: impl FnOnce(Topology, &str) -> Topology) -> Vec<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| tracing_subscriber::fmt().with_writer(|| LogWriter).init());
    let topic = Topic::routed(brokers, 1);
    topic.run("produce --input - --format json --bare").input("{}\n{}\n").exits(0);
    run(steps(source(&topic).format(Format::Json), &topic.outputs[0].name), &topic).unwrap();
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    log.lines().filter(|line| line.contains(&topic.name)).map(str::to_owned).collect()
}

#[test]
fn steps_that_cannot_do_what_they_seem_to_get_one_warning() {
    type Steps = fn(Topology, &str) -> Topology;
    let (_broker, brokers) = embedded();
    assert_eq!(warnings(&brokers, |source, to| source.filter(|_| true).sink(to)), [""; 0]);
    let cases: [(Steps, &str); 6] = [
        (|source, to| source.sink(to).sink(to), "steps after its sink"),
        (|source, _| source.map(|_| ()), "does not end in a sink"),
        (|source, to| source.branch(|_| true, to), "does not end in a sink"),
        (|source, to| source.filter(|message| message.priority() < 8).sink(to), "calls priority()"),
        (|source, to| source.format(Format::Raw).filter(|it| it.field("a").is_none()).sink(to), "calls field()"),
        (|source, _| source.sink_with(|it, to| to.extend([it.topic(), ".low"])), "computed cannot be looked into"),
    ];
    for (steps, expected) in cases {
        let found = warnings(&brokers, steps);
        assert!(found.len() == 1 && found[0].contains(expected), "expected '{expected}' in {found:?}");
    }
}
