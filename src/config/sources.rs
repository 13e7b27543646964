//! Where settings come from: code, files, the environment and flags. A later one overrides an earlier.

use std::path::Path;
use std::sync::{Arc, Once};

use super::dialect::{self, Meaning};
use super::providers::{self, Providers};
use super::url::Urls;
use super::value::{Kind, Secret, Value, shown_part};
use super::{Config, Protocol, disclosure, foreign, properties};
use crate::error::{Error, Printable, Result};
use crate::spelling;

const VARIABLE_PREFIX: &str = "OMS_";
const UNSHOWN_KEY: &str = "a key that is not shown, since it may be part of a secret,";

/// What became of a key and its value.
enum Outcome {
    Applied,
    /// Applied with another value. It says which, and why.
    Changed(String),
    /// Another client's setting. If a user may be counting on it, with what to do instead.
    Ignored(Option<&'static str>),
    Unknown,
}

impl Config {
    /// The defaults, with `bootstrap` as the brokers to start from: `HOST:PORT`, separated by commas.
    pub fn new(bootstrap: &str) -> Result<Self> {
        Self::default().set("bootstrap.servers", bootstrap)
    }

    /// Reads a properties file of the Java client's or of librdkafka's. An unknown key is logged and ignored. A TLS or
    /// SASL setting that cannot be honoured is an error when a client starts that needs it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = properties::parse(&properties::read_file(path, "the settings file")?);
        let file = file.map_err(|flaw| flaw.in_file(path))?;
        let providers = Providers::named_in(&file);
        let is_librdkafkas = file
            .iter()
            .any(|property| dialect::is_librdkafkas(&property.key) || foreign::is_librdkafkas(&property.key));
        let mut config = Self { partitioner_warning: is_librdkafkas.then(|| Arc::new(Once::new())), ..Self::default() };
        for property in &file {
            let place = format!("{} line {}", path.display(), property.line);
            match property.key.as_str() {
                "" => tracing::warn!(
                    "{}: it is not KEY=VALUE, and is ignored. To continue the line before, end that with a backslash",
                    Printable(&place)
                ),
                providers::KEY => {}
                // It is left to the command line.
                "bootstrap.servers" | "metadata.broker.list" if property.value.is_empty() => {}
                key => {
                    let value = providers.expand(&property.value).map_err(|error| placed(&place, &error))?;
                    let value = if is_librdkafkas { as_librdkafka_reads(&place, key, value) } else { value };
                    config.take_in(&place, key, &value)?;
                }
            }
        }
        Ok(config)
    }

