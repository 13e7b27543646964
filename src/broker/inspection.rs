//! What cluster tools ask: groups, settings, sizes of logs, and more partitions.
//!
//! Only settings that this broker acts on are shown, and only those can be changed.

use std::collections::BTreeSet;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{DescribeConfigsResourceResult, DescribeConfigsResult};
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use oms_protocol::code::Code;

use super::api::{Api, Served};
use super::outbox::Call;
use super::topic_config::TopicConfig;
use super::{Cluster, error_code, text};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const BY_DEFAULT: i8 = 5;
const SET: i8 = 0;
const DELETE: i8 = 1;

impl Api for ListGroupsRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<ListGroupsResponse> {
        let coordinated = cluster.groups.iter().filter(|(id, _)| cluster.coordinator(id) == call.node);
        let listed = coordinated.map(|(id, group)| {
            ListedGroup::default()
                .with_group_id(text(id).into())
                .with_protocol_type(text(group.protocol_type()))
                .with_group_state(group.state_name().into())
        });
        let is_wanted = |group: &ListedGroup| {
            let mut states = self.states_filter.iter();
            states.len() == 0 || states.any(|state| state.eq_ignore_ascii_case(&group.group_state))
        };
        Ok(Some(ListGroupsResponse::default().with_groups(listed.filter(is_wanted).collect())))
    }

    fn refusal(&self, code: Code, _version: i16) -> ListGroupsResponse {
        ListGroupsResponse::default().with_error_code(code.code())
    }
}

