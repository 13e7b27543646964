//! The fields that say what a load's records look like.

use std::cmp::Ordering;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::fields::{Field, Layers, ungrouped};
use crate::config;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::workload::{Encodings, Keys, Payloads, Shape, Template, parse_key_distribution, parse_sizes};

pub(super) const SHAPE_FIELDS: &[&str] = &[
    "messageSize",
    "template",
    "payloadFile",
    "useRandomizedPayloads",
    "randomBytesRatio",
    "randomizedPayloadPoolSize",
    "keyDistributor",
    "keyDistribution",
    "keys",
];
/// As many as OpenMessaging Benchmark has.
const DEFAULT_KEYS: u64 = 10_000;
const DEFAULT_POOL_SIZE: usize = 1_000;

pub(super) fn read(fields: &Layers<'_>, workload: &Path) -> Result<Shape> {
    let seed = fastrand::u64(..);
    let base =
        Shape { format: Format::Raw, keys: keys(fields)?, seed, run: fastrand::u64(..1 << 44), ..Shape::default() };
    // A load's own size or file wins over a template that is a default.
    let other_rank = fields.rank("messageSize").max(fields.rank("payloadFile"));
    if let Some(field) = (fields.rank("template") >= other_rank).then(|| fields.get("template")).flatten() {
        let template = read_template(field, workload)?;
        if template.has_key() && !matches!(base.keys, Keys::None) {
            return Err(field.place.error("the template has a key of its own", "Leave out the load's keys"));
        }
        return Ok(Shape { template: Some(Arc::new(template)), ..base });
    }
    let sizes = fields.or("messageSize", None, |field| field.parse(|text| parse_sizes(&ungrouped(text))).map(Some))?;
    let required_sizes = || sizes.clone().ok_or_else(|| fields.missing("messageSize", "Give the bytes of a message"));
    // Side by side the pool wins, as in OpenMessaging Benchmark. A load's own file wins over a pool that is a default.
    let is_randomized = fields.or("useRandomizedPayloads", false, Field::flag)?
        && fields.rank("payloadFile").is_none_or(|file| Some(file) >= fields.rank("useRandomizedPayloads"));
    let (content_bytes, payloads) = if is_randomized {
        (required_sizes()?, Some(randomized_pool(fields, required_sizes()?, seed)?))
    } else if let Some(field) = fields.get("payloadFile") {
        let payload = read_payload(field, sizes.as_ref(), workload)?;
        (payload.total_bytes()..=payload.total_bytes(), Some(payload))
    } else {
        (required_sizes()?, None)
    };
    Ok(Shape { content_bytes, payloads: payloads.map(Arc::new), ..base })
}

fn randomized_pool(fields: &Layers<'_>, sizes: RangeInclusive<usize>, seed: u64) -> Result<Payloads> {
    let ratio = fields.or("randomBytesRatio", 0.0, |field| field.number(0.0..=1.0))?;
    let count = fields.or("randomizedPayloadPoolSize", DEFAULT_POOL_SIZE, |field| field.count(1..=1_000_000))?;
    Payloads::randomized(count, sizes, ratio, seed).map_err(|flaw| {
        let field = fields.get("randomizedPayloadPoolSize").or_else(|| fields.get("useRandomizedPayloads"));
        let cause = format_args!("a pool of {count} payloads {flaw}");
        field.map_or(fields.place(), |field| field.place).error(cause, "Lower randomizedPayloadPoolSize or messageSize")
    })
}

fn find_file(field: Field<'_>, purpose: &str, workload: &Path) -> Result<PathBuf> {
    let name = field.text()?;
    // OpenMessaging Benchmark runs in the folder above its workloads, and their paths start there.
    let folder = workload.parent().unwrap_or(Path::new(""));
    let candidates = [name.into(), folder.join(name), folder.join("..").join(name)];
    candidates.into_iter().find(|path| path.exists()).ok_or_else(|| {
        let remedy = "Give its path from the working directory, from this file's folder, or from the folder above that";
        field.place.error(format_args!("{purpose} '{name:.300}' is not found"), remedy)
    })
}

fn read_template(field: Field<'_>, workload: &Path) -> Result<Template> {
    let path = find_file(field, "the template", workload)?;
    let text = config::decode_text(&config::read_file(&path, "the template")?);
    Template::new(&format!("the template '{}'", path.display()), &text, Encodings::default())
}

fn read_payload(field: Field<'_>, sizes: Option<&RangeInclusive<usize>>, workload: &Path) -> Result<Payloads> {
    let path = find_file(field, "the payload file", workload)?;
    let what = format!("the payload file '{}'", path.display());
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(Payloads::BYTES_MAX as u64 + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            let error = Error::unreadable_file(&what, error);
            error.clone().with_cause(format_args!("{}: {}", field.place, error.cause()))
        },
    )?;
    let length = bytes.len();
    let payload = Payloads::whole(bytes)
        .map_err(|flaw| field.place.error(format_args!("{what} {flaw}"), "Give it one message"))?;
    if sizes.is_some_and(|sizes| *sizes != (length..=length)) {
        let cause = format_args!("{what} has {length} bytes, which is not the messageSize");
        let remedy = "Make the two agree, or go without the file, as with --set payloadFile=";
        return Err(field.place.error(cause, remedy));
    }
    Ok(payload)
}

fn keys(fields: &Layers<'_>) -> Result<Keys> {
    let given = fields.or("keys", None, |field| field.count(0..=i64::MAX as usize).map(|count| Some(count as u64)))?;
    let Some(field) = fields.either("keyDistributor", "keyDistribution")? else {
        return Ok(Keys::new(given.unwrap_or(0), None));
    };
    let count = given.unwrap_or(DEFAULT_KEYS);
    if field.name == "keyDistribution" {
        return Ok(Keys::new(count, field.parse(parse_key_distribution)?));
    }
    match &*field.text()?.to_ascii_uppercase() {
        "KEY_ROUND_ROBIN" if count > 0 => Ok(Keys::RoundRobin(count)),
        "KEY_ROUND_ROBIN" | "RANDOM_NANO" => Ok(Keys::new(count, None)),
        "NO_KEY" if given.unwrap_or(0) == 0 => Ok(Keys::None),
        "NO_KEY" => match fields.rank("keys").cmp(&fields.rank("keyDistributor")) {
            Ordering::Less => Ok(Keys::new(count, None)),
            Ordering::Equal => Err(field.place.error("keys are given beside NO_KEY", "Remove one of the two")),
            Ordering::Greater => Ok(Keys::None),
        },
        _ => Err(field.invalid("Write NO_KEY, KEY_ROUND_ROBIN or RANDOM_NANO")),
    }
}
