//! JSON documents, read in place.

mod edit;
mod scan;

use std::ops::Range;

use super::value::{Container, Encoded, Scalar, Shape, Value};
pub(super) use edit::edit;
pub(crate) use scan::NotJson;
use scan::{number_end, scan, skip_space, string_end};

/// An object with more members than this is scanned again for each field that is read.
const INDEXED_MAX: usize = 256;

pub(crate) type Json<'a> = Value<'a, Brackets<'a>>;

/// An object or an array.
#[derive(Clone, Copy)]
pub(crate) struct Brackets<'a> {
    /// From the opening bracket to the end of the document.
    text: &'a str,
    /// All its children, if they were noted when it was checked.
    children: Option<&'a [Child]>,
}

#[derive(Clone)]
struct Child {
    name: Range<usize>,
    value_at: usize,
}

/// Where the outermost children of a document are, in memory that is reused.
#[derive(Default)]
pub(crate) struct Index(Vec<Child>);

impl Index {
    /// Like [`check`], and makes reading a field cheap.
    pub fn check<'a>(&'a mut self, bytes: &'a [u8]) -> Result<Json<'a>, NotJson> {
        self.0.clear();
        let text = check_noting(bytes, |name, value_at| {
            if self.0.len() <= INDEXED_MAX {
                self.0.push(Child { name, value_at });
            }
        })?;
        Ok(match value(text) {
            Value::Container(_) if self.0.len() <= INDEXED_MAX => {
                Value::Container(Brackets { text, children: Some(&self.0) })
            }
            other => other,
        })
    }
}

/// Checks that `bytes` are one document.
pub(crate) fn check(bytes: &[u8]) -> Result<Json<'_>, NotJson> {
    check_noting(bytes, |_, _| {}).map(value)
}

/// Returns the text from where the value begins. What `note` gets counts from there.
#[inline(always)]
fn check_noting(bytes: &[u8], note: impl FnMut(Range<usize>, usize)) -> Result<&str, NotJson> {
    let start = skip_space(bytes, 0);
    let text = str::from_utf8(bytes).map_err(|flaw| NotJson { what: "it is not UTF-8", at: flaw.valid_up_to() })?;
    let len = scan(&bytes[start..], note).map_err(|flaw| NotJson { at: start + flaw.at, ..flaw })?;
    match skip_space(bytes, start + len) {
        at if at < bytes.len() => Err(NotJson { what: "text follows the document", at }),
        _ => Ok(&text[start..]),
    }
}

/// Appends a document that has been checked, without the white space between its parts.
pub(super) fn compact(document: &[u8], out: &mut Vec<u8>) {
    let mut at = skip_space(document, 0);
    while let Some(byte) = document.get(at) {
        let last = if *byte == b'"' { string_end(document, at + 1).unwrap_or(at) } else { at };
        out.extend_from_slice(&document[at..=last]);
        at = skip_space(document, last + 1);
    }
}

/// The value that `text`, which has been checked, begins with.
#[inline]
fn value(text: &str) -> Json<'_> {
    let bytes = text.as_bytes();
    Value::Scalar(match bytes[0] {
        b'{' | b'[' => return Value::Container(Brackets { text, children: None }),
        b'"' => string(&text[1..string_end(bytes, 1).unwrap_or(1)]),
        b't' => Scalar::Bool(true),
        b'f' => Scalar::Bool(false),
        b'n' => Scalar::Null,
        _ => {
            let number = &text[..number_end(bytes, 0).unwrap_or(0)];
            match number.parse() {
                // No integer has that sign.
                Ok(0) if bytes[0] == b'-' => Scalar::Number(number),
                parsed => parsed.map_or(Scalar::Number(number), Scalar::Integer),
            }
        }
    })
}

#[inline]
fn string(text: &str) -> Scalar<'_> {
    if text.contains('\\') { Scalar::Encoded(Encoded::Escaped(text)) } else { Scalar::Text(text) }
}

impl Brackets<'_> {
    #[inline]
    fn each_child(self, mut note: impl FnMut(Range<usize>, usize)) {
        match self.children {
            Some(children) => children.iter().for_each(|child| note(child.name.clone(), child.value_at)),
            None => _ = scan(self.text.as_bytes(), note),
        }
    }
}

impl<'a> Container<'a> for Brackets<'a> {
    fn shape(self) -> Shape {
        if self.text.starts_with('{') { Shape::Map } else { Shape::List }
    }

    fn child(self, wanted: &str) -> Option<Json<'a>> {
        let mut found = None;
        if self.shape() == Shape::Map {
            let first = wanted.as_bytes().first();
            self.each_child(|name, value_at| {
                // Escapes only lengthen a name. These two tests rule most out.
                let spelled = &self.text.as_bytes()[name.clone()];
                if spelled.len() >= wanted.len()
                    && (spelled.first() == first || spelled.first() == Some(&b'\\'))
                    && string(&self.text[name]).is_called(wanted)
                {
                    found = Some(value_at);
                }
            });
        } else {
            let wanted: usize = wanted.parse().ok()?;
            let mut count = 0;
            self.each_child(|_, value_at| {
                if count == wanted {
                    found = Some(value_at);
                }
                count += 1;
            });
        }
        found.map(|at| value(&self.text[at..]))
    }

    fn each(self, visit: &mut dyn FnMut(Scalar<'a>, Json<'a>)) {
        let is_map = self.shape() == Shape::Map;
        // A child is noted before it is scanned, which is safe only since the whole has been checked.
        self.each_child(|name, value_at| {
            visit(if is_map { string(&self.text[name]) } else { Scalar::Null }, value(&self.text[value_at..]));
        });
    }
}
