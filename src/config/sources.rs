//! Where settings come from: code, files, the environment and flags. A later one overrides an earlier.

use std::path::Path;

use super::dialect::{self, Meaning};
use super::{Acks, Config, properties};
use crate::error::{Error, Printable, Result};

const VARIABLE_PREFIX: &str = "OMS_";
/// Other programs' variables may share the prefix. One this close to a setting is taken for a slip.
const SLIP_DISTANCE_MAX: usize = 2;

/// What became of a key and its value.
enum Outcome {
    Applied,
    /// Another client's setting. If a user may be counting on it, with what to do instead.
    Ignored(Option<&'static str>),
    Unknown,
}

impl Config {
    /// The defaults, with `bootstrap` as the brokers to start from: `HOST:PORT`, separated by commas.
    pub fn new(bootstrap: &str) -> Result<Self> {
        Self::default().set("bootstrap.servers", bootstrap)
    }

    /// Reads a properties file of the Java client's or of librdkafka's. An unknown key is logged and ignored,
    /// unless it is about security.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut config = Self::default();
        let place = |line| format!("{} line {line}", path.display());
        let properties = properties::parse(&properties::read_file(path, "the settings file")?)
            .map_err(|flaw| Error::config(format_args!("{}: {}", place(flaw.line), flaw.what), flaw.remedy))?;
        for property in properties {
            config.take_in(&place(property.line), &property.key, &property.value)?;
        }
        Ok(config)
    }

    /// Changes one setting. A key that is unknown, or would have no effect, is an error.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self> {
        let key = key.as_ref();
        let remedy = match self.apply(key, value.as_ref())? {
            Outcome::Applied => return Ok(self),
            Outcome::Ignored(advice) => advice.unwrap_or("It tunes other clients only: leave it out").to_owned(),
            Outcome::Unknown => format!("The nearest is {}", nearest(key)),
        };
        Err(Error::config(format_args!("{key} is not a setting"), remedy))
    }

    /// Like [`set`](Self::set), for what a user wrote at `place`, perhaps for another client.
    pub(crate) fn take_in(&mut self, place: &str, key: &str, value: &str) -> Result<()> {
        let placed = |error: Error| {
            error.clone().with_kind(crate::ErrorKind::Config).with_cause(format_args!("{place}: {}", error.cause()))
        };
        let warning = match self.apply(key, value).map_err(placed)? {
            Outcome::Applied | Outcome::Ignored(None) => return Ok(()),
            Outcome::Ignored(Some(advice)) => format!("{place}: {key} is ignored. {advice}"),
            Outcome::Unknown => {
                format!("{place}: {key} is not a setting, and is ignored; the nearest is {}", nearest(key))
            }
        };
        tracing::warn!("{}", Printable(&warning));
        Ok(())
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
            if is_registrys
                || dialect::is_about_security(&key)
                || strsim::damerau_levenshtein(&key, nearest(&key)) <= SLIP_DISTANCE_MAX
            {
                self.take_in(&name, &key, &value)?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, key: &str, text: &str) -> Result<Outcome> {
        let settings = match dialect::interpret(key, text.trim())? {
            Meaning::Settings(settings) => settings,
            Meaning::RegistrySsl(key) => {
                self.registry_ssl.push((key.to_owned(), text.trim().to_owned().into()));
                return Ok(Outcome::Applied);
            }
            Meaning::Nothing(advice) => return Ok(Outcome::Ignored(advice)),
        };
        for (key, value) in settings {
            match self.parse_into(key, &value) {
                Some(Ok(())) => {}
                // Any text will do for a secret, so none is repeated here.
                Some(Err(flaw)) => {
                    let cause = format_args!("{key}={value} is invalid: {flaw}");
                    return Err(Error::config(cause, "Correct it, or leave it out"));
                }
                None if dialect::is_about_security(key) && !value.is_empty() => {
                    let remedy = format_args!("Leave it out, or check its spelling: the nearest is {}", nearest(key));
                    return Err(Error::config(format_args!("the security setting {key} cannot be honoured"), remedy));
                }
                None => return Ok(Outcome::Unknown),
            }
            self.is_idempotence_chosen |= key == "enable.idempotence";
            self.is_linger_chosen |= key == "linger.ms";
            self.are_assignors_chosen |= key == "partition.assignment.strategy";
        }
        if !self.is_idempotence_chosen {
            self.idempotence = self.acks == Acks::All;
        }
        self.tls = Default::default();
        Ok(Outcome::Applied)
    }
}

fn nearest(key: &str) -> &'static str {
    let known = Config::KEYS.iter().copied().chain(dialect::translated_keys());
    known.min_by_key(|known| strsim::damerau_levenshtein(key, known)).unwrap_or_default()
}