    /// Changes one setting. A key that is unknown, or asks for something that would not happen, is an error. One that
    /// only tunes other clients is ignored.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self> {
        let key = key.as_ref();
        self.objections.remove(dialect::our_key(key));
        let remedy = match self.apply(key, value.as_ref())? {
            Outcome::Applied | Outcome::Ignored(None) => return Ok(self),
            Outcome::Changed(change) => {
                tracing::warn!("{}", Printable(&change));
                return Ok(self);
            }
            Outcome::Ignored(Some(advice)) => advice.to_owned(),
            Outcome::Unknown => match nearest(key) {
                Some(nearest) => format!("The nearest is {nearest}"),
                None if disclosure::looks_like_a_key(key) => "Leave it out, or check its spelling".to_owned(),
                None => {
                    let remedy = "Check its spelling, and give the value apart from it";
                    return Err(Error::config(format_args!("{UNSHOWN_KEY} is not a setting"), remedy));
                }
            },
        };
        Err(Error::config(format_args!("{key} is not a setting"), remedy))
    }

    /// Like [`set`](Self::set), for what a user wrote at `place`, perhaps for another client.
    pub(crate) fn take_in(&mut self, place: &str, key: &str, value: &str) -> Result<()> {
        self.objections.remove(dialect::our_key(key));
        let warning = match self.apply(key, value) {
            Ok(Outcome::Applied | Outcome::Ignored(None)) => return Ok(()),
            Ok(Outcome::Changed(change)) => change,
            Ok(Outcome::Ignored(Some(advice))) => format!("{key} is ignored. {advice}"),
            Ok(Outcome::Unknown) => match nearest(key) {
                Some(nearest) => format!("{key} is not a setting, and is ignored; the nearest is {nearest}"),
                None if disclosure::looks_like_a_key(key) => format!("{key} is not a setting, and is ignored"),
                None => format!("{UNSHOWN_KEY} is not a setting, and is ignored. Write a setting as KEY=VALUE"),
            },
            // Java looks at these only if the protocol needs them, and a later source may still correct them.
            Err(error) if key.starts_with("ssl.") || key.starts_with("sasl.") => {
                self.objections.insert(dialect::our_key(key).to_owned(), placed(place, &error));
                return Ok(());
            }
            Err(error) => return Err(placed(place, &error)),
        };
        tracing::warn!("{}", Printable(&format!("{place}: {warning}")));
        Ok(())
    }

    /// The settings for reaching `server` over HTTPS. As in Java, the brokers' `ssl.*` settings do not apply.
    pub(super) fn for_https(server: &str, ssl: &[(String, Secret)]) -> Result<Self> {
        let place = format!("the TLS settings for {server}");
        let mut config = Self { protocol: Protocol::Ssl, ..Self::default() };
        for (key, value) in ssl {
            config.take_in(&place, key, value.reveal())?;
        }
        if let Some(objection) = config.objection() {
            return Err(objection.clone());
        }
        // The host's authorities are read only when they are needed.
        if !ssl.is_empty() {
            config.tls().map_err(|error| placed(&place, &error))?;
        }
        Ok(config)
    }

    /// `OMS_LINGER_MS` sets `linger.ms`.
    pub(crate) fn take_in_environment(&mut self, variables: impl Iterator<Item = (String, String)>) -> Result<()> {
        let mut variables = Vec::from_iter(variables);
        // So that `OMS_SASL_PASSWORD` always overrides `OMS_SASL_JAAS_CONFIG`.
        variables.sort();
        for (name, value) in variables {
            let Some(key) = name.strip_prefix(VARIABLE_PREFIX) else { continue };
            let key = key.to_ascii_lowercase().replace('_', ".");
            let is_registrys = key.starts_with("schema.registry.");
            if is_registrys || dialect::is_about_security(&key) || nearest(&key).is_some() {
                self.take_in(&name, &key, &value)?;
            }
        }
        Ok(())
    }

    /// `KEY=VALUE` as it may be repeated. Only the valid value of a setting that is known to be no secret is shown.
    pub(crate) fn shown_setting(text: &str) -> String {
        let Some((key, value)) = text.split_once('=') else { return "[hidden]".into() };
        let key = key.trim();
        match Self::kind_of(dialect::our_key(key)) {
            Some(kind) if kind != Kind::Secret && Self::default().apply(key, value).is_ok() => {
                format!("{key}={}", shown_part(value.trim()))
            }
            None if !disclosure::looks_like_a_key(key) => "[hidden]".into(),
            _ => format!("{key}=[hidden]"),
        }
    }

    /// URLs as they may be repeated: without names, passwords and queries.
    pub(crate) fn shown_urls(text: &str) -> String {
        let urls = Urls::parse(text).ok().filter(|urls| urls.0.iter().all(|url| url.is_http()));
        urls.map_or_else(|| "[hidden]".into(), |urls| urls.show())
    }

    fn apply(&mut self, given_key: &str, text: &str) -> Result<Outcome> {
        if !disclosure::has_key_characters(given_key) {
            return Ok(Outcome::Unknown);
        }
        let text = text.trim();
        let changed = |value: &str, reason: &str| {
            Outcome::Changed(format!("{given_key}={} is taken as {value}: {reason}", shown_part(text)))
        };
        let mut outcome = Outcome::Applied;
        let settings = match dialect::interpret(given_key, text)? {
            Meaning::Settings(settings) => settings,
            Meaning::Substitute { key, value, reason } => {
                outcome = changed(&format!("{key}={value}"), reason);
                vec![(key, value)]
            }
            Meaning::RegistrySsl(key) => {
                self.registry_ssl.push((key.to_owned(), text.to_owned().into()));
                return Ok(Outcome::Applied);
            }
            Meaning::Nothing(advice) => return Ok(Outcome::Ignored(advice)),
        };
        for (key, value) in settings {
            // A name that comes out of a JAAS line is whatever its quotes hold.
            if Self::KEYS.contains(&key) && given_key != dialect::JAAS_KEY {
                disclosure::check_for_secrets(key, &value)?;
            }
            match self.parse_into(key, &value) {
                Some(Ok(None)) => {}
                Some(Ok(Some(fitted))) => outcome = changed(&format!("{key}={fitted}"), "that is the limit here"),
                // Any text will do for a secret, so none is repeated here.
                Some(Err(flaw)) => {
                    let cause = format!("{key}={} is invalid: {flaw}", shown_part(&value));
                    return Err(Error::config(cause, "Correct it, or leave it out"));
                }
                None if dialect::is_about_security(key) && !value.is_empty() => {
                    let Some(nearest) = nearest(key) else { return Ok(Outcome::Unknown) };
                    let remedy = format_args!("Leave it out, or check its spelling: the nearest is {nearest}");
                    return Err(Error::config(format_args!("the security setting {key} cannot be honoured"), remedy));
                }
                None => return Ok(Outcome::Unknown),
            }
            self.note_choice(key);
        }
        self.tls = Default::default();
        Ok(outcome)
    }
}

fn placed(place: &str, error: &Error) -> Error {
    error.clone().with_kind(crate::ErrorKind::Config).with_cause(format_args!("{place}: {}", error.cause()))
}

/// librdkafka takes a number in hexadecimal, and ignores what follows a number.
fn as_librdkafka_reads(place: &str, key: &str, value: String) -> String {
    let Some((number, rest)) = dialect::leading_number(key, &value) else { return value };
    // A unit is worth a warning, since `5s` means 5 ms.
    if !rest.is_empty() && !rest.trim_start().starts_with('#') {
        tracing::warn!("{}: {key} is taken as {number}, and what follows the number is ignored", Printable(place));
    }
    number
}

/// The known key that `key` may be a slip for.
fn nearest(key: &str) -> Option<&'static str> {
    spelling::nearest(key, dialect::known_keys()).filter(|_| disclosure::has_key_characters(key))
}
