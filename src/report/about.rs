//! What ran, when, and on which cluster, so that a saved report can be read without its command's history.

use std::sync::OnceLock;
use std::time::SystemTime;

use serde::Serialize;

use super::html::Row;
use super::units::counts;
use super::workload::Workload;
use crate::admin::Cluster;

/// A page names this many topics, and as many brokers. The JSON form has all.
const LISTED_MAX: usize = 100;

static COMMAND_LINE: OnceLock<String> = OnceLock::new();

/// Notes the command of this process for its reports. The caller has taken the secrets out.
pub(crate) fn note_command_line(line: String) {
    COMMAND_LINE.get_or_init(|| line);
}

#[derive(Serialize, Clone)]
pub(crate) struct About {
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub version: &'static str,
    pub command_line: String,
    pub topics: Vec<Topic>,
    #[serde(skip_serializing_if = "Workload::is_empty")]
    pub workload: Workload,
    pub cluster_id: Option<String>,
    /// Those that were live at the start.
    pub brokers: Vec<Broker>,
}

/// Only its name is known if the cluster did not describe it.
#[derive(Serialize, Clone)]
pub(crate) struct Topic {
    name: String,
    partitions: Option<usize>,
    replication_factor: Option<usize>,
}

#[derive(Serialize, Clone)]
pub(crate) struct Broker {
    id: i32,
    address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rack: Option<String>,
}

impl About {
    /// Call it just before the run, once its topics exist. A cluster that does not answer is no reason not to run, so
    /// what it would have said is left out.
    pub fn gather(cluster: &mut Cluster, topics: &[String], workload: Workload) -> Self {
        let (cluster_id, shape) = cluster.identify(topics).ok().unzip();
        let described = shape.as_ref().map_or(&[][..], |shape| &shape.topics);
        let topic = |name: &String| {
            let found = described.binary_search_by(|topic| topic.name.cmp(name)).ok().map(|index| &described[index]);
            Topic {
                name: name.clone(),
                partitions: found.map(|topic| topic.partitions.len()),
                replication_factor: found.map(|topic| topic.replication_factor()),
            }
        };
        let brokers = shape.iter().flat_map(|shape| &shape.brokers).map(|(id, broker)| {
            let host = if broker.host.contains(':') { format!("[{}]", broker.host) } else { broker.host.clone() };
            Broker { id: *id, address: format!("{host}:{}", broker.port), rack: broker.rack.clone() }
        });
        Self {
            started_at: humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string(),
            version: env!("CARGO_PKG_VERSION"),
            command_line: COMMAND_LINE.get().cloned().unwrap_or_default(),
            topics: topics.iter().map(topic).collect(),
            workload,
            cluster_id: cluster_id.flatten(),
            brokers: brokers.collect(),
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        let mut rows = vec![
            ("started", self.started_at.clone()),
            ("version", self.version.to_owned()),
            ("command", self.command_line.clone()),
        ];
        rows.extend(listed("topics", self.topics.iter().map(Topic::describe)));
        rows.extend(listed("workload", self.workload.lines()));
        rows.push(("cluster id", self.cluster_id.clone().unwrap_or_else(|| "not known".into())));
        rows.extend(listed("brokers", self.brokers.iter().map(Broker::describe)));
        rows
    }
}

impl Topic {
    fn describe(&self) -> String {
        let Some((partitions, replicas)) = self.partitions.zip(self.replication_factor) else {
            return self.name.clone();
        };
        format!("{}: {}", self.name, counts(&[(partitions as u64, "partitions"), (replicas as u64, "replicas")], &[]))
    }
}

impl Broker {
    fn describe(&self) -> String {
        let rack = self.rack.as_ref().map(|rack| format!(", in rack {rack}"));
        format!("{} at {}{}", self.id, self.address, rack.unwrap_or_default())
    }
}

/// A row for each line, of which the first has the label.
fn listed(label: &'static str, lines: impl ExactSizeIterator<Item = String>) -> impl Iterator<Item = Row> {
    let more = (lines.len() > LISTED_MAX).then(|| format!("and {} more", lines.len() - LISTED_MAX));
    std::iter::once(label).chain(std::iter::repeat("")).zip(lines.take(LISTED_MAX).chain(more))
}
