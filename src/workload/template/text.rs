//! Compiles nodes to JSON, and to plain text.

use super::draw::{Law, Number, TimeUnit};
use super::mistake::{Checked, Mistake};
use super::node::{Kind, Node};
use super::program::{Form, Listing, Op, Program};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Escapes {
    None,
    Json,
}

/// Without white space.
pub(super) fn json(node: &Node) -> Checked<Program> {
    Ok(match &node.kind {
        Kind::Literal(text) => Program::constant(text),
        Kind::Number(number) if !number.is_text => spelled(*number),
        Kind::Choice(choice) => Op::Choice(choice.try_map(json)?).into(),
        Kind::Object(members) => {
            let mut program = Program::constant("{");
            for (index, (name, member)) in members.iter().enumerate() {
                let member = json(member).map_err(|mistake| mistake.within(name))?;
                program = program.then_bytes(comma(index)).then_bytes(quoted(name)).then_bytes(":").then(member);
            }
            program.then_bytes("}")
        }
        Kind::List(items) => {
            let mut program = Program::constant("[");
            for (index, item) in items.iter().enumerate() {
                program = program.then_bytes(comma(index)).then(json(item)?);
            }
            program.then_bytes("]")
        }
        Kind::Repeat { counts, stream, item } => {
            let item = Box::new(json(item)?);
            let items = Op::Repeat { counts: counts.clone(), stream: *stream, item, listing: Listing::Commas };
            Program::constant("[").then(items.into()).then_bytes("]")
        }
        _ => Program::constant("\"").then(characters(node, Escapes::Json)?).then_bytes("\""),
    })
}

/// Strings have no quotes. An object or an array is JSON.
pub(super) fn plain(node: &Node) -> Checked<Program> {
    if node.is_container() { json(node) } else { characters(node, Escapes::None) }
}

/// The JSON of a node in which nothing is generated.
pub(super) fn constant_json(node: &Node) -> Option<Vec<u8>> {
    json(node).ok()?.as_constant()
}

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn comma(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}

fn characters(node: &Node, escapes: Escapes) -> Checked<Program> {
    Ok(match &node.kind {
        Kind::String(text) if escapes == Escapes::Json => {
            let quoted = quoted(text);
            Program::constant(&quoted[1..quoted.len() - 1])
        }
        Kind::String(text) | Kind::Literal(text) => Program::constant(text),
        Kind::Number(number) => spelled(*number),
        Kind::Letters(letters) => Op::Letters(letters.clone()).into(),
        Kind::Uuid(stream) => Op::UuidText(*stream).into(),
        Kind::Choice(choice) => Op::Choice(choice.try_map(|option| characters(option, escapes))?).into(),
        Kind::Joined(parts) => {
            let mut program = Program::default();
            for part in parts {
                program = program.then(characters(part, escapes)?);
            }
            program
        }
        Kind::Object(_) | Kind::List(_) | Kind::Repeat { .. } => {
            let mistake = Mistake::new("an object or an array cannot be part of a text", "Name one of its fields");
            return Err(mistake.at(node.line));
        }
    })
}

fn spelled(number: Number) -> Program {
    let form = match number.law {
        Law::Time { unit: TimeUnit::Days, .. } if number.is_text => Form::Date,
        Law::Time { unit: TimeUnit::Millis, .. } if number.is_text => Form::DateAndTime,
        _ => Form::Digits,
    };
    Op::Number(number, form).into()
}
