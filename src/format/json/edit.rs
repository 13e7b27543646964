//! Copies a document with one field changed. All else keeps its bytes.

use super::scan::{scan, skip_space};
use super::string;
use crate::format::action::{Action, Reach, reach};
use crate::format::value::Scalar;

/// `document` has been checked.
pub(in crate::format) fn edit(document: &[u8], path: &str, action: &Action, out: &mut Vec<u8>) -> Result<(), String> {
    let text = str::from_utf8(document).map_err(|flaw| flaw.to_string())?;
    edit_value(first_value(&text[skip_space(document, 0)..]), path, action, out)
}

fn first_value(text: &str) -> &str {
    &text[..scan(text.as_bytes(), |_, _| {}).unwrap_or(0)]
}

/// A name that is given twice is changed both times.
fn edit_value(text: &str, path: &str, action: &Action, out: &mut Vec<u8>) -> Result<(), String> {
    let is_object = text.starts_with('{');
    let mut copied = 0;
    let mut count = 0;
    let mut result = Ok(());
    let _ = scan(text.as_bytes(), |name, value_at| {
        let name = if is_object { string(&text[name]) } else { Scalar::Integer(count) };
        count += 1;
        let Some(reach) = reach(path, name).filter(|_| result.is_ok()) else { return };
        let value = first_value(&text[value_at..]);
        out.extend_from_slice(&text.as_bytes()[copied..value_at]);
        copied = value_at + value.len();
        match (reach, action) {
            (Reach::Within(rest), _) => result = edit_value(value, rest, action, out),
            (Reach::Here, Action::Set(constant)) => out.extend_from_slice(constant.json.as_bytes()),
            (Reach::Here, Action::Redact) => out.extend_from_slice(b"null"),
        }
    });
    match action {
        Action::Set(constant) if copied == 0 && action.needs(path) => {
            if is_object && count > 0 {
                out.extend_from_slice(&text.as_bytes()[..text.len() - 1]);
                out.push(b',');
            } else if is_object || text == "null" {
                out.push(b'{');
            } else {
                return Err("what should hold it is no object".into());
            }
            for (depth, name) in path.split('.').enumerate() {
                out.extend((depth > 0).then_some(b'{'));
                serde_json::to_writer(&mut *out, name).expect("a vector takes any text");
                out.push(b':');
            }
            out.extend_from_slice(constant.json.as_bytes());
            out.extend(path.split('.').map(|_| b'}'));
        }
        _ => out.extend_from_slice(&text.as_bytes()[copied..]),
    }
    result
}
