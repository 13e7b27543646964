//! Between apache-avro's values and trees, in which unions are unwrapped and logical types are plain.

use apache_avro::Schema;
use apache_avro::schema::{Names, RecordSchema};
use apache_avro::types::Value;

use super::words;
use crate::format::Tree;

/// The schema itself, or the one that it refers to. The parser has made every name a full one.
pub(super) fn named<'a>(schema: &'a Schema, names: &'a Names) -> &'a Schema {
    if let Schema::Ref { name } = schema { names.get(name).unwrap_or(schema) } else { schema }
}

/// `value` must follow `schema`.
pub(super) fn to_tree(value: Value, schema: &Schema, names: &Names) -> Tree {
    match (value, named(schema, names)) {
        (Value::Record(values), Schema::Record(record)) => {
            let fields = values.into_iter().zip(&record.fields);
            Tree::Record(fields.map(|((name, value), field)| (name, to_tree(value, &field.schema, names))).collect())
        }
        (Value::Array(items), Schema::Array(array)) => {
            Tree::List(items.into_iter().map(|item| to_tree(item, &array.items, names)).collect())
        }
        (Value::Map(entries), Schema::Map(map)) => {
            let entries = entries.into_iter().map(|(key, value)| (key, to_tree(value, &map.types, names)));
            let mut entries: Vec<_> = entries.collect();
            entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            Tree::Map(entries)
        }
        (Value::Union(branch, value), Schema::Union(union)) => {
            to_tree(*value, &union.variants()[branch as usize], names)
        }
        (Value::Decimal(decimal), Schema::Decimal(schema)) => {
            let bytes = Vec::try_from(&decimal).unwrap_or_default();
            decimal_text(&bytes, schema.scale).map_or(Tree::Bytes(bytes), Tree::Text)
        }
        (value, _) => leaf_to_tree(value),
    }
}

fn leaf_to_tree(value: Value) -> Tree {
    match value {
        Value::Boolean(truth) => Tree::Bool(truth),
        Value::Int(number) | Value::Date(number) | Value::TimeMillis(number) => Tree::Integer(number.into()),
        Value::Long(number)
        | Value::TimeMicros(number)
        | Value::TimestampMillis(number)
        | Value::TimestampMicros(number)
        | Value::TimestampNanos(number)
        | Value::LocalTimestampMillis(number)
        | Value::LocalTimestampMicros(number)
        | Value::LocalTimestampNanos(number) => Tree::Integer(number),
        // By way of its digits, so that 0.1 does not become 0.10000000149.
        Value::Float(number) => Tree::Float(number.to_string().parse().unwrap_or(number.into())),
        Value::Double(number) => Tree::Float(number),
        Value::String(text) | Value::Enum(_, text) => Tree::Text(text),
        Value::Uuid(uuid) => Tree::Text(uuid.to_string()),
        Value::BigDecimal(decimal) => Tree::Text(decimal.to_string()),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Tree::Bytes(bytes),
        Value::Duration(duration) => Tree::Bytes(<[u8; 12]>::from(duration).into()),
        _ => Tree::Null,
    }
}

