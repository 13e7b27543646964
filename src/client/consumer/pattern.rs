//! A subscription to the topics whose names match.

use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use regex::Regex;

use crate::client::Client;
use crate::client::network::RequestOptions;
use crate::client::request::{AnyBroker, Destination, RetriedRequest};
use crate::error::{Error, Result};
use crate::time::Time;

const TOPICS_MAX: usize = 10_000;

/// A regular expression that a whole name must match, as in Kafka's tools. It never selects Kafka's own topics.
#[derive(Debug, Clone)]
pub(crate) struct TopicPattern(Regex);

impl TopicPattern {
    pub fn new(expression: &str) -> Result<Self> {
        // Alone first, so that a stray bracket cannot pair with ours.
        let whole = Regex::new(expression).and_then(|_| Regex::new(&format!("^(?:{expression})$")));
        whole.map(Self).map_err(|error| {
            let words = error.to_string();
            let flaw = words.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let cause = format_args!("'{expression:.200}' is not a regular expression: {flaw}");
            Error::config(cause, r"Write one that matches whole names, such as orders\..*")
        })
    }

    /// In order of name.
    pub fn select(&self, reply: &MetadataResponse) -> Result<Vec<String>> {
        let existing = reply.topics.iter().filter(|topic| !topic.is_internal && !topic.partitions.is_empty());
        let names = existing.filter_map(|topic| topic.name.as_ref()).filter(|name| self.0.is_match(name));
        let mut names = Vec::from_iter(names.map(|name| name.to_string()));
        if names.len() > TOPICS_MAX {
            return Err(Error::config(format_args!("more than {TOPICS_MAX} topics match the pattern"), "Narrow it"));
        }
        names.sort_unstable();
        Ok(names)
    }
}

/// Lists the cluster's topics once in every `metadata.max.age.ms`.
pub(super) struct PatternWatch {
    pattern: TopicPattern,
    listing: RetriedRequest<MetadataRequest>,
    listed_at: Time,
}

impl PatternWatch {
    pub fn new(pattern: TopicPattern, now: Time) -> Self {
        Self { pattern, listing: RetriedRequest::default(), listed_at: now }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.pattern.0.is_match(name)
    }

    /// The names that match, whenever they have been listed anew.
    pub fn turn(&mut self, client: &mut Client) -> Result<Vec<String>> {
        if !client.context.clock.reached(self.listed_at + client.context.config.metadata_age_max) {
            return Ok(Vec::new());
        }
        let options = RequestOptions::within(client.context.config.request_timeout);
        let request = |_: &_| MetadataRequest::default().with_topics(None).with_allow_auto_topic_creation(false);
        let Some(answer) = AnyBroker.run(client, &mut self.listing, options, request)? else { return Ok(Vec::new()) };
        self.listed_at = client.now();
        self.pattern.select(&answer.reply)
    }
}
