//! The text forms of settings.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use oms_protocol::compression::Codec;

use super::Address;

/// Kafka's strings have a 16-bit length.
const STRING_BYTES_MAX: usize = i16::MAX as usize;

/// What matters of a value before it is parsed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Whole,
    /// A number that may have a fraction.
    Decimal,
    /// It is never shown.
    Secret,
    Other,
}

/// `value` as far as it is one word, number, address or list of those. What follows may be a secret.
pub(super) fn shown_part(value: &str) -> String {
    match value.find(|c: char| !c.is_ascii_alphanumeric() && !".,:_-+/[]".contains(c)) {
        None => value.to_owned(),
        // What comes before it may be a name and a password.
        Some(_) if value.contains('@') => "[hidden]".to_owned(),
        Some(end) => format!("{}[hidden]", &value[..end]),
    }
}

pub(super) trait Value: Sized {
    const KIND: Kind = Kind::Other;

    /// The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;

    fn show(&self) -> String;
}

/// Declares an enum whose variants have names. The first name of each is the one shown.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal $(| $alias:literal)*,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $type { $($variant,)* }

        impl $type {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        impl $crate::config::value::Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                $(if [$name $(, $alias)*].iter().any(|name| name.eq_ignore_ascii_case(text)) {
                    return Ok(Self::$variant);
                })*
                Err(format!("expected {}", [$($name),*].join(" or ")))
            }

            fn show(&self) -> String {
                self.name().to_owned()
            }
        }
    };
}
pub(super) use named;

pub(super) fn within<T: Value + PartialOrd>(value: T, range: RangeInclusive<T>) -> Result<T, String> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(format!("expected {} to {}", range.start().show(), range.end().show()))
    }
}

/// Moves `value` into `range`. Returns what it has become, if it was outside.
pub(super) fn fit<T: Value + Ord + Copy>(value: &mut T, range: RangeInclusive<T>) -> Option<String> {
    if range.contains(value) {
        return None;
    }
    *value = (*value).clamp(*range.start(), *range.end());
    Some(value.show())
}

macro_rules! displayed_values {
    ($($type:ty: $parse:expr;)*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(text)
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

displayed_values! {
    bool: |text| match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    };
    String: |text| if text.len() <= STRING_BYTES_MAX { Ok(text.into()) } else { Err("it is too long".into()) };
    Codec: |text| text.parse().map_err(String::from);
    Address: |text| text.parse().map_err(|_| format!("'{}' is not HOST:PORT", shown_part(text)));
}

impl Value for usize {
    const KIND: Kind = Kind::Whole;

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "expected a whole number".into())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

/// Milliseconds. `None` means no limit, which Java spells -1 and librdkafka 0.
#[derive(Clone, Copy)]
pub(crate) struct TimeLimit(pub Option<Duration>);

impl Value for TimeLimit {
    const KIND: Kind = Kind::Whole;

    fn parse(text: &str) -> Result<Self, String> {
        let millis: i64 = text.parse().map_err(|_| "expected a whole number of milliseconds, or -1")?;
        Ok(Self((millis > 0).then(|| Duration::from_millis(millis as u64))))
    }

    fn show(&self) -> String {
        self.0.map_or_else(|| "-1".into(), |limit| limit.show())
    }
}

/// Text that is never shown. It has neither `Debug` nor `Display`.
#[derive(Clone, PartialEq)]
pub(crate) struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl Value for Secret {
    const KIND: Kind = Kind::Secret;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.into()))
    }

    fn show(&self) -> String {
        "[hidden]".into()
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

/// An empty value unsets, which lets a flag undo a file's line.
impl<T: Value> Value for Option<T> {
    const KIND: Kind = T::KIND;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn show(&self) -> String {
        self.as_ref().map(T::show).unwrap_or_default()
    }
}

/// Milliseconds, with a fraction as librdkafka allows.
impl Value for Duration {
    const KIND: Kind = Kind::Decimal;

    fn parse(text: &str) -> Result<Self, String> {
        let millis = text.parse().ok().filter(|millis: &f64| millis.is_finite() && *millis >= 0.0);
        millis.map(|millis| Self::from_micros((millis * 1e3).round() as u64)).ok_or("expected milliseconds".into())
    }

    fn show(&self) -> String {
        (self.as_micros() as f64 / 1e3).to_string()
    }
}

impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        let items = text.split([',', ' ', '\t']).filter(|item| !item.is_empty());
        let items = items.map(T::parse).collect::<Result<Self, _>>()?;
        if items.is_empty() { Err("expected a list, separated by commas".into()) } else { Ok(items) }
    }

    fn show(&self) -> String {
        self.iter().map(T::show).collect::<Vec<_>>().join(",")
    }
}
