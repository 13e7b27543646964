//! Looks over a cluster for what would break the engine's promises, or mislead a load test. It changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ApiKey;

use crate::admin::{Cluster, ClusterShape, Settings, TopicDescription, TransactionState};
use crate::config::Config;
use crate::driver;
use crate::error::{Error, Result};
use crate::printable::listed;
use crate::startup::durability::{IN_SYNC_MIN, INTERNAL, REPLICAS_MIN, replicas};
use crate::startup::settings::{MIN_IN_SYNC, UNCLEAN_ELECTION};

const REACH_PATIENCE: Duration = Duration::from_secs(10);
/// Java's default timeout. A transaction that is older holds readers back for longer than they expect.
const LONG_TRANSACTION_MS: i64 = 60_000;
/// Brokers move leaders back by themselves above this share.
const MISPLACED_LEADERS_PERCENT_MAX: usize = 10;

const TRANSACTION_TIMEOUT_MAX: &str = "transaction.max.timeout.ms";
const VERIFICATION: &str = "transaction.partition.verification.enable";
const SESSION_TIMEOUT_MIN: &str = "group.min.session.timeout.ms";
const SESSION_TIMEOUT_MAX: &str = "group.max.session.timeout.ms";
const OFFSETS_RETENTION: &str = "offsets.retention.minutes";
const MESSAGE_BYTES: &str = "message.max.bytes";
const COMPRESSION: &str = "compression.type";
const CLEANER: &str = "log.cleaner.enable";
const BROKER_KEYS: [&str; 10] = [
    TRANSACTION_TIMEOUT_MAX,
    VERIFICATION,
    SESSION_TIMEOUT_MIN,
    SESSION_TIMEOUT_MAX,
    OFFSETS_RETENTION,
    MESSAGE_BYTES,
    COMPRESSION,
    CLEANER,
    INTERNAL[0].1,
    INTERNAL[1].1,
];

pub(crate) struct Finding {
    pub subject: String,
    pub state: String,
    /// If something is off: why it matters, and the fix.
    pub advice: Option<(String, String)>,
}

impl Finding {
    pub fn new(subject: &str, state: impl ToString, is_fine: bool, reason: &str, fix: impl ToString) -> Self {
        Self {
            subject: subject.to_owned(),
            state: state.to_string(),
            advice: (!is_fine).then(|| (reason.to_owned(), fix.to_string())),
        }
    }

    /// One that is off if there are any `culprits`.
    fn naming(subject: &str, culprits: &[impl AsRef<str>], reason: &str, fix: &str) -> Self {
        let state = if culprits.is_empty() { "none".into() } else { listed(culprits) };
        Self::new(subject, state, culprits.is_empty(), reason, fix)
    }

    fn unchecked(subject: &str, error: &Error) -> Vec<Self> {
        vec![Self::new(subject, error.cause(), false, "what cannot be seen cannot be checked", error.remedy())]
    }
}

pub(crate) fn check_cluster(config: &Config) -> Result<Vec<Finding>> {
    let mut cluster = Cluster::connect(config)?;
    let shape = cluster.whole()?;
    let count = shape.brokers.len();
    let reason = "with fewer than 3, a broker's failure stops writes or loses records";
    let mut findings =
        vec![Finding::new("brokers", count, count >= REPLICAS_MIN, reason, "in production, run 3 or more")];
    findings.extend(check_partitions(&shape));
    // Every later check would wait for the broker that does not answer.
    if let Err(error) = cluster.reach_each_broker(REACH_PATIENCE) {
        let fix =
            "give each broker advertised.listeners that this host can reach, and run this again for the other checks";
        findings.push(Finding::new("listeners", error.cause(), false, "clients talk to every broker directly", fix));
        return Ok(findings);
    }
    findings.push(Finding::new("listeners", "every broker answers", true, "", ""));
    let checks = [
        ("topic settings", check_durability(&mut cluster, &shape)),
        ("broker settings", cluster.settings_of_a_broker(&BROKER_KEYS).map(|it| check_broker(&it, &shape, config))),
        ("quotas", check_quotas(&mut cluster, config)),
        ("release", check_release(&mut cluster)),
    ];
    for (subject, result) in checks {
        findings.extend(result.unwrap_or_else(|error| Finding::unchecked(subject, &error)));
    }
    if cluster.serves(ApiKey::ListTransactions)? {
        findings.extend(
            check_transactions(&mut cluster).unwrap_or_else(|error| Finding::unchecked("transactions", &error)),
        );
    }
    Ok(findings)
}

