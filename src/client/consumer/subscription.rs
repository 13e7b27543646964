//! Keeps a consumer's topics in step with its pattern.

use super::pattern::{PatternWatch, TopicPattern};
use super::{Consumer, Source};
use crate::client::Client;
use crate::client::metadata::TopicRef;
use crate::error::{ErrorKind, Result};
use crate::time::Time;

impl Consumer {
    /// From now on, a new topic that matches is read from its start, and one that is deleted is let go.
    pub fn watch(&mut self, client: &Client, pattern: TopicPattern) {
        self.pattern = Some(Box::new(PatternWatch::new(pattern, client.now())));
    }

    pub(super) fn follow_pattern(&mut self, client: &mut Client) -> Result<()> {
        let Some(watch) = &mut self.pattern else { return Ok(()) };
        let mut has_changed = false;
        for name in watch.turn(client)? {
            let topic = client.metadata.track_named(&name)?;
            if !self.topics.contains(&topic) {
                self.readings.origins.note_partition_count(topic, 0);
                self.topics.push(topic);
                has_changed = true;
            }
        }
        let mut is_gone = |topic: &mut TopicRef| {
            let error = client.metadata.check_exists(*topic, &mut client.context).err();
            error.is_some_and(|error| error.kind() == ErrorKind::UnknownTopic)
                && watch.matches(client.metadata.name(*topic))
        };
        let gone = Vec::from_iter(self.topics.extract_if(.., &mut is_gone));
        if !has_changed && gone.is_empty() {
            return Ok(());
        }
        for topic in &gone {
            tracing::warn!("topic '{}' has been deleted, and is no longer read", client.metadata.name(*topic));
        }
        self.readings.retain(|partition| !gone.contains(&partition.topic));
        match &mut self.source {
            Source::Group(member) => member.subscribe(&self.topics),
            // This has the partitions added as soon as every topic is described.
            Source::Share { as_of, .. } => *as_of = as_of.map(|_| Time::default()),
            Source::Fixed => {}
        }
        Ok(())
    }
}