/// A value that follows `schema`. Bytes may be text, `{"hex": …}`, or in a record stand under `NAME_hex`.
pub(super) fn from_tree(tree: &Tree, schema: &Schema, names: &Names) -> Result<Value, String> {
    let schema = named(schema, names);
    let value = match (tree, schema) {
        (_, Schema::Union(union)) => {
            let attempts = (0..).zip(union.variants()).map(|(index, branch)| {
                from_tree(tree, branch, names).map(|value| Value::Union(index, Box::new(value)))
            });
            // Most unions are a null and then one type, whose complaint is the one that helps.
            return attempts.reduce(Result::or).unwrap_or_else(|| Err("its union is empty".into()));
        }
        (Tree::Map(entries) | Tree::Record(entries), Schema::Record(record)) => fill(entries, record, names)?,
        (Tree::Map(entries), Schema::Map(map)) => {
            let entries = entries.iter().map(|(key, value)| Ok((key.clone(), from_tree(value, &map.types, names)?)));
            return entries.collect::<Result<_, _>>().map(Value::Map);
        }
        (Tree::List(items), Schema::Array(array)) => {
            let items = items.iter().map(|item| from_tree(item, &array.items, names));
            return items.collect::<Result<_, _>>().map(Value::Array);
        }
        (Tree::Map(entries), _) => match &entries[..] {
            [(name, hex)] if name == "hex" => return from_tree(&unhex(hex)?, schema, names),
            _ => return Err("an object has no place here".into()),
        },
        (Tree::List(_) | Tree::Record(_), _) => return Err("an array or a record has no place here".into()),
        (Tree::Text(text), Schema::Decimal(decimal)) => decimal_bytes(text, decimal.scale)?,
        (Tree::Integer(number), Schema::Decimal(decimal)) => decimal_bytes(&number.to_string(), decimal.scale)?,
        (Tree::Float(number), Schema::Decimal(decimal)) => decimal_bytes(&number.to_string(), decimal.scale)?,
        (Tree::Text(text), Schema::BigDecimal) => Value::BigDecimal(text.parse().map_err(words)?),
        // Resolving would put the enum's default in place of a slip.
        (Tree::Text(text), Schema::Enum(known)) if !known.symbols.contains(text) => {
            return Err(format!("'{text}' is not one of {}", known.symbols.join(", ")));
        }
        (Tree::Integer(number), Schema::Date | Schema::TimeMillis) => Value::Int((*number).try_into().map_err(words)?),
        (Tree::Bytes(bytes), Schema::Duration(_)) => Value::Fixed(bytes.len(), bytes.clone()),
        (Tree::Null, _) => Value::Null,
        (Tree::Bool(truth), _) => Value::Boolean(*truth),
        (Tree::Integer(number), _) => Value::Long(*number),
        (Tree::Float(number), _) => Value::Double(*number),
        (Tree::Text(text), _) => Value::String(text.clone()),
        (Tree::Bytes(bytes), _) => Value::Bytes(bytes.clone()),
    };
    value.resolve_with_names(schema, names).map_err(words)
}

/// The fields that `entries` name. Resolving then adds the defaults of the others.
fn fill(entries: &[(String, Tree)], record: &RecordSchema, names: &Names) -> Result<Value, String> {
    let find = |name: &str| record.fields.iter().find(|field| field.name == name);
    let values = entries.iter().map(|(name, tree)| {
        let (field, value) = match (find(name), name.strip_suffix("_hex").and_then(find)) {
            (Some(field), _) => (field, from_tree(tree, &field.schema, names)),
            (None, Some(field)) => (field, unhex(tree).and_then(|bytes| from_tree(&bytes, &field.schema, names))),
            (None, None) => return Err(format!("unknown field `{name}`")),
        };
        Ok((field.name.clone(), value.map_err(|flaw| format!("in `{name}`: {flaw}"))?))
    });
    values.collect::<Result<_, _>>().map(Value::Record)
}

fn unhex(tree: &Tree) -> Result<Tree, String> {
    let bytes = if let Tree::Text(text) = tree { hex::decode(text).ok() } else { None };
    bytes.map(Tree::Bytes).ok_or_else(|| "it is not hexadecimal".into())
}

/// Nothing beyond 128 bits, which hold 38 digits.
fn decimal_text(big_endian: &[u8], scale: usize) -> Option<String> {
    let mut wide = [if *big_endian.first()? < 0x80 { 0 } else { 0xff }; 16];
    wide[16usize.checked_sub(big_endian.len())?..].copy_from_slice(big_endian);
    let number = i128::from_be_bytes(wide);
    let unit = 10u128.checked_pow(scale.try_into().ok()?)?;
    let sign = if number < 0 { "-" } else { "" };
    let whole = number.unsigned_abs() / unit;
    let fraction = number.unsigned_abs() % unit;
    Some(if scale == 0 { number.to_string() } else { format!("{sign}{whole}.{fraction:0scale$}") })
}

fn decimal_bytes(text: &str, scale: usize) -> Result<Value, String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fits = fraction.len() <= scale && scale <= 38 && text.contains(|c: char| c.is_ascii_digit());
    let number = fits.then(|| format!("{whole}{fraction:0<scale$}").parse::<i128>().ok()).flatten();
    let number = number.ok_or_else(|| format!("'{text}' is not a decimal with at most {scale} places"))?;
    let spare_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() } - 1;
    Ok(Value::Bytes(number.to_be_bytes()[spare_bits as usize / 8..].to_vec()))
}