fn names(shape: &ClusterShape, is_at_fault: impl Fn(&TopicDescription) -> bool) -> Vec<&str> {
    shape.topics.iter().filter(|topic| is_at_fault(topic)).map(|topic| topic.name.as_str()).collect()
}

fn check_partitions(shape: &ClusterShape) -> Vec<Finding> {
    let total = shape.partitions().count();
    let misplaced =
        shape.partitions().filter(|(_, it)| it.leader.is_some_and(|id| Some(&id) != it.replicas.first())).count();
    vec![
        Finding::naming(
            "topics with offline partitions",
            &names(shape, |topic| topic.partitions.iter().any(|it| it.is_offline())),
            "those can be neither read nor written",
            "start the brokers that oms-engine topics describe --unavailable-partitions names",
        ),
        Finding::naming(
            "topics with replicas out of sync",
            &names(shape, |topic| topic.partitions.iter().any(|it| it.is_under_replicated())),
            "one more failure can stop writes, and a load test would measure less replication than there will be",
            "check the brokers that oms-engine topics describe --under-replicated-partitions shows as missing",
        ),
        Finding::naming(
            "topics with fewer than 3 replicas",
            &names(shape, |topic| replicas(topic) < REPLICAS_MIN),
            "a broker's failure can stop routing or lose records, offsets and commits",
            "with 3 brokers or more, oms-engine topics set-config TOPIC --replication-factor 3",
        ),
        Finding::new(
            "leaders away from their preferred broker",
            format_args!("{misplaced} of {total}"),
            misplaced * 100 <= total * MISPLACED_LEADERS_PERCENT_MAX,
            "some brokers carry more than their share, and set a load test's limit",
            "kafka-leader-election --election-type preferred --all-topic-partitions",
        ),
    ]
}

fn check_durability(cluster: &mut Cluster, shape: &ClusterShape) -> Result<Vec<Finding>> {
    let topics = Vec::from_iter(shape.topics.iter().map(|topic| topic.name.clone()));
    let mut settings = BTreeMap::new();
    let mut hidden = Vec::new();
    for (name, answer) in cluster.settings_of_topics(&topics, &[MIN_IN_SYNC, UNCLEAN_ELECTION])? {
        match answer {
            Ok(answer) => _ = settings.insert(name, answer),
            Err(_) => hidden.push(name),
        }
    }
    let in_sync_min = |topic: &TopicDescription| settings.get(&topic.name)?.number::<usize>(MIN_IN_SYNC);
    let is_unclean =
        |topic: &TopicDescription| settings.get(&topic.name).and_then(|it| it.value(UNCLEAN_ELECTION)) == Some("true");
    let mut findings = vec![
        Finding::naming(
            "topics with fewer replicas in sync than min.insync.replicas",
            &names(shape, |topic| topic.partitions.iter().any(|it| Some(it.isr.len()) < in_sync_min(topic))),
            "brokers may refuse their writes, or keep them from readers",
            "bring the replicas back, or oms-engine topics set-config TOPIC --min-isr N",
        ),
        Finding::naming(
            "replicated topics with min.insync.replicas=1",
            &names(shape, |topic| replicas(topic) > 1 && in_sync_min(topic).is_some_and(|count| count < IN_SYNC_MIN)),
            "an acknowledged record may rest on one broker and be lost with it",
            "oms-engine topics set-config TOPIC --min-isr 2",
        ),
        Finding::naming(
            "replicated topics with unclean leader election",
            &names(shape, |topic| replicas(topic) > 1 && is_unclean(topic)),
            "a replica that lacks acknowledged records may become the leader",
            "oms-engine topics set-config TOPIC --config unclean.leader.election.enable=false",
        ),
    ];
    if !hidden.is_empty() {
        let reason = "their durability cannot be checked";
        findings.push(Finding::naming(
            "topics whose settings are hidden",
            &hidden,
            reason,
            "allow DescribeConfigs on them",
        ));
    }
    Ok(findings)
}

