//! What the keys in other clients' files mean here. Our own keys are mostly the Java client's.

use super::foreign::{self, MISSED, REFUSED};
use super::jaas::Jaas;
use super::value::{Kind, Value};
use super::{Assignor, Config};
use crate::error::{Error, Result};

pub(super) const JAAS_KEY: &str = "sasl.jaas.config";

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
    ("sasl.oauthbearer.client.id", "sasl.oauthbearer.client.credentials.client.id"),
    ("sasl.oauthbearer.client.secret", "sasl.oauthbearer.client.credentials.client.secret"),
    ("ssl.ca.location", "ssl.truststore.location"),
    ("ssl.ca.pem", "ssl.truststore.certificates"),
    ("ssl.certificate.pem", "ssl.keystore.certificate.chain"),
    ("ssl.key.pem", "ssl.keystore.key"),
];

/// Keys of ours that librdkafka has, and Java lacks.
const SHARED_WITH_LIBRDKAFKA: &str = "
    sasl.username sasl.password ssl.certificate.location ssl.key.location sasl.oauthbearer.method
    sasl.oauthbearer.config sasl.oauthbearer.extensions https.ca.location";

/// librdkafka also takes these with `topic.` in front.
const OF_TOPICS: &str = "
    acks request.required.acks request.timeout.ms message.timeout.ms delivery.timeout.ms queuing.strategy
    produce.offset.report partitioner compression.codec compression.type compression.level auto.commit.enable
    enable.auto.commit auto.commit.interval.ms auto.offset.reset offset.store.method";

/// The most that `buffer.memory` is taken at its word.
const POOL_BYTES_MAX: u64 = 1 << 40;

