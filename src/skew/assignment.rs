//! Reads where replicas are from a file: reassignment JSON, or what `kafka-topics --describe` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Deserialize;

use super::{Basis, Broker, DEFAULT_FETCHERS, Layout, Partition, Rate};
use crate::client::metadata::check_topic_name;
use crate::config::decode_text;
use crate::error::{Error, Result};

const FILE_BYTES_MAX: u64 = 256 << 20;
const REMEDY: &str = "Give the JSON of kafka-reassign-partitions, or the output of kafka-topics --describe";

/// The path `-` stands for standard input. Every rate is left at zero.
pub(crate) fn read_assignment(path: &Path) -> Result<Layout> {
    let flawed =
        |flaw: String| Error::config(format_args!("cannot read the assignment in {}: {flaw}", path.display()), REMEDY);
    let mut bytes = Vec::new();
    let source: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    let read = source.and_then(|source| source.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    if read.map_err(|error| flawed(error.to_string()))? as u64 > FILE_BYTES_MAX {
        return Err(flawed("it is larger than 256 MiB".into()));
    }
    parse(&decode_text(&bytes)).map_err(flawed)
}

#[derive(Default)]
struct Assignment {
    partitions: Vec<Partition>,
    /// How many partitions each topic's heading says there are.
    counts: BTreeMap<String, usize>,
    /// The brokers in the ISR of a partition that has a leader. JSON tells no ISR, so there it is all of them.
    in_sync: BTreeSet<i32>,
}

fn parse(text: &str) -> Result<Layout, String> {
    // Kafka's tool prints a heading above its JSON.
    let Assignment { mut partitions, counts, in_sync } = match text.find('{').filter(|_| !text.contains("Replicas:")) {
        Some(start) => parse_json(text, start)?,
        None => parse_description(text)?,
    };
    partitions.sort_by(|a, b| (&a.topic, a.index).cmp(&(&b.topic, b.index)));
    if partitions.is_empty() {
        return Err("it names no partition".into());
    }
    let mut notes = Vec::new();
    for topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
        let name = &topic[0].topic;
        let spanned = topic[topic.len() - 1].index as usize + 1;
        if let Some(pair) = topic.windows(2).find(|pair| pair[0].index == pair[1].index) {
            return Err(format!("it names {name}-{} twice", pair[0].index));
        }
        match counts.get(name) {
            Some(count) if *count != topic.len() => {
                return Err(format!("topic '{name}' has {count} partitions, and {} are listed", topic.len()));
            }
            _ if spanned > topic.len() => notes.push(format!(
                "the file has {} of at least {spanned} partitions of '{name}'; the load of the others is left out",
                topic.len()
            )),
            _ => {}
        }
    }
    let ids = partitions.iter().flat_map(|partition| &partition.replicas);
    let broker = |id| Broker { fetchers: DEFAULT_FETCHERS, rack: None, takes_replicas: in_sync.contains(id) };
    let brokers = ids.map(|id| (*id, broker(id))).collect();
    Ok(Layout { brokers, partitions, notes })
}

/// A partition that its first replica leads.
fn placed(topic: &str, index: i32, replicas: Vec<i32>) -> Result<Partition, String> {
    check_topic_name(topic).map_err(|error| error.cause().to_owned())?;
    let distinct = BTreeSet::from_iter(replicas.iter().filter(|id| **id >= 0));
    if index < 0 {
        return Err(format!("{index} is not the index of a partition"));
    }
    if replicas.is_empty() || distinct.len() < replicas.len() {
        return Err(format!("the replicas of {topic}-{index} are not one or more distinct broker ids"));
    }
    Ok(Partition {
        topic: topic.to_owned(),
        index,
        leader: Some(replicas[0]),
        replicas,
        is_in_sync: true,
        is_watched: true,
        rate: Rate(0),
        basis: Basis::Given,
    })
}

fn parse_json(text: &str, start: usize) -> Result<Assignment, String> {
    #[derive(Deserialize)]
    struct Document {
        partitions: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        topic: String,
        partition: i32,
        replicas: Vec<i32>,
    }
    // The heading's lines are kept as blank ones, so that an error names the right line.
    let json = "\n".repeat(text[..start].matches('\n').count()) + &text[start..];
    let mut documents = serde_json::Deserializer::from_str(&json).into_iter::<Document>();
    let document = documents.next().ok_or("it is empty")?.map_err(|flaw| flaw.to_string())?;
    if json[documents.byte_offset()..].contains('{') {
        return Err("it holds more than one JSON document, such as a current and a proposed one; keep one".into());
    }
    let mut assignment = Assignment::default();
    for entry in document.partitions {
        assignment.in_sync.extend(&entry.replicas);
        assignment.partitions.push(placed(&entry.topic, entry.partition, entry.replicas)?);
    }
    Ok(assignment)
}

