//! YAML as a small tree that keeps lines. Its size is bounded, aliases included.
//!
//! Scalars stay text, since the field that reads one knows its type.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::path::Path;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, Span, StrInput};

use crate::config;
use crate::error::{Error, Printable, Result};

const FILE_BYTES_MAX: usize = 1 << 20;
const DEPTH_MAX: usize = 16;
/// These two count what an alias stands for each time that it is used.
const NODES_MAX: usize = 100_000;
const TEXT_BYTES_MAX: usize = 4 * FILE_BYTES_MAX;
const MERGE_KEY: &str = "<<";
/// Text from a web page has these. They look like spaces, and to YAML they are letters.
const NO_BREAK_SPACE: char = '\u{a0}';

/// Where something was written: a file or an option, and perhaps a line of it.
#[derive(Clone)]
pub(super) struct Place {
    source: Rc<str>,
    line: Option<usize>,
}

impl Place {
    pub fn new(source: impl Display) -> Self {
        Self { source: source.to_string().into(), line: None }
    }

    fn at(&self, line: usize) -> Self {
        Self { source: self.source.clone(), line: Some(line) }
    }

    pub fn below(&self, lines: usize) -> Self {
        Self { source: self.source.clone(), line: self.line.map(|line| line + lines) }
    }

    pub fn error(&self, cause: impl Display, remedy: impl Display) -> Error {
        Error::config(format_args!("{self}: {cause}"), remedy)
    }

    pub fn warn(&self, warning: impl Display) {
        tracing::warn!("{}", Printable(&format!("{self}: {warning}")));
    }
}

impl Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "{} line {line}", self.source),
            None => out.write_str(&self.source),
        }
    }
}

/// It has no `Debug`, since it may hold a secret.
#[derive(Clone)]
pub(super) struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone)]
pub(super) enum Value {
    Null,
    Text(String, Layout),
    List(Vec<Node>),
    /// No two have the same key.
    Map(Vec<Entry>),
}

/// How the lines of a text relate to those of the file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Inline,
    /// After `|`: line for line, from the node's place on.
    Block,
    /// YAML may have joined several lines into one.
    Folded,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    /// Of the key.
    pub place: Place,
    pub node: Node,
}

/// A key as a message may show it. A line of settings that is indented wrongly reads as a key, secret and all.
pub(super) fn shown_key(key: &str) -> &str {
    if key.len() <= 100 && config::has_key_characters(key) { key } else { "a name that is not shown" }
}

/// `purpose` is what the file is for, such as "the driver file".
pub(super) fn read(path: &Path, purpose: &str) -> Result<Node> {
    let file = Place::new(path.display());
    let bytes = config::read_file(path, purpose)?;
    if bytes.len() > FILE_BYTES_MAX {
        return Err(file.error("it is larger than 1 MiB", "Check the path"));
    }
    parse(&config::decode_text(&bytes), &file)
}

