//! Settings that bear on each other.
//!
//! A default gives way to a setting that it would clash with. Two chosen settings that clash stop only the work
//! that uses them, since one file often serves producers and consumers alike.

use super::choices::{Acks, Partitioner};
use super::{Config, WIRE_MAX};
use crate::error::{Error, Result};

impl Config {
    /// Checks what every client needs.
    pub(crate) fn validate(&self) -> Result<()> {
        if let Some(objection) = self.objection() {
            return Err(objection.clone());
        }
        if self.zero_copy && self.has_tls() {
            return Err(Error::config("TLS copies every byte to encrypt it", "Leave socket.zero.copy out"));
        }
        self.sasl()?;
        self.tls().map(drop)
    }

    /// Checks what a producer needs besides.
    pub(crate) fn validate_producing(&self) -> Result<()> {
        if self.idempotence && self.acks != Acks::All {
            return Err(Error::config("idempotence needs acks=all", "Set acks=all, or leave enable.idempotence out"));
        }
        if self.linger >= self.delivery_timeout {
            return Err(Error::config("linger.ms is not below delivery.timeout.ms", "Lower it, or raise the timeout"));
        }
        if let Some(warning) = self.partitioner_warning.as_ref().filter(|_| !self.is_chosen("partitioner")) {
            warning.call_once(|| {
                tracing::warn!(
                    "the settings file is librdkafka's, and names no partitioner. Keys are placed as Java places \
                     them, which is not librdkafka's default. Set partitioner={} for librdkafka's, or \
                     partitioner={} for Java's",
                    Partitioner::ConsistentRandom.name(),
                    Partitioner::Murmur2Random.name()
                );
            });
        }
        Ok(())
    }

    /// Checks what a transactional producer needs besides.
    pub(crate) fn validate_transactions(&self) -> Result<()> {
        if self.commit_interval >= self.transaction_timeout {
            let cause = "commit.interval.ms is not below transaction.timeout.ms";
            return Err(Error::config(cause, "Lower it, or raise the timeout"));
        }
        self.validate_producing()
    }

    /// Checks what a member of a group needs besides.
    pub(crate) fn validate_membership(&self) -> Result<()> {
        if self.heartbeat_interval >= self.session_timeout {
            let cause = "heartbeat.interval.ms is not below session.timeout.ms";
            return Err(Error::config(cause, "Lower it to a third or less"));
        }
        Ok(())
    }

    /// Warns if `enable.auto.commit` says the opposite of what a member of a group does.
    pub(crate) fn warn_of_auto_commit(&self, commits_by_itself: bool) {
        match self.auto_commit {
            Some(false) if commits_by_itself => tracing::warn!(
                "enable.auto.commit=false is ignored: what is printed is committed. Leave the group out to read \
                 without committing"
            ),
            Some(true) if !commits_by_itself => {
                tracing::warn!("enable.auto.commit=true is ignored: a Consumer commits only when commit is called");
            }
            _ => {}
        }
    }

    pub(super) fn is_chosen(&self, key: &str) -> bool {
        self.chosen.contains(key)
    }

    /// Notes that a user has set `key`, and moves the default that goes with it.
    pub(super) fn note_choice(&mut self, key: &str) {
        self.chosen.insert(key.to_owned());
        let default = Self::default();
        match key {
            "acks" if !self.is_chosen("enable.idempotence") => self.idempotence = self.acks == Acks::All,
            "heartbeat.interval.ms" if !self.is_chosen("session.timeout.ms") => {
                self.session_timeout = (3 * self.heartbeat_interval).clamp(default.session_timeout, WIRE_MAX);
            }
            "session.timeout.ms" if !self.is_chosen("heartbeat.interval.ms") => {
                self.heartbeat_interval = default.heartbeat_interval.min(self.session_timeout / 3);
            }
            "commit.interval.ms" if !self.is_chosen("transaction.timeout.ms") => {
                let room = default.transaction_timeout / 2;
                self.transaction_timeout = (self.commit_interval + room).clamp(default.transaction_timeout, WIRE_MAX);
            }
            "transaction.timeout.ms" if !self.is_chosen("commit.interval.ms") => {
                self.commit_interval = default.commit_interval.min(self.transaction_timeout / 2);
            }
            "linger.ms" if !self.is_chosen("delivery.timeout.ms") => {
                self.delivery_timeout = (self.linger + default.request_timeout).max(default.delivery_timeout);
            }
            "delivery.timeout.ms" if !self.is_chosen("linger.ms") => {
                self.linger = default.linger.min(self.delivery_timeout / 2);
            }
            _ => {}
        }
    }
}
