//! The form in which a shape goes to another process. Reading one refuses whatever a generator could not draw from.

use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::content::ZIPF_EXPONENTS;
use super::{Keys, Payloads, RECORD_BYTES_MAX, Shape, Template};
use crate::format::Format;

#[derive(Serialize, Deserialize)]
pub(super) struct ShapeData {
    /// A generator treats every format but ours as raw.
    is_oms: bool,
    content_bytes: RangeInclusive<usize>,
    compressible_percent: u8,
    compresses_bodies: bool,
    payloads: Option<Payloads>,
    /// It is compiled again from its own texts.
    template: Option<Arc<Template>>,
    keys: Keys,
    seed: u64,
    run: u64,
}

impl Shape {
    /// The error is why a generator could not draw from it.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.content_bytes.is_empty() || *self.content_bytes.end() > RECORD_BYTES_MAX {
            return Err("the range of sizes is empty, or goes beyond 1 GiB");
        }
        if self.compressible_percent > 100 {
            return Err("more than all of the content is compressible");
        }
        Keys::try_from(KeysData::from(self.keys)).map(drop)
    }
}

impl From<Shape> for ShapeData {
    fn from(shape: Shape) -> Self {
        Self {
            is_oms: shape.format == Format::Oms,
            content_bytes: shape.content_bytes,
            compressible_percent: shape.compressible_percent,
            compresses_bodies: shape.compresses_bodies,
            payloads: shape.payloads.map(Arc::unwrap_or_clone),
            template: shape.template,
            keys: shape.keys,
            seed: shape.seed,
            run: shape.run,
        }
    }
}

impl TryFrom<ShapeData> for Shape {
    type Error = &'static str;

    fn try_from(data: ShapeData) -> Result<Self, Self::Error> {
        let shape = Self {
            format: if data.is_oms { Format::Oms } else { Format::Raw },
            content_bytes: data.content_bytes,
            compressible_percent: data.compressible_percent,
            compresses_bodies: data.compresses_bodies,
            payloads: data.payloads.map(Arc::new),
            template: data.template,
            // Whoever starts the generators knows how many there are.
            generators: 1,
            keys: data.keys,
            seed: data.seed,
            run: data.run,
        };
        shape.check().map(|()| shape)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct PayloadsData {
    /// Of the payloads, one after another.
    base64: String,
    lengths: Vec<usize>,
}

impl From<Payloads> for PayloadsData {
    fn from(payloads: Payloads) -> Self {
        let parts = Vec::from_iter(payloads.iter());
        Self { base64: BASE64_STANDARD.encode(parts.concat()), lengths: parts.iter().map(|part| part.len()).collect() }
    }
}

impl TryFrom<PayloadsData> for Payloads {
    type Error = String;

    fn try_from(data: PayloadsData) -> Result<Self, Self::Error> {
        let text = BASE64_STANDARD.decode(data.base64).map_err(|_| "is not base64");
        text.and_then(|text| Self::from_lengths(text, &data.lengths))
            .map_err(|flaw| format!("the pool of payloads {flaw}"))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum KeysData {
    None,
    Uniform(u64),
    RoundRobin(u64),
    Zipf { count: u64, exponent: f64 },
}

impl From<Keys> for KeysData {
    fn from(keys: Keys) -> Self {
        match keys {
            Keys::None => Self::None,
            Keys::Uniform(count) => Self::Uniform(count),
            Keys::RoundRobin(count) => Self::RoundRobin(count),
            Keys::Zipf { count, exponent, .. } => Self::Zipf { count, exponent },
        }
    }
}

impl TryFrom<KeysData> for Keys {
    type Error = &'static str;

    fn try_from(data: KeysData) -> Result<Self, Self::Error> {
        match data {
            KeysData::None => Ok(Self::None),
            KeysData::Uniform(count @ 1..) => Ok(Self::Uniform(count)),
            KeysData::RoundRobin(count @ 1..) => Ok(Self::RoundRobin(count)),
            KeysData::Zipf { count: count @ 1.., exponent } if ZIPF_EXPONENTS.contains(&exponent) => {
                Ok(Self::new(count, Some(exponent)))
            }
            _ => Err("there are no keys to draw from, or their exponent is not from 0 to 10"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shape_comes_back_as_it_went() {
        let payloads = Some(Arc::new(Payloads::parse(b"one\r\n\n\xff\0three".into()).unwrap()));
        for keys in [Keys::None, Keys::Uniform(3), Keys::RoundRobin(4), Keys::new(5, Some(1.2))] {
            let shape = Shape { format: Format::Raw, payloads: payloads.clone(), keys, seed: 7, ..Shape::default() };
            let back: Shape = serde_json::from_str(&serde_json::to_string(&shape).unwrap()).unwrap();
            assert_eq!(Vec::from_iter(back.payloads.as_ref().unwrap().iter()), [&b"one"[..], b"\xff\0three"]);
            let rest = |shape| format!("{:?}", Shape { payloads: None, ..shape });
            assert_eq!(rest(back), rest(shape));
        }
    }

    #[test]
    fn what_cannot_be_drawn_from_is_refused() {
        for (field, value) in [
            ("content_bytes", json!({"start": 2, "end": 1})),
            ("content_bytes", json!({"start": 0, "end": u64::MAX})),
            ("compressible_percent", json!(101)),
            ("keys", json!({"Uniform": 0})),
            ("keys", json!({"RoundRobin": 0})),
            ("keys", json!({"Zipf": {"count": 5, "exponent": -1}})),
            ("payloads", json!({"base64": "", "lengths": []})),
            ("payloads", json!({"base64": "?", "lengths": [0]})),
            ("payloads", json!({"base64": "YWJj", "lengths": [4]})),
            ("payloads", json!({"base64": "YWJj", "lengths": [u64::MAX, 4]})),
        ] {
            let mut shape = json!(Shape::default());
            shape[field] = value;
            assert!(serde_json::from_value::<Shape>(shape.clone()).is_err(), "{shape}");
        }
    }
}