pub(super) enum Meaning<'a> {
    /// Keys and values in our own terms, if they are known at all.
    Settings(Vec<(&'a str, String)>),
    /// A value that other clients take and we do not: what stands in for it, and why.
    Substitute { key: &'a str, value: String, reason: &'static str },
    /// An `ssl.*` key that is for the registry.
    RegistrySsl(&'a str),
    /// With advice, if a user may be counting on it.
    Nothing(Option<&'static str>),
}

pub(super) fn interpret<'a>(key: &'a str, value: &str) -> Result<Meaning<'a>> {
    let key = match key.strip_prefix("schema.registry.") {
        Some(rest) if rest.starts_with("ssl.") => return Ok(Meaning::RegistrySsl(rest)),
        Some(rest) if rest.starts_with("basic.auth.") || rest.starts_with("bearer.auth.") => rest,
        _ => key.strip_prefix("topic.").filter(|rest| lists(OF_TOPICS, rest)).unwrap_or(key),
    };
    if key == JAAS_KEY {
        let jaas = Jaas::parse(value)?;
        let (username, password) = jaas.user().unwrap_or_default();
        let settings = [(JAAS_KEY, value), ("sasl.username", username), ("sasl.password", password)];
        return Ok(Meaning::Settings(settings.map(|(key, value)| (key, value.to_owned())).into()));
    }
    if let Some(request) = REFUSED.iter().find(|request| request.key == key) {
        if request.is_met(value) {
            return Ok(Meaning::Nothing(None));
        }
        // The value is left out, since it may be a key.
        return Err(Error::config(format_args!("{key} cannot be honoured"), request.advice));
    }
    if let Some(request) = MISSED.iter().find(|request| request.key == key) {
        return Ok(Meaning::Nothing((!request.is_met(value)).then_some(request.advice)));
    }
    let ours = our_key(key);
    // Whether there is a token endpoint shows the method.
    if key == "sasl.oauthbearer.method" || !Config::KEYS.contains(&ours) && foreign::is_without_effect(key) {
        return Ok(Meaning::Nothing(None));
    }
    if let Some((value, reason)) = substitute(key, value) {
        return Ok(Meaning::Substitute { key: ours, value, reason });
    }
    Ok(match (ours, value) {
        ("compression.type", "inherit") => Meaning::Nothing(None),
        // Java's default for each.
        ("ssl.enabled.protocols" | "sasl.login.read.timeout.ms", "") => Meaning::Nothing(None),
        _ => Meaning::Settings(vec![(ours, convert(key, value).unwrap_or_else(|| value.to_owned()))]),
    })
}

/// The value in our terms, where they differ.
fn convert(key: &str, value: &str) -> Option<String> {
    match (key, value) {
        _ if key.ends_with(".kbytes") => Some(value.parse::<usize>().ok()?.checked_mul(1 << 10)?.to_string()),
        // librdkafka's "for ever".
        ("message.timeout.ms" | "delivery.timeout.ms", "0") => Some(i32::MAX.to_string()),
        ("ssl.ca.location" | "https.ca.location", "probe") => Some(String::new()),
        // A list of preferences: it is enough that we have one of them.
        ("partition.assignment.strategy", _) => {
            let ours = Vec::from_iter(value.split(',').filter_map(|name| Assignor::parse(name.trim()).ok()));
            (!ours.is_empty()).then(|| ours.show())
        }
        _ => None,
    }
}

fn substitute(key: &str, value: &str) -> Option<(String, &'static str)> {
    let in_our_terms = convert(key, value);
    let number = in_our_terms.as_deref().unwrap_or(value).parse::<u64>();
    let (substitute, reason) = match (our_key(key), number) {
        ("acks", Ok(0)) => ("1".into(), "without an answer, a record's fate could not be told"),
        ("acks", Ok(2..=1000)) => ("all".into(), "brokers take no count of replicas"),
        ("buffer.memory", Ok(bytes)) if bytes > POOL_BYTES_MAX => {
            ((1 << 30).to_string(), "the memory is reserved at the start, so it needs a limit")
        }
        // A bare name that we lack is a slip. A class may be anyone's.
        ("partition.assignment.strategy", _) if in_our_terms.is_none() && (value.is_empty() || value.contains('.')) => {
            (Config::default().assignors.show(), "there are only range, roundrobin and cooperative-sticky")
        }
        _ => return None,
    };
    Some((substitute, reason))
}

/// For a numeric setting that is not a plain number: the number that C's `strtol` or `strtod` finds at the start of
/// `value`, and the text that librdkafka then ignores.
pub(super) fn leading_number<'a>(key: &str, value: &'a str) -> Option<(String, &'a str)> {
    let key = our_key(key.strip_prefix("topic.").unwrap_or(key));
    let has_fraction = match Config::kind_of(key)? {
        Kind::Decimal if value.parse::<f64>().is_err() => true,
        kind if (kind == Kind::Whole || key == "acks") && value.parse::<i128>().is_err() => false,
        _ => return None,
    };
    let (sign, unsigned) = value.split_at(usize::from(value.starts_with(['+', '-'])));
    let split = |text: &'a str, is_digit: &dyn Fn(char) -> bool| {
        text.split_at(text.find(|c| !is_digit(c)).unwrap_or(text.len()))
    };
    if let Some(hexadecimal) = unsigned.strip_prefix("0x").or_else(|| unsigned.strip_prefix("0X")) {
        let (digits, rest) = split(hexadecimal, &|c| c.is_ascii_hexdigit());
        return Some((format!("{sign}{}", u64::from_str_radix(digits, 16).ok()?), rest));
    }
    let (digits, rest) = split(unsigned, &|c| c.is_ascii_digit() || has_fraction && c == '.');
    digits.parse::<f64>().is_ok().then(|| (format!("{sign}{digits}"), rest))
}

/// What `key` is an alias of, or else `key`.
pub(super) fn our_key(key: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, ours)| ours)
}

fn lists(list: &str, key: &str) -> bool {
    list.split_whitespace().any(|entry| entry == key)
}

/// Ours, and those of other clients that mean something here.
pub(super) fn known_keys() -> impl Iterator<Item = &'static str> {
    let requests = REFUSED.iter().chain(MISSED).map(|request| request.key);
    let aliases = ALIASES.iter().map(|(alias, _)| *alias);
    Config::KEYS.iter().copied().chain(aliases).chain(requests).chain(["sasl.oauthbearer.method"])
}

/// To ignore such a key could leave a user with less protection than they asked for.
pub(super) fn is_about_security(key: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|prefix| key.starts_with(prefix))
}

/// Whether `key` shows a file to be librdkafka's, in which a backslash means itself.
pub(super) fn is_librdkafkas(key: &str) -> bool {
    our_key(key) != key || lists(SHARED_WITH_LIBRDKAFKA, key)
}