pub(super) fn parse(text: &str, source: &Place) -> Result<Node> {
    // The parser takes a zero byte for the end of the text.
    if let Some(index) = text.split('\n').position(|line| line.contains('\0')) {
        return Err(source.at(index + 1).error("it holds a zero byte", "Save it as text, in UTF-8"));
    }
    let mut reader =
        Reader { parser: Parser::new_from_str(text), text, source, anchors: BTreeMap::new(), used: Size::default() };
    let mut root = Node { place: source.clone(), value: Value::Null };
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, span) => {
                let node = reader.node(event, span, 0)?;
                match (&root.value, &node.value) {
                    (_, Value::Null) => {}
                    (Value::Null, _) => root = node,
                    _ => return Err(node.place.error("a second document begins", "Give it a file of its own")),
                }
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    text_bytes: usize,
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    source: &'a Place,
    anchors: BTreeMap<usize, (Node, Size)>,
    used: Size,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span)> {
        match self.parser.next_event() {
            Some(Ok(next)) => Ok(next),
            Some(Err(flaw)) => {
                let line = flaw.marker().line();
                let mut suspects = (1..=line).zip(self.text.lines()).skip(line.saturating_sub(2));
                if let Some((line, _)) = suspects.find(|(_, text)| text.contains(NO_BREAK_SPACE)) {
                    return Err(no_break_space(&self.source.at(line)));
                }
                let remedy = "Check this line and the one before. Indent with spaces, and write NAME: VALUE";
                Err(self.source.at(line).error(format_args!("it is not YAML: {}", flaw.info()), remedy))
            }
            None => Err(self.source.error("it ends too early", "Check that it is whole")),
        }
    }

    fn count(&mut self, size: Size, depth: usize, place: &Place) -> Result<()> {
        self.used.nodes += size.nodes;
        self.used.text_bytes += size.text_bytes;
        if depth > DEPTH_MAX {
            return Err(place.error(format_args!("it is nested more than {DEPTH_MAX} deep"), "Check the brackets"));
        }
        if self.used.nodes > NODES_MAX || self.used.text_bytes > TEXT_BYTES_MAX {
            let cause = format_args!("there are more than {NODES_MAX} values, or 4 MiB of text, up to here");
            return Err(place.error(cause, "Shorten the file, or use fewer aliases"));
        }
        Ok(())
    }

    /// The node that `event` begins.
    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node> {
        let mut place = self.source.at(span.start.line());
        let before = self.used;
        let text_bytes = if let Event::Scalar(text, ..) = &event { text.len() } else { 0 };
        self.count(Size { nodes: 1, text_bytes }, depth, &place)?;
        let (value, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, depth, &place),
            Event::Scalar(text, style, anchor, _) => {
                if style == ScalarStyle::Literal {
                    place = place.below(1);
                }
                (scalar(text.into_owned(), style, span), anchor)
            }
            Event::SequenceStart(anchor, _) => (Value::List(self.items(depth + 1)?), anchor),
            Event::MappingStart(anchor, _) => (Value::Map(self.entries(depth + 1)?), anchor),
            _ => return Err(place.error("a value is missing", "Write NAME: VALUE")),
        };
        let node = Node { place, value };
        if anchor != 0 {
            let nodes = self.used.nodes - before.nodes;
            let text_bytes = self.used.text_bytes - before.text_bytes;
            self.anchors.insert(anchor, (node.clone(), Size { nodes, text_bytes }));
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, depth: usize, place: &Place) -> Result<Node> {
        let Some((node, size)) = self.anchors.get(&anchor).cloned() else {
            return Err(place.error("an alias is inside what it stands for", "Write the value out"));
        };
        self.count(size, depth + height(&node), place)?;
        Ok(node)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Node>> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items),
                (event, span) => items.push(self.node(event, span, depth)?),
            }
        }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut keys = BTreeSet::new();
        let mut merged = Vec::new();
        loop {
            let Node { place, value } = match self.next()? {
                (Event::MappingEnd, _) => break,
                (event, span) => self.node(event, span, depth)?,
            };
            let Value::Text(key, _) = value else {
                return Err(place.error("the name of a field is not text", "Write NAME: VALUE"));
            };
            if key.contains(NO_BREAK_SPACE) {
                return Err(no_break_space(&place));
            }
            if !keys.insert(key.clone()) {
                return Err(place.error(format_args!("{} is given twice", shown_key(&key)), "Remove one of the two"));
            }
            let (event, span) = self.next()?;
            let node = self.node(event, span, depth)?;
            if key == MERGE_KEY {
                merged = merged_entries(node)?;
            } else {
                entries.push(Entry { key, place, node });
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        Ok(entries)
    }
}

fn no_break_space(place: &Place) -> Error {
    place.error("it holds a no-break space (U+00A0)", "Replace it with an ordinary space")
}

fn scalar(text: String, style: ScalarStyle, span: Span) -> Value {
    let layout = match style {
        ScalarStyle::Plain if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") => return Value::Null,
        ScalarStyle::Plain if span.end.line() > span.start.line() => Layout::Folded,
        ScalarStyle::Folded if text.contains(' ') => Layout::Folded,
        ScalarStyle::Literal => Layout::Block,
        _ => Layout::Inline,
    };
    Value::Text(text, layout)
}

/// What `<<` brings in: a map, or a list of them.
fn merged_entries(node: Node) -> Result<Vec<Entry>> {
    match node.value {
        Value::Map(entries) => Ok(entries),
        Value::List(items) => Ok(items.into_iter().map(merged_entries).collect::<Result<Vec<_>>>()?.concat()),
        _ => Err(node.place.error("only fields can be merged", "Follow << with the alias of a map")),
    }
}

fn height(node: &Node) -> usize {
    match &node.value {
        Value::Null | Value::Text(..) => 0,
        Value::List(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Value::Map(entries) => 1 + entries.iter().map(|entry| height(&entry.node)).max().unwrap_or(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(text: &str) -> String {
        parse(text, &Place::new("f")).err().expect("it is refused").cause().to_owned()
    }

    #[test]
    fn a_mistake_is_shown_with_its_line() {
        assert_eq!(cause("a: 1\nb: 2\na: 3"), "f line 3: a is given twice");
        assert_eq!(cause("a: 1\n---\nb: 2"), "f line 3: a second document begins");
        assert_eq!(cause("a: 1\n\0b: 2"), "f line 2: it holds a zero byte");
        assert_eq!(cause("a: &a [1, *a]"), "f line 1: an alias is inside what it stands for");
        assert_eq!(cause("[a]: 1"), "f line 1: the name of a field is not text");
        assert_eq!(cause("a:\u{a0}1\nb: 2"), "f line 1: it holds a no-break space (U+00A0)");
        assert_eq!(cause("a:\n\u{a0}b: 2"), "f line 2: it holds a no-break space (U+00A0)");
        assert!(cause("a: 1\nb: c: d").starts_with("f line 2: it is not YAML"));
    }

    #[test]
    fn neither_nesting_nor_aliases_make_a_large_tree() {
        assert!(cause(&"- ".repeat(100)).contains("nested more than 16 deep"));
        let chain = |width: usize| {
            let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(width));
            format!("a0: &a0 x\n{}", String::from_iter((1..30).map(level)))
        };
        assert!(cause(&chain(1)).contains("nested more than 16 deep"));
        assert!(cause(&chain(10)).contains("more than 100000 values"));
        assert!(cause(&format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(50))).contains("4 MiB"));
    }
}
