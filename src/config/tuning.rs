//! The settings that shape a load, as against those that say where a cluster is and how to get in.
//!
//! Only these pass from a coordinator to its workers. None names a host, a file or a program, and none is a secret.

use super::{Config, dialect};
use crate::error::{Error, Result};

const TUNING_KEYS: &[&str] = &[
    "acks",
    "batch.size",
    "buffer.memory",
    "commit.interval.ms",
    "compression.backoff",
    "compression.type",
    "default.api.timeout.ms",
    "delivery.timeout.ms",
    "drain.timeout.ms",
    "enable.idempotence",
    "fetch.max.bytes",
    "fetch.max.wait.ms",
    "fetch.memory",
    "fetch.min.bytes",
    "heartbeat.interval.ms",
    "isolation.level",
    "linger.ms",
    "max.in.flight.requests.per.connection",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "max.poll.records",
    "max.request.size",
    "metadata.max.age.ms",
    "partition.assignment.strategy",
    "partitioner",
    "receive.message.max.bytes",
    "request.timeout.ms",
    "retries",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "session.timeout.ms",
];

impl Config {
    /// All of them, chosen or not, so that every worker sends as the report says.
    pub(crate) fn tuning(&self) -> Vec<(String, String)> {
        self.effective().into_iter().filter(|(key, _)| TUNING_KEYS.contains(&key.as_str())).collect()
    }

    /// These settings, with another process's [`tuning`](Self::tuning).
    pub(crate) fn tuned(&self, tuning: &[(String, String)]) -> Result<Self> {
        tuning.iter().try_fold(self.clone(), |config, (key, value)| {
            if !TUNING_KEYS.contains(&key.as_str()) {
                let cause = "the coordinator has sent a setting that only the worker's own user may choose";
                return Err(Error::config(cause, "Check who can write to the workers' topic"));
            }
            config.set(key, value)
        })
    }

    /// Like [`take_in`](Self::take_in), unless the user has chosen the setting in `above`.
    pub(crate) fn take_in_beneath(&mut self, above: &Self, place: &str, key: &str, value: &str) -> Result<()> {
        if above.is_chosen(dialect::our_key(key)) { Ok(()) } else { self.take_in(place, key, value) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tuning_passes_whole_and_nothing_else_does() {
        let settings = [("acks", "1"), ("linger.ms", "7"), ("sasl.password", "hunter2"), ("client.rack", "a")];
        let coordinator =
            settings.iter().fold(Config::new("a:1").unwrap(), |it, (key, value)| it.set(key, value).unwrap());
        assert_eq!(coordinator.tuning().len(), TUNING_KEYS.len());
        let worker = Config::new("b:2").unwrap().tuned(&coordinator.tuning()).unwrap();
        assert_eq!(worker.tuning(), coordinator.tuning());
        assert_eq!(worker.effective()["bootstrap.servers"], "b:2");
        assert!(worker.password.is_none() && worker.rack.is_none() && !worker.idempotence);
        for key in ["bootstrap.servers", "ssl.key.location", "sasl.oauthbearer.token.command", "state.dir"] {
            assert!(worker.tuned(&[(key.into(), "x:1".into())]).is_err(), "{key}");
        }
    }
}
