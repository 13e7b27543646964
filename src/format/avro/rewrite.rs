//! Changes one field of a record's datum, without allocating.

use oms_protocol::wire::{Malformed, Reader};

use super::plan::{Plan, Step, StepId};
use super::read::each_item;
use super::types::{Schema, Type, TypeId};
use super::write::{begin_block, push_sized, write_plain};
use crate::format::given::push_zigzag;
use crate::format::value::{Scalar, Value};

#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// Replaces the whole field.
    Bytes(&'a [u8]),
    /// Sets one entry of a map, and keeps the others.
    Entry(&'a str, &'a str),
}

/// `plan` reads `schema` as it was written, and has checked `datum`.
pub(super) fn rewrite(
    schema: &Schema,
    plan: &Plan,
    datum: &[u8],
    field: &str,
    change: Change<'_>,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    let place = schema.fields().iter().position(|found| found.name == field);
    let (Some(place), Step::Record(record)) = (place, &plan.steps[plan.root]) else {
        return Err("its schema has no such field".into());
    };
    let mut reader = Reader::new(datum);
    record.written[..place].iter().for_each(|step| plan.skip(*step, &mut reader));
    out.extend_from_slice(&datum[..datum.len() - reader.rest().len()]);
    let kind = schema.fields()[place].kind;
    match change {
        Change::Bytes(bytes) => {
            write_plain(schema, kind, Value::Scalar(Scalar::Bytes(bytes)), out).map_err(|flaw| flaw.to_string())?
        }
        Change::Entry(key, value) => {
            let item = begin_map(schema, kind, out).ok_or("it is not a map")?;
            let mut count = 1;
            each_other_entry(plan, record.written[place], reader.clone(), key, |_| count += 1);
            begin_block(out, count);
            each_other_entry(plan, record.written[place], reader.clone(), key, |entry| out.extend_from_slice(entry));
            push_sized(out, key.as_bytes());
            write_plain(schema, item, Value::Scalar(Scalar::Text(value)), out).map_err(|flaw| flaw.to_string())?;
            out.push(0);
        }
    }
    plan.skip(record.written[place], &mut reader);
    out.extend_from_slice(reader.rest());
    Ok(())
}

/// Chooses the map, if the type is a union. Returns the type of its values.
fn begin_map(schema: &Schema, id: TypeId, out: &mut Vec<u8>) -> Option<TypeId> {
    match &schema.types[id] {
        Type::Map(item) => Some(*item),
        Type::Union(branches) => {
            let index = branches.iter().position(|branch| matches!(schema.types[*branch], Type::Map(_)))?;
            push_zigzag(out, index as i64);
            begin_map(schema, branches[index], out)
        }
        _ => None,
    }
}

/// Shows the bytes of each entry but `key`'s. Another branch of a union has none.
fn each_other_entry(plan: &Plan, mut id: StepId, mut reader: Reader<'_>, key: &str, mut visit: impl FnMut(&[u8])) {
    if let Step::Union(branches) = &plan.steps[id] {
        id = branches[reader.varlong().unwrap_or(0) as usize];
    }
    let Step::Map(item) = plan.steps[id] else { return };
    let _ = each_item(&mut reader, |reader| {
        let start = reader.rest();
        let is_other = reader.sized()? != key.as_bytes();
        plan.skip(item, reader);
        if is_other {
            visit(&start[..start.len() - reader.rest().len()]);
        }
        Ok::<_, Malformed>(())
    });
}
