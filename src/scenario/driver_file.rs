//! The fields of OpenMessaging Benchmark's Kafka driver: client settings, and those of new topics.
//!
//! No message here repeats the value of a setting.

use super::fields::{Field, Layers};
use super::yaml::{Layout, Place, Value, shown_key};
use crate::config;
use crate::error::Result;

pub(super) const DRIVER_FIELDS: &[&str] = &["driverClass", "commonConfig", "producerConfig", "consumerConfig", "reset"];
/// A load may have these too.
pub(super) const NEW_TOPIC_FIELDS: &[&str] = &["replicationFactor", "topicConfig"];
const KAFKA_DRIVER_CLASS: &str = "KafkaBenchmarkDriver";
const SETTINGS_FORM: &str = "Write | after the field's name, and below it one KEY=VALUE a line";

/// In each list, a later setting overrides an earlier.
#[derive(Default)]
pub(crate) struct Driver {
    /// Whether a driver file was given.
    pub has_file: bool,
    pub common: Vec<Setting>,
    pub producer: Vec<Setting>,
    pub consumer: Vec<Setting>,
}

/// It has no `Debug`, since the value may be a secret.
pub(crate) struct Setting {
    /// `FILE line N`
    pub place: String,
    pub key: String,
    pub value: String,
}

impl Driver {
    pub(super) fn read(fields: &Layers<'_>) -> Result<Self> {
        // It asks for earlier topics to be deleted, and a run deletes only its own.
        fields.get("reset");
        fields.driver.and_then(|driver| driver.get("name")).map(Field::text).transpose()?;
        Ok(Self {
            has_file: fields.driver.is_some(),
            common: settings(fields, "commonConfig")?,
            producer: settings(fields, "producerConfig")?,
            consumer: settings(fields, "consumerConfig")?,
        })
    }
}

/// Refuses the driver file of another system.
pub(super) fn check_class(fields: &Layers<'_>) -> Result<()> {
    for field in fields.all("driverClass") {
        let class = field.text()?;
        if class.rsplit('.').next() != Some(KAFKA_DRIVER_CLASS) {
            let cause = format_args!("driverClass is {}, which is not Kafka's driver", shown_key(class));
            let remedy = "Use a Kafka driver file. If this one holds Kafka's settings, remove driverClass";
            return Err(field.place.error(cause, remedy));
        }
    }
    Ok(())
}

pub(super) fn settings(fields: &Layers<'_>, name: &str) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    for field in fields.all(name) {
        match &field.node.value {
            Value::Text(_, Layout::Folded) => {
                return Err(field.place.error(format_args!("YAML joins the lines of {name} into one"), SETTINGS_FORM));
            }
            Value::Text(text, layout) => settings.extend(parse_properties(text, *layout, &field.node.place)?),
            Value::Map(entries) => {
                for entry in entries {
                    let value = match &entry.node.value {
                        Value::Text(text, _) if config::has_key_characters(&entry.key) => text.clone(),
                        Value::Null if config::has_key_characters(&entry.key) => String::new(),
                        _ => return Err(entry.place.error("it is not a key with one value", SETTINGS_FORM)),
                    };
                    settings.push(Setting { place: entry.place.to_string(), key: entry.key.clone(), value });
                }
            }
            _ => return Err(field.place.error(format_args!("{name} cannot be a list"), SETTINGS_FORM)),
        }
    }
    Ok(settings)
}

fn parse_properties(text: &str, layout: Layout, start: &Place) -> Result<Vec<Setting>> {
    let place_of = |line: usize| start.below(if layout == Layout::Block { line - 1 } else { 0 });
    let properties = config::parse_java_properties(text.as_bytes());
    let mut settings = Vec::new();
    for property in properties.map_err(|flaw| place_of(flaw.line).error(flaw.what, flaw.remedy))? {
        let place = place_of(property.line);
        if property.key.is_empty() {
            place.warn("it is not KEY=VALUE, and is ignored. To continue the line before, end that with a backslash");
        } else {
            settings.push(Setting { place: place.to_string(), key: property.key, value: property.value });
        }
    }
    Ok(settings)
}
