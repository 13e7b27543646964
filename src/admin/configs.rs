//! The settings of topics and brokers.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse, IncrementalAlterConfigsRequest};
use oms_protocol::code::Code;

use super::cluster::{Cluster, check, not_yet};
use crate::client::request::{AnyBroker, BrokerById};
use crate::client::text;
use crate::error::Result;

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const SET: i8 = 0;
const DELETE: i8 = 1;
/// Brokers show a value in their own spelling (`0.5` for `0.50`), so the wait for ours must end without it.
const SPREAD_PATIENCE: Duration = Duration::from_secs(5);
/// For settings that only lead to advice, which must not hold a start up.
const ADVICE_PATIENCE: Duration = Duration::from_secs(5);
const TOPICS_PER_REQUEST: usize = 1_000;

/// One setting of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicSetting {
    /// Such as `retention.ms`.
    pub name: String,
    /// `None` if it has none, or if it is a secret.
    pub value: Option<String>,
    /// Whether the topic takes it from the cluster, and has no value of its own.
    pub is_default: bool,
}

/// Some settings of one topic or broker.
#[derive(Debug, Clone)]
pub(crate) struct Settings(Vec<TopicSetting>);

impl Settings {
    pub fn get(&self, name: &str) -> Option<&TopicSetting> {
        self.0.iter().find(|setting| setting.name == name)
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.get(name)?.value.as_deref()
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        number(&self.0, name)
    }
}

/// Without `keys`, it asks for every setting.
fn resource(resource_type: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsResource {
    DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(|keys| keys.iter().map(|key| text(key)).collect()))
}

fn describing(resource_type: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    DescribeConfigsRequest::default().with_resources(vec![resource(resource_type, name, keys)])
}

fn read_result(attempt: &str, result: DescribeConfigsResult) -> Result<Vec<TopicSetting>> {
    check(attempt, result.error_code, result.error_message.as_ref())?;
    let settings = result.configs.into_iter().map(|config| TopicSetting {
        name: config.name.to_string(),
        value: config.value.filter(|_| !config.is_sensitive).map(|value| value.to_string()),
        is_default: config.config_source != SET_ON_TOPIC,
    });
    Ok(settings.collect())
}

fn read_settings(attempt: &str, reply: DescribeConfigsResponse) -> Result<Vec<TopicSetting>> {
    let mut settings = Vec::new();
    for result in reply.results {
        settings.extend(read_result(attempt, result)?);
    }
    settings.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(settings)
}

/// The value of `name` among `settings`, if it is a number.
pub(super) fn number<T: std::str::FromStr>(settings: &[TopicSetting], name: &str) -> Option<T> {
    settings.iter().find(|setting| setting.name == name)?.value.as_ref()?.parse().ok()
}

impl Cluster {
    pub(super) fn topic_config(&mut self, name: &str) -> Result<Vec<TopicSetting>> {
        let attempt = format!("read the settings of topic '{name}'");
        self.topic(name)?;
        read_settings(&attempt, self.ask_any(&attempt, &describing(TOPIC_RESOURCE, name, None))?)
    }

    /// The settings `keys` of each of `topics`, or why they are not shown. It gives up within seconds.
    pub fn settings_of_topics(
        &mut self,
        topics: &[String],
        keys: &[&str],
    ) -> Result<BTreeMap<String, Result<Settings>>> {
        const ATTEMPT: &str = "read settings";
        let mut settings = BTreeMap::new();
        for topics in topics.chunks(TOPICS_PER_REQUEST) {
            let resources = topics.iter().map(|name| resource(TOPIC_RESOURCE, name, Some(keys)));
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            let reply = match self.within(ADVICE_PATIENCE, |cluster| cluster.ask_any(ATTEMPT, &request)) {
                // A broker hears of a new topic late. One that stays unknown must not hide the others' settings.
                Err(error) if error.broker_code() == Some(Code::UnknownTopicOrPartition.code()) => {
                    let absence = Some(Code::UnknownTopicOrPartition);
                    let ask =
                        |cluster: &mut Self| cluster.ask(ATTEMPT, &mut AnyBroker, cluster.options(), &request, absence);
                    self.within(ADVICE_PATIENCE, ask)?.reply
                }
                reply => reply?,
            };
            for result in reply.results {
                settings.insert(result.resource_name.to_string(), read_result(ATTEMPT, result).map(Settings));
            }
        }
        Ok(settings)
    }

    /// For settings that brokers are meant to agree on. It gives up within seconds.
    pub fn settings_of_a_broker(&mut self, keys: &[&str]) -> Result<Settings> {
        const ATTEMPT: &str = "read a broker's settings";
        self.within(ADVICE_PATIENCE, |cluster| {
            let shape = cluster.describe(&[])?;
            let id = shape.brokers.keys().next().copied().unwrap_or_default();
            let request = describing(BROKER_RESOURCE, &id.to_string(), Some(keys));
            let answer = cluster.ask(ATTEMPT, &mut BrokerById(id), cluster.options(), &request, None)?;
            read_settings(ATTEMPT, answer.reply).map(Settings)
        })
    }

    pub(super) fn set_topic_config(&mut self, name: &str, changes: &[(String, Option<String>)]) -> Result<()> {
        let attempt = format!("change the settings of topic '{name}'");
        self.topic(name)?;
        let configs = changes.iter().map(|(key, value)| {
            AlterableConfig::default()
                .with_name(text(key))
                .with_config_operation(if value.is_some() { SET } else { DELETE })
                .with_value(value.as_deref().map(text))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(text(name))
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        for result in self.ask_controller(&attempt, &request, None)?.reply.responses {
            check(&attempt, result.error_code, result.error_message.as_ref())?;
        }

        let shows_changes = |settings: &[TopicSetting]| {
            let own = |key: &str| settings.iter().find(|it| it.name == key && !it.is_default)?.value.as_ref();
            changes.iter().all(|(key, value)| own(key) == value.as_ref())
        };
        let check_spread = |cluster: &mut Self| {
            let replies = cluster.ask_each_broker(&attempt, |_| describing(TOPIC_RESOURCE, name, None))?;
            for reply in replies.by_broker.into_values() {
                if !shows_changes(&read_settings(&attempt, reply)?) {
                    return Err(not_yet(&attempt, "a broker is late"));
                }
            }
            Ok(())
        };
        // The change is made, so a failure to watch it spread is no error.
        let _ = self.within(SPREAD_PATIENCE, |cluster| cluster.repeat(check_spread));
        Ok(())
    }

    /// What each live broker says its own setting `key` is, or why it will not say. No other broker knows for sure.
    pub fn broker_numbers(&mut self, key: &str) -> Result<BTreeMap<i32, Result<Option<u32>>>> {
        let attempt = format!("read {key}");
        let replies =
            self.ask_each_broker(&attempt, |id| describing(BROKER_RESOURCE, &id.to_string(), Some(&[key])))?;
        let read = |(id, reply)| (id, read_settings(&attempt, reply).map(|settings| number(&settings, key)));
        Ok(replies.by_broker.into_iter().map(read).collect())
    }
}
