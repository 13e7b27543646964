//! What the keys in other clients' files mean here. Our own keys are mostly the Java client's.

use super::value::Value;
use super::{Assignor, Config, jaas};
use crate::error::{Error, Result};

const JAAS_KEY: &str = "sasl.jaas.config";

/// librdkafka's keys, and ours for the same.
pub(super) const ALIASES: &[(&str, &str)] = &[
    ("metadata.broker.list", "bootstrap.servers"),
    ("socket.timeout.ms", "request.timeout.ms"),
    ("request.required.acks", "acks"),
    ("message.send.max.retries", "retries"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("queue.buffering.max.kbytes", "buffer.memory"),
    ("compression.codec", "compression.type"),
    ("message.max.bytes", "max.request.size"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("queued.max.messages.kbytes", "fetch.memory"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("fetch.wait.max.ms", "fetch.max.wait.ms"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("ssl.ca.location", "ssl.truststore.location"),
    ("ssl.ca.pem", "ssl.truststore.certificates"),
    ("ssl.certificate.pem", "ssl.keystore.certificate.chain"),
    ("ssl.key.pem", "ssl.keystore.key"),
];

/// Keys of ours that librdkafka has, and Java lacks.
const SHARED_WITH_LIBRDKAFKA: &str = "sasl.username sasl.password ssl.certificate.location ssl.key.location";

/// Keys that tune parts of other clients which this one lacks. A final dot stands for any ending.
const WITHOUT_EFFECT: &str = "
    key.serializer value.serializer key.deserializer value.deserializer schema.registry. basic.auth. bearer.auth.
    specific.avro.reader auto.register.schemas use.latest.version application.id config.providers.
    client.dns.lookup client.software. reconnect. send.buffer.bytes
    receive.buffer.bytes socket. broker. api.version. metadata.max.idle.ms metadata.recovery. topic.metadata.
    metric.reporters metrics. enable.metrics.push auto.include.jmx.reporter statistics.interval.ms debug log_level log.
    max.block.ms batch.num.messages queue.buffering. queued.min.messages
    compression.level compression.gzip.level compression.lz4.level compression.zstd.level partitioner.adaptive.
    partitioner.availability. sticky.partitioning.linger.ms delivery.report.only.error message.copy.max.bytes
    enable.auto.commit auto.commit. enable.auto.offset.store enable.partition.eof check.crcs exclude.internal.topics
    allow.auto.create.topics fetch.error.backoff.ms fetch.queue.backoff.ms group.protocol
    sasl.kerberos. sasl.login.refresh. ssl.keymanager.algorithm ssl.trustmanager.algorithm
    ssl.secure.random.implementation";

/// Keys without effect that a user may be counting on, and what to do instead.
const MISSED: &[(&str, &str)] = &[
    ("group.id", "Name the group where the consumer or the topology is built"),
    ("group.instance.id", "Name the instance where the consumer or the topology is built"),
    ("transactional.id", "A router's transactional ids are GROUP-INSTANCE-SLOT"),
    ("partitioner", "Keys are placed as the Java client places them, by murmur2"),
    ("partitioner.class", "Keys are placed as the Java client places them, by murmur2"),
    ("partitioner.ignore.keys", "Keys are placed as the Java client places them, by murmur2"),
    ("interceptor.classes", "Java classes cannot be loaded"),
];

/// Security keys without a setting, the values of each that we live up to, and the remedy for any other.
const PROMISES: &[(&str, &[&str], &str)] = &[
    ("ssl.truststore.type", &["JKS", "PKCS12", "PEM"], "Convert the store to JKS, PKCS12 or PEM"),
    ("ssl.keystore.type", &["JKS", "PKCS12", "PEM"], "Convert the store to JKS, PKCS12 or PEM"),
    ("ssl.protocol", &["TLS", "TLSv1.2", "TLSv1.3"], "Use TLSv1.2 or TLSv1.3"),
    (
        "enable.ssl.certificate.verification",
        &["true"],
        "Certificates are always checked: name the broker's, or its authority's, in ssl.ca.location",
    ),
    ("config.providers", &[], "Pass secrets in the environment instead, as in OMS_SASL_PASSWORD"),
];

pub(super) enum Meaning<'a> {
    /// Keys and values in our own terms, if they are known at all.
    Settings(Vec<(&'a str, String)>),
    /// An `ssl.*` key that is for the registry.
    RegistrySsl(&'a str),
    /// With advice, if a user may be counting on it.
    Nothing(Option<&'static str>),
}

pub(super) fn interpret<'a>(key: &'a str, value: &str) -> Result<Meaning<'a>> {
    let key = match key.strip_prefix("schema.registry.") {
        Some(rest) if rest.starts_with("ssl.") => return Ok(Meaning::RegistrySsl(rest)),
        Some(rest) if rest.starts_with("basic.auth.") || rest.starts_with("bearer.auth.") => rest,
        _ => key,
    };
    if key == JAAS_KEY {
        let (username, password) = jaas::credentials(value)?;
        return Ok(Meaning::Settings(vec![("sasl.username", username), ("sasl.password", password)]));
    }
    if let Some((_, kept, remedy)) = PROMISES.iter().find(|(promised, ..)| *promised == key) {
        if value.is_empty() || kept.iter().any(|kept| kept.eq_ignore_ascii_case(value)) {
            return Ok(Meaning::Settings(Vec::new()));
        }
        return Err(Error::config(format_args!("{key}={value} cannot be honoured"), remedy));
    }
    let ours = look_up(ALIASES, key).unwrap_or(key);
    let covers = |entry: &str| if entry.ends_with('.') { key.starts_with(entry) } else { key == entry };
    let advice = look_up(MISSED, key);
    if advice.is_some() || !Config::KEYS.contains(&ours) && WITHOUT_EFFECT.split_whitespace().any(covers) {
        return Ok(Meaning::Nothing(advice));
    }
    Ok(Meaning::Settings(vec![(ours, convert(key, value).unwrap_or_else(|| value.to_owned()))]))
}

/// The value in our terms, where they differ.
fn convert(key: &str, value: &str) -> Option<String> {
    match (key, value) {
        _ if key.ends_with(".kbytes") => Some(value.parse::<usize>().ok()?.checked_mul(1 << 10)?.to_string()),
        // librdkafka's "for ever".
        ("message.timeout.ms" | "delivery.timeout.ms", "0") => Some(i32::MAX.to_string()),
        ("ssl.ca.location", "probe") => Some(String::new()),
        // A list of preferences: it is enough that we have one of them.
        ("partition.assignment.strategy", _) => {
            let ours = Vec::from_iter(value.split(',').filter_map(|name| Assignor::parse(name.trim()).ok()));
            (!ours.is_empty()).then(|| ours.show())
        }
        _ => None,
    }
}

fn look_up(table: &[(&str, &'static str)], key: &str) -> Option<&'static str> {
    table.iter().find(|(entry, _)| *entry == key).map(|(_, found)| *found)
}

pub(super) fn translated_keys() -> impl Iterator<Item = &'static str> {
    ALIASES.iter().map(|(alias, _)| *alias).chain(PROMISES.iter().map(|(key, ..)| *key)).chain([JAAS_KEY])
}

/// To ignore such a key could leave a user with less protection than they asked for.
pub(super) fn is_about_security(key: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|prefix| key.starts_with(prefix))
}

/// Whether `key` shows a file to be librdkafka's.
pub(super) fn is_librdkafkas(key: &str) -> bool {
    look_up(ALIASES, key).is_some() || SHARED_WITH_LIBRDKAFKA.split(' ').any(|shared| shared == key)
}