/// A setting that the brokers lack gives no finding.
fn check_broker(settings: &Settings, shape: &ClusterShape, config: &Config) -> Vec<Finding> {
    let number = |key: &str, is_fine: &dyn Fn(u128) -> bool, reason: &str, fix: &str| {
        settings.number(key).map(|value| Finding::new(key, value, is_fine(value), reason, fix))
    };
    let word = |key: &str, wanted: &str, reason: &str| {
        settings
            .value(key)
            .map(|value| Finding::new(key, value, value == wanted, reason, format_args!("set it to {wanted}")))
    };
    let brokers = shape.brokers.len() as u128;
    let session_ms = config.session_timeout.as_millis();
    let missing = INTERNAL.iter().filter(|(name, _)| shape.topics.iter().all(|topic| topic.name != *name));
    let mut findings = Vec::from_iter(missing.map(|(name, key)| {
        let reason =
            format!("brokers cannot create {name} with more replicas than there are brokers, so nothing can be routed");
        number(key, &|replicas| replicas <= brokers, &reason, &format!("set it to {brokers}, or start more brokers"))
    }));
    findings.extend([
        number(
            TRANSACTION_TIMEOUT_MAX,
            &|limit| limit >= config.transaction_timeout.as_millis(),
            "brokers refuse this client's transaction.timeout.ms",
            "raise it, or lower transaction.timeout.ms",
        ),
        number(
            SESSION_TIMEOUT_MIN,
            &|limit| limit <= session_ms,
            "brokers refuse this client's session.timeout.ms",
            "lower it, or raise session.timeout.ms",
        ),
        number(
            SESSION_TIMEOUT_MAX,
            &|limit| limit >= session_ms,
            "brokers refuse this client's session.timeout.ms",
            "raise it, or lower session.timeout.ms",
        ),
        number(
            OFFSETS_RETENTION,
            &|minutes| minutes >= 7 * 24 * 60,
            "a group that is stopped for longer loses its offsets, and its router then refuses to start",
            "set it to 10080, which is a week, or more",
        ),
        number(
            MESSAGE_BYTES,
            &|limit| limit >= config.batch_bytes_max as u128,
            "brokers refuse full batches, which then have to be split",
            "raise it, or lower batch.size",
        ),
        word(VERIFICATION, "true", "a request that arrives late can leave a transaction hanging"),
        word(CLEANER, "true", "offsets, transactions and state grow for ever, and take ever longer to load"),
        word(COMPRESSION, "producer", "brokers encode every batch again, and a load test measures that"),
    ]);
    findings.into_iter().flatten().collect()
}

fn check_quotas(cluster: &mut Cluster, config: &Config) -> Result<Vec<Finding>> {
    let Some(mut quotas) = cluster.quotas()? else { return Ok(Vec::new()) };
    // Which user the brokers take this client for is not known here.
    let is_another_client = |(kind, name): &(String, Option<String>)| {
        kind == "client-id" && name.as_ref().is_some_and(|name| *name != config.client_id)
    };
    quotas.retain(|quota| !quota.entity.iter().any(is_another_client));
    let described = quotas.iter().map(|quota| {
        let entity =
            quota.entity.iter().map(|(kind, name)| format!("{kind} {}", name.as_deref().unwrap_or("(default)")));
        let limits = quota.limits.iter().map(|(key, value)| format!("{key}={value}"));
        Vec::from_iter(entity.chain(limits)).join(" ")
    });
    Ok(vec![Finding::naming(
        "quotas that may apply",
        &Vec::from_iter(described),
        "a load test would find the quota, and not the cluster's limit",
        "test as a user and with a client.id that have none, or lift them with kafka-configs",
    )])
}

/// Brokers do not name their release, so it is told by the requests that they serve.
fn check_release(cluster: &mut Cluster) -> Result<Vec<Finding>> {
    let is_recent = cluster.serves(ApiKey::ListTransactions)?;
    let reason = "hanging transactions cannot be found, and before 2.8 a topic that is created again may go unnoticed";
    Ok(vec![Finding::new(
        "Kafka 3.0 or later",
        if is_recent { "yes" } else { "no" },
        is_recent,
        reason,
        "upgrade the brokers",
    )])
}

fn check_transactions(cluster: &mut Cluster) -> Result<Vec<Finding>> {
    let old_before = driver::now().millis() - LONG_TRANSACTION_MS;
    let mut open = cluster.open_transactions(&[])?;
    open.retain(|it| it.state == TransactionState::Hanging || it.began_ms < old_before);
    let names =
        open.into_iter().map(|it| it.transactional_id.unwrap_or_else(|| format!("producer {}", it.producer_id)));
    Ok(vec![Finding::naming(
        "transactions that hang, or are older than a minute",
        &Vec::from_iter(names),
        "read_committed consumers get nothing that was written after one began",
        "oms-engine transactions lists them, and can abort one",
    )])
}
