//! Copies a datum with the field at a path changed. All else keeps its bytes, but for the blocks of arrays and maps.

use oms_protocol::wire::{Malformed, Reader};

use super::plan::{Plan, Source, Step, StepId};
use super::read::each_item;
use super::types::{DEPTH_MAX, Logical, Schema, Type, TypeId};
use super::write::{push_sized, write_plain};
use crate::format::action::{Action, Reach, reach};
use crate::format::given::push_zigzag;
use crate::format::value::Scalar;

pub(super) struct Editor<'a> {
    pub writer: &'a Schema,
    /// It has checked the datum, and knows the reader's names for the writer's fields.
    pub plan: &'a Plan,
    pub action: &'a Action,
}

/// One of the writer's types, and how it is read.
type Place = (TypeId, StepId);

pub(super) struct Refusal(pub String);

impl From<Malformed> for Refusal {
    fn from(flaw: Malformed) -> Self {
        Self(flaw.to_string())
    }
}

type Edited = Result<(), Refusal>;

impl Editor<'_> {
    pub fn edit(&self, datum: &[u8], path: &str, out: &mut Vec<u8>) -> Edited {
        self.within((self.writer.root, self.plan.root), path, &mut Reader::new(datum), out)
    }

    /// Takes one value from `reader` to `out`.
    fn child(&self, place: Place, reach: Option<Reach<'_>>, reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Edited {
        if let Some(Reach::Within(path)) = reach {
            return self.within(place, path, reader, out);
        }
        let start = reader.rest();
        self.plan.skip(place.1, reader);
        match (reach, self.action) {
            (None, _) => {
                out.extend_from_slice(&start[..start.len() - reader.rest().len()]);
                Ok(())
            }
            (_, Action::Set(constant)) => constant
                .write(|value| write_plain(self.writer, place.0, value, out))
                .map_err(|misfit| Refusal(misfit.to_string())),
            (_, Action::Redact) => self.write_empty(place.0, 0, out),
        }
    }

    fn within(&self, place: Place, path: &str, reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Edited {
        let mut is_found = false;
        match (&self.writer.types[place.0], &self.plan.steps[place.1]) {
            (Type::Union(kinds), Step::Union(steps)) => {
                let branch = reader.varlong()?;
                push_zigzag(out, branch);
                return self.within((kinds[branch as usize], steps[branch as usize]), path, reader, out);
            }
            (Type::Record(_, fields), Step::Record(record)) => {
                for (index, (field, step)) in fields.iter().zip(&record.written).enumerate() {
                    let is_read_from = |source: &Source| matches!(source, Source::Written(from) if *from == index);
                    let read_as = record.fields.iter().filter(|(_, source)| is_read_from(source)).map(|(name, _)| name);
                    let reach = read_as.chain([&field.name]).find_map(|name| reach(path, Scalar::Text(name)));
                    is_found |= reach.is_some();
                    self.child((field.kind, *step), reach, reader, out)?;
                }
            }
            (Type::Array(kind), Step::Array(step)) | (Type::Map(kind), Step::Map(step)) => {
                let is_map = matches!(self.plan.steps[place.1], Step::Map(_));
                let start = out.len();
                let mut count = 0;
                each_item(reader, |reader| {
                    let mut name = Scalar::Integer(count);
                    if is_map {
                        let key = reader.sized_str()?;
                        push_sized(out, key.as_bytes());
                        name = Scalar::Text(key);
                    }
                    count += 1;
                    is_found |= reach(path, name).is_some();
                    self.child((*kind, *step), reach(path, name), reader, out)
                })?;
                if let Action::Set(constant) = self.action
                    && is_map
                    && !is_found
                    && self.action.needs(path)
                {
                    push_sized(out, path.as_bytes());
                    let written = constant.write(|value| write_plain(self.writer, *kind, value, out));
                    written.map_err(|misfit| Refusal(misfit.to_string()))?;
                    is_found = true;
                    count += 1;
                }
                // The count is known only now, and belongs before the items.
                let items_len = out.len() - start;
                push_zigzag(out, count);
                out[start..].rotate_left(items_len);
                out.extend((count > 0).then_some(0));
            }
            _ => self.child(place, None, reader, out)?,
        }
        if !is_found && self.action.needs(path) {
            return Err(Refusal("its schema has no such field, or what should hold it is null".into()));
        }
        Ok(())
    }

    fn write_empty(&self, id: TypeId, depth: usize, out: &mut Vec<u8>) -> Edited {
        let zeroes = match &self.writer.types[id] {
            _ if depth > DEPTH_MAX => return Err(Refusal("its type has no empty value".into())),
            Type::Null => 0,
            Type::Float => 4,
            Type::Double => 8,
            Type::Fixed(_, size, _) => *size,
            // Java reads no decimal from no bytes.
            Type::Bytes(Logical::Decimal { .. }) => {
                push_sized(out, &[0]);
                0
            }
            Type::Bytes(Logical::BigDecimal) => {
                push_sized(out, &[2, 0, 0]);
                0
            }
            Type::Union(branches) => {
                let null = branches.iter().position(|branch| matches!(self.writer.types[*branch], Type::Null));
                push_zigzag(out, null.unwrap_or(0) as i64);
                return self.write_empty(branches[null.unwrap_or(0)], depth + 1, out);
            }
            Type::Record(_, fields) => {
                return fields.iter().try_for_each(|field| self.write_empty(field.kind, depth + 1, out));
            }
            Type::Boolean | Type::Int | Type::Long | Type::String | Type::Bytes(_) | Type::Enum { .. } => 1,
            Type::Array(_) | Type::Map(_) => 1,
        };
        out.resize(out.len() + zeroes, 0);
        Ok(())
    }
}