/// Lines that describe neither a topic nor a partition are passed over.
fn parse_description(text: &str) -> Result<Assignment, String> {
    let mut assignment = Assignment::default();
    for (line, number) in text.lines().zip(1..) {
        if field(line, "Partition:").is_some() {
            add_partition(&mut assignment, line).map_err(|flaw| format!("line {number}: {flaw}"))?;
        } else if let (Some(topic), Some(count)) = (field(line, "Topic:"), field(line, "PartitionCount:")) {
            let count = count.parse().map_err(|_| format!("line {number}: '{count:.40}' is not a count"))?;
            assignment.counts.insert(topic.to_owned(), count);
        }
    }
    Ok(assignment)
}

fn add_partition(assignment: &mut Assignment, line: &str) -> Result<(), String> {
    let required = |label| field(line, label).ok_or_else(|| format!("'{label}' is missing"));
    let number = |text: &str| text.trim().parse::<i32>().map_err(|_| format!("'{text:.40}' is not a number"));
    let ids = |list: &str| list.split(',').filter(|_| !list.is_empty()).map(number).collect::<Result<Vec<_>, _>>();
    let mut partition = placed(required("Topic:")?, number(required("Partition:")?)?, ids(required("Replicas:")?)?)?;
    partition.leader = match required("Leader:")? {
        "none" | "-1" => None,
        id => Some(number(id)?),
    };
    if partition.leader.is_some_and(|leader| !partition.replicas.contains(&leader)) {
        return Err("the leader is not among the replicas".into());
    }
    let isr = ids(required("Isr:")?)?;
    partition.is_in_sync = partition.replicas.iter().all(|id| isr.contains(id));
    if partition.leader.is_some() {
        assignment.in_sync.extend(isr);
    }
    assignment.partitions.push(partition);
    Ok(())
}

/// What follows `label`, up to the next tab or label. Tabs may have become spaces on their way through a terminal.
fn field<'a>(line: &'a str, label: &str) -> Option<&'a str> {
    let rest = line.split_once(label)?.1.trim_start();
    let mut end = 0;
    for word in rest.split_inclusive(char::is_whitespace).take_while(|word| !word.contains(':')) {
        end += word.len();
        if !rest[..end].trim_end().ends_with(',') {
            break;
        }
    }
    Some(rest[..end].trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DESCRIPTION: &str = "\
Topic: orders\tTopicId: 3kX9\tPartitionCount: 3\tReplicationFactor: 2\tConfigs: min.insync.replicas=1
\tTopic: orders\tPartition: 0\tLeader: 1\tReplicas: 1,2\tIsr: 1,2\tElr: \tLastKnownElr: 
\tTopic: orders\tPartition: 1\tLeader: 1\tReplicas: 3,1\tIsr: 1\tAdding Replicas: 3\tRemoving Replicas: \tElr: N/A
\tTopic: orders\tPartition: 2\tLeader: none\tReplicas: 3,4\tIsr: \tElr: 3\tLastKnownElr: 3
";

    #[test]
    fn a_description_is_read_with_tabs_or_spaces() {
        for text in [DESCRIPTION.to_owned(), DESCRIPTION.replace('\t', "  ").replace(',', ", ").replace('\n', "\r\n")] {
            let read = parse(&text).unwrap().partitions.into_iter().map(|it| (it.leader, it.replicas, it.is_in_sync));
            let expected = [(Some(1), vec![1, 2], true), (Some(1), vec![3, 1], false), (None, vec![3, 4], false)];
            assert_eq!(read.collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn flaws_are_named() {
        let json = |entries: &str| format!(r#"{{"version":1,"partitions":[{entries}]}}"#);
        let entry = r#"{"topic":"t","partition":0,"replicas":[1,2]}"#;
        assert!(parse(&format!("Current partition replica assignment\n{}\n", json(entry))).is_ok());
        for (text, flaw) in [
            (String::new(), "names no partition"),
            (json(&format!("{entry},{entry}")), "names t-0 twice"),
            (json(&entry.replace("1,2", "1,1")), "distinct broker ids"),
            (json(&entry.replace("1,2", "")), "distinct broker ids"),
            (json(&entry.replace(":0", ":-1")), "-1 is not the index"),
            (json(&entry.replace("replicas", "replica")), "missing field `replicas`"),
            (json(entry).repeat(2), "more than one JSON document"),
            (DESCRIPTION.replace("Count: 3", "Count: 4"), "has 4 partitions, and 3 are listed"),
            (DESCRIPTION.replace("Replicas: 1,2", "Replicas: 1;2"), "line 2: '1;2' is not a number"),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.contains(flaw), "{error}");
        }
    }
}