fn descriptions(
    request: &DescribeGroupsRequest,
    describe: impl Fn(&str) -> Result<DescribedGroup, Code>,
) -> DescribeGroupsResponse {
    // A group named many times is described once, which bounds the reply.
    let groups = BTreeSet::from_iter(&request.groups).into_iter().map(|id| {
        let failed = |code: Code| DescribedGroup::default().with_error_code(code.code());
        describe(id).unwrap_or_else(failed).with_group_id(id.clone())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

impl Api for DescribeGroupsRequest {
    fn serve(&self, cluster: &mut Cluster, call: Call) -> Served<DescribeGroupsResponse> {
        Ok(Some(descriptions(self, |id| {
            cluster.check_group(call, id)?;
            let dead = || DescribedGroup::default().with_group_state("Dead".into());
            Ok(cluster.groups.get(id).map_or_else(dead, |group| group.describe()))
        })))
    }

    fn refusal(&self, code: Code, _version: i16) -> DescribeGroupsResponse {
        descriptions(self, |_| Err(code))
    }
}

impl Cluster {
    fn settings_of(&self, resource: &DescribeConfigsResource) -> Result<Vec<DescribeConfigsResourceResult>, Code> {
        let setting = |name: &'static str, value: &str| {
            DescribeConfigsResourceResult::default()
                .with_name(name.into())
                .with_value(Some(text(value)))
                .with_config_source(BY_DEFAULT)
                .with_read_only(!TopicConfig::is_known(name))
        };
        let default_bytes_max = self.settings.message_bytes_max;
        let mut settings = match resource.resource_type {
            BROKER_RESOURCE => vec![
                setting("message.max.bytes", &default_bytes_max.to_string()),
                setting("num.partitions", &self.settings.default_partitions.to_string()),
            ],
            TOPIC_RESOURCE => {
                let config = &self.topics.named(&resource.resource_name)?.config;
                let changeable = config.describe(default_bytes_max).into_iter().map(|described| {
                    let source = if described.is_default { BY_DEFAULT } else { SET_ON_TOPIC };
                    setting(described.name, &described.value).with_config_source(source)
                });
                let fixed = [setting("message.timestamp.type", "CreateTime"), setting("min.insync.replicas", "1")];
                changeable.chain(fixed).collect()
            }
            _ => return Err(Code::InvalidRequest),
        };
        if let Some(keys) = resource.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
            settings.retain(|setting| keys.contains(&setting.name));
        }
        Ok(settings)
    }

    fn alter(&mut self, resource: &AlterConfigsResource, validate_only: bool) -> Result<(), Code> {
        if resource.resource_type != TOPIC_RESOURCE {
            return Err(Code::InvalidConfig);
        }
        let topic = self.topics.named(&resource.resource_name)?;
        let id = topic.id;
        let mut config = topic.config.clone();
        for setting in &resource.configs {
            match (setting.config_operation, setting.value.as_deref()) {
                (SET, value @ Some(_)) => config.set(&setting.name, value)?,
                (DELETE, _) => config.set(&setting.name, None)?,
                _ => return Err(Code::InvalidConfig),
            }
        }
        if !validate_only {
            self.topics.configure(id, config);
        }
        Ok(())
    }

    fn grow(&mut self, wanted: &CreatePartitionsTopic, validate_only: bool) -> Result<(), Code> {
        let topic = self.topics.named(&wanted.name)?;
        let id = topic.id;
        let added = wanted.count.saturating_sub(topic.logs.len() as i32);
        if wanted.assignments.as_ref().is_some_and(|assignments| !assignments.is_empty()) {
            return Err(Code::InvalidReplicaAssignment);
        }
        self.topics.check_room(added)?;
        if !validate_only {
            self.topics.add_partitions(id, added);
        }
        Ok(())
    }
}

fn settings(
    request: &DescribeConfigsRequest,
    find: impl Fn(&DescribeConfigsResource) -> Result<Vec<DescribeConfigsResourceResult>, Code>,
) -> DescribeConfigsResponse {
    let results = request.resources.iter().map(|resource| {
        let found = find(resource);
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(error_code(&found))
            .with_configs(found.unwrap_or_default())
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

impl Api for DescribeConfigsRequest {
    fn serve(&self, cluster: &mut Cluster, _call: Call) -> Served<DescribeConfigsResponse> {
        // Each resource costs a few bytes to ask for, and a hundred times that to answer.
        const RESOURCES_MAX: usize = 10_000;
        if self.resources.len() > RESOURCES_MAX {
            return Err(Code::InvalidRequest);
        }
        Ok(Some(settings(self, |resource| cluster.settings_of(resource))))
    }

    fn refusal(&self, code: Code, _version: i16) -> DescribeConfigsResponse {
        settings(self, |_| Err(code))
    }
}

fn explain(outcome: Result<(), Code>) -> Option<StrBytes> {
    let message = match outcome.err()? {
        Code::InvalidConfig => {
            "The embedded broker can change only a topic's cleanup.policy, to compact or delete, and its \
             max.message.bytes, message.timestamp.before.max.ms and message.timestamp.after.max.ms, to a number"
        }
        Code::InvalidPartitions => "The new number of partitions must be above the present one",
        Code::InvalidReplicaAssignment => "The embedded broker takes no replica assignments",
        Code::PolicyViolation => "The embedded broker has no room for more partitions",
        _ => return None,
    };
    Some(message.into())
}

fn alterations(
    request: &IncrementalAlterConfigsRequest,
    mut alter: impl FnMut(&AlterConfigsResource) -> Result<(), Code>,
) -> IncrementalAlterConfigsResponse {
    let responses = request.resources.iter().map(|resource| {
        let outcome = alter(resource);
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(error_code(&outcome))
            .with_error_message(explain(outcome))
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

impl Api for IncrementalAlterConfigsRequest {
    fn serve(&self, cluster: &mut Cluster, _call: Call) -> Served<IncrementalAlterConfigsResponse> {
        Ok(Some(alterations(self, |resource| cluster.alter(resource, self.validate_only))))
    }

    fn refusal(&self, code: Code, _version: i16) -> IncrementalAlterConfigsResponse {
        alterations(self, |_| Err(code))
    }
}

fn growth(
    request: &CreatePartitionsRequest,
    mut grow: impl FnMut(&CreatePartitionsTopic) -> Result<(), Code>,
) -> CreatePartitionsResponse {
    let results = request.topics.iter().map(|topic| {
        let outcome = grow(topic);
        CreatePartitionsTopicResult::default()
            .with_name(topic.name.clone())
            .with_error_code(error_code(&outcome))
            .with_error_message(explain(outcome))
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

impl Api for CreatePartitionsRequest {
    fn serve(&self, cluster: &mut Cluster, _call: Call) -> Served<CreatePartitionsResponse> {
        Ok(Some(growth(self, |topic| cluster.grow(topic, self.validate_only))))
    }

    fn refusal(&self, code: Code, _version: i16) -> CreatePartitionsResponse {
        growth(self, |_| Err(code))
    }
}

impl Api for DescribeLogDirsRequest {
    fn serve(&self, cluster: &mut Cluster, _call: Call) -> Served<DescribeLogDirsResponse> {
        let wanted: Option<BTreeSet<_>> = self.topics.as_ref().map(|topics| {
            topics.iter().flat_map(|it| it.partitions.iter().map(|index| (it.topic.as_str(), *index))).collect()
        });
        let topics = cluster.topics.iter().map(|topic| {
            let is_wanted = |index| wanted.as_ref().is_none_or(|wanted| wanted.contains(&(topic.name.as_str(), index)));
            let logs = topic.logs.iter().zip(0..).filter(|(_, index)| is_wanted(*index)).map(|(log, index)| {
                DescribeLogDirsPartition::default()
                    .with_partition_index(index)
                    .with_partition_size(log.batch_bytes() as i64)
            });
            DescribeLogDirsTopic::default().with_name(text(&topic.name).into()).with_partitions(logs.collect())
        });
        let folder = DescribeLogDirsResult::default()
            .with_log_dir("(memory)".into())
            .with_topics(topics.filter(|topic| !topic.partitions.is_empty()).collect());
        Ok(Some(DescribeLogDirsResponse::default().with_results(vec![folder])))
    }

    fn refusal(&self, code: Code, _version: i16) -> DescribeLogDirsResponse {
        DescribeLogDirsResponse::default().with_error_code(code.code())
    }
}
