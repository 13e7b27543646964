//! Java's config providers (KIP-421): a value may hold `${PROVIDER:PATH:KEY}`, to keep a secret out of the file.

use std::path::Path;

use super::properties::{self, Property};
use crate::error::{Error, Result};

pub(super) const KEY: &str = "config.providers";

/// The providers that a file names, each with its class.
pub(super) struct Providers(Vec<(String, String)>);

impl Providers {
    pub fn named_in(file: &[Property]) -> Self {
        let value = |key: &str| file.iter().rfind(|property| property.key == key).map(|found| found.value.trim());
        let names = value(KEY).unwrap_or_default().split(',').map(str::trim);
        let with_class = |name: &str| Some((name.to_owned(), value(&format!("{KEY}.{name}.class"))?.to_owned()));
        Self(names.filter_map(with_class).collect())
    }

    /// As in Java, a reference to a provider that the file does not name stays as it is.
    pub fn expand(&self, mut text: &str) -> Result<String> {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once("${")
            && let Some((reference, rest)) = after.split_once('}')
        {
            let (name, variable) = reference.split_once(':').unwrap_or_default();
            expanded.push_str(before);
            match self.0.iter().find(|(named, _)| named == name) {
                Some((_, class)) => expanded.push_str(&look_up(class, variable)?),
                None => expanded.extend(["${", reference, "}"]),
            }
            text = rest;
        }
        Ok(expanded + text)
    }
}

fn look_up(class: &str, variable: &str) -> Result<String> {
    let (path, key) = variable.split_once(':').unwrap_or(("", variable));
    let absent = |place: &str| Error::config(format_args!("{place} has no {key}"), "Add it, or correct the name");
    match class.strip_prefix("org.apache.kafka.common.config.provider.") {
        Some("EnvVarConfigProvider") => std::env::var(key).map_err(|_| absent("the environment")),
        Some("DirectoryConfigProvider") => {
            Ok(properties::decode(&properties::read_file(&Path::new(path).join(key), "the provider's file")?))
        }
        Some("FileConfigProvider") => {
            let file = properties::parse_as_java(&properties::read_file(Path::new(path), "the provider's file")?);
            let file = file.map_err(|flaw| flaw.in_file(Path::new(path)))?;
            file.into_iter().rfind(|property| property.key == key).map(|found| found.value).ok_or_else(|| absent(path))
        }
        _ => Err(Error::config(
            format_args!("the config provider {class} cannot be loaded"),
            "Use Kafka's provider for files, directories or variables, or pass the secret as in OMS_SASL_PASSWORD",
        )),
    }
}
