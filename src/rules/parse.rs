//! Reads rules. Whatever can be known to be wrong before the first message is refused, with its column.
//!
//! ```text
//! rule        = ("default" | tests ("or" tests)*) ":" destination
//! tests       = test ("and" test)*
//! test        = ["not"] subject [operator value]
//! destination = "drop" | topic, in which "{" subject "}" stands for a part of the message
//! ```

use std::cmp::Ordering;

use super::rule::{Check, Destination, Literal, Part, Rule, Subject, Test};
use super::set::Rules;
use crate::client::metadata::check_topic_name;
use crate::error::{Error, Result};
use crate::format::{Format, PartFormat, RecordFormat};

const SUBJECTS: &str = "Use priority, type, version, key, key.PATH, header.NAME, metadata.KEY or body.PATH";
const OPERATOR_SIGNS: &str = "=!<>^~";

/// What rules are checked against.
pub(crate) struct Scope<'a> {
    pub input: &'a str,
    pub format: &'a RecordFormat,
}

/// What is wrong, at the start of the text that was still to be read.
struct Flaw<'a> {
    at: &'a str,
    cause: String,
    remedy: String,
}

type Parsed<'a, T> = Result<T, Flaw<'a>>;

fn flaw<'a, T>(at: &'a str, cause: impl Into<String>, remedy: impl Into<String>) -> Parsed<'a, T> {
    Err(Flaw { at, cause: cause.into(), remedy: remedy.into() })
}

impl Rules {
    /// Adds the rule on each line of `text` that is neither blank nor a comment. `origin` is for errors.
    pub fn add(&mut self, origin: &str, text: &str, scope: &Scope<'_>) -> Result<()> {
        let text = text.replace("\r\n", "\n");
        for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
            let line = line.trim_start_matches('\u{feff}');
            let mut parser = Parser { rest: line.trim_start(), scope };
            if parser.is_at_end() {
                continue;
            }
            let rule = if self.rules.last().is_some_and(Rule::is_default) {
                flaw(parser.rest, "this rule comes after the default, and would never apply", "Put the default last")
            } else {
                parser.rule()
            };
            self.push(rule.map_err(|Flaw { at, cause, remedy }| {
                let column = line[..line.len() - at.len()].chars().count() + 1;
                let spot = if at.is_empty() { "the end".into() } else { format!("`{:.200}`", at.trim_end()) };
                let place = format!("{origin}, line {number}, column {column}");
                Error::config(format_args!("{place}: {cause:.300}, at {spot}"), remedy)
            })?);
        }
        Ok(())
    }
}

struct Parser<'a> {
    /// Always the end of the line, so that its length gives a column.
    rest: &'a str,
    scope: &'a Scope<'a>,
}

impl<'a> Parser<'a> {
    fn skip_spaces(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        self.rest
    }

    fn is_at_end(&mut self) -> bool {
        self.skip_spaces().is_empty() || self.rest.starts_with('#')
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn sign(&mut self, sign: &str) -> bool {
        self.skip_spaces().strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        self.skip_spaces();
        self.take_while(|c| !c.is_whitespace() && !OPERATOR_SIGNS.contains(c) && !":{}()\"'&|".contains(c))
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let before = self.rest;
        let is_found = self.word().eq_ignore_ascii_case(keyword);
        if !is_found {
            self.rest = before;
        }
        is_found
    }

    fn rule(&mut self) -> Parsed<'a, Rule> {
        let start = self.rest;
        let mut alternatives = Vec::new();
        let mut tests = Vec::new();
        let mut has_more = !self.keyword("default");
        while has_more {
            tests.push(self.test()?);
            if self.keyword("or") || self.sign("||") {
                alternatives.push(std::mem::take(&mut tests));
            } else {
                has_more = self.keyword("and") || self.sign("&&");
            }
        }
        alternatives.push(tests);
        if !self.sign(":") {
            let remedy = "Write CONDITION:TOPIC, such as priority>=8:orders.high, and quote a value that has spaces";
            return flaw(self.rest, "expected 'and', 'or', or ':' and a topic", remedy);
        }
        let destination = self.destination()?;
        let text = start[..start.len() - self.rest.len()].to_owned();
        if !self.is_at_end() {
            return flaw(
                self.rest,
                "text follows the topic",
                "Write one rule a line, and quote a value that has a ':'",
            );
        }
        Ok(Rule { text, alternatives, destination })
    }

    fn test(&mut self) -> Parsed<'a, Test> {
        let is_negated = self.keyword("not");
        let subject = self.subject()?;
        let at = self.skip_spaces();
        let operator = self.take_while(|c| OPERATOR_SIGNS.contains(c));
        let accepts = match operator {
            "" => return Ok(Test { subject, check: Check::Exists, is_negated }),
            "=" | "==" | "!=" | "^=" => Ordering::is_eq,
            "<" => Ordering::is_lt,
            "<=" => Ordering::is_le,
            ">" => Ordering::is_gt,
            ">=" => Ordering::is_ge,
            _ => return flaw(at, format!("'{operator}' is not an operator"), "Use ==, !=, <, <=, >, >= or ^="),
        };
        let at = self.skip_spaces();
        let (text, is_quoted) = self.value()?;
        let check = match (Literal::parse(text).filter(|_| !is_quoted && operator != "^="), &subject.part) {
            (Some(Literal::Whole(number @ 0..=11)), Part::Priority) => Check::Number(accepts, Literal::Whole(number)),
            (_, Part::Priority) => return flaw(at, "this is not a priority", "Compare it with a number from 1 to 10"),
            (Some(number), _) => Check::Number(accepts, number),
            (None, Part::Type | Part::Version) => return flaw(at, "expected a number", "Write one from 0 to 255"),
            _ if operator == "^=" => Check::StartsWith(text.to_owned()),
            _ if is_quoted || !operator.starts_with(['<', '>']) => Check::Text(accepts, text.to_owned()),
            _ => return flaw(at, "expected a number", "Write one, or quote the value to compare it as text"),
        };
        Ok(Test { subject, check, is_negated: is_negated != (operator == "!=") })
    }

    /// The text, and whether it was in quotes.
    fn value(&mut self) -> Parsed<'a, (&'a str, bool)> {
        let at = self.rest;
        if let Some(quote) = at.chars().next().filter(|c| matches!(c, '"' | '\'')) {
            let Some((text, rest)) = at[1..].split_once(quote) else {
                return flaw(at, "this quote is never closed", "Close it");
            };
            self.rest = rest;
            return Ok((text, true));
        }
        match self.take_while(|c| !c.is_whitespace() && !":&|".contains(c)) {
            "" => flaw(at, "expected a value", "Write one; \"\" is the empty text"),
            text if text.contains([',', '*', '“', '”', '‘', '’', '„']) => {
                let remedy = "Join alternatives by 'or', test a prefix by ^=, or put the value in plain quotes";
                flaw(at, "a value is one number or text, not a list or a pattern", remedy)
            }
            text => Ok((text, false)),
        }
    }

    fn subject(&mut self) -> Parsed<'a, Subject> {
        let at = self.skip_spaces();
        let name = self.word();
        let part = match name.split_once('.').map_or((name, None), |(first, rest)| (first, Some(rest))) {
            ("priority", None) => Part::Priority,
            ("type", None) => Part::Type,
            ("version", None) => Part::Version,
            ("key", None) if self.scope.format.key.format == Format::Raw => Part::Key,
            ("key", None) => Part::KeyField(String::new()),
            ("body", None) if self.scope.format.value.format != Format::Oms => Part::WholeBody,
            ("key" | "header" | "metadata" | "body", None | Some("")) => {
                return flaw(at, "a name is missing", SUBJECTS);
            }
            ("key", Some(path)) => Part::KeyField(path.to_owned()),
            ("header", Some(name)) => Part::Header(name.to_owned()),
            ("metadata", Some(key)) => Part::Metadata(key.to_owned()),
            ("body", Some(path)) => Part::Body(path.to_owned()),
            ("", None) => return flaw(at, "expected a part of the message", SUBJECTS),
            _ => return flaw(at, format!("'{name}' is not a part of a message"), SUBJECTS),
        };
        let RecordFormat { key, value } = self.scope.format;
        match (&part, value.format) {
            (Part::KeyField(_), _) if key.format == Format::Raw => {
                return flaw(at, "raw keys have no fields", "Say what they are by --key-format");
            }
            (Part::KeyField(path), _) if !path.is_empty() => check_field(at, path, key)?,
            (Part::Key | Part::KeyField(_) | Part::Header(_), _) => {}
            (_, Format::Raw) => return flaw(at, format!("raw values have no {name}"), "Use key or header.NAME"),
            (Part::Body(path), _) => check_field(at, path, value)?,
            (Part::WholeBody, _) | (_, Format::Oms) => {}
            (_, Format::Json) => return flaw(at, format!("JSON values have no {name}"), format!("Write body.{name}")),
            _ => return flaw(at, format!("values in this format have no {name}"), format!("Write body.{name}")),
        }
        Ok(Subject { part, name: name.to_owned() })
    }

    fn destination(&mut self) -> Parsed<'a, Destination> {
        let at = self.skip_spaces();
        // Quotes tell a topic called "drop" from the word.
        let is_quoted = self.sign("\"");
        let mut pieces = Vec::new();
        let tail = loop {
            let text = self.take_while(|c| !c.is_whitespace() && !"{:\"#".contains(c)).to_owned();
            if !self.rest.starts_with('{') {
                break text;
            }
            self.sign("{");
            pieces.push((text, self.subject()?));
            if !self.sign("}") {
                return flaw(self.rest, "expected '}'", "Write a topic such as orders.{metadata.region}");
            }
        };
        if is_quoted && !self.sign("\"") {
            return flaw(at, "this quote is never closed", "Close it");
        }
        let specimen: String = pieces.iter().flat_map(|(text, _)| [text, "x"]).chain([&*tail]).collect();
        match check_topic_name(&specimen) {
            Err(error) => flaw(at, "this is not a topic's name", error.remedy()),
            Ok(()) if !pieces.is_empty() => Ok(Destination::Computed(pieces, tail)),
            Ok(()) if tail.eq_ignore_ascii_case("drop") && !is_quoted => Ok(Destination::Drop),
            Ok(()) if tail == self.scope.input => flaw(at, "this is the input topic", "Send messages to another"),
            Ok(()) => Ok(Destination::Topic(tail)),
        }
    }
}

/// Only schemas that the user has given are known before the first record.
fn check_field<'a>(at: &'a str, path: &str, part: &PartFormat) -> Parsed<'a, ()> {
    let (known, advice) = match part.format {
        Format::Oms => {
            (part.schemas.field_names_of_versions(), "; --schema adds a schema, and --format json reads JSON")
        }
        Format::Avro | Format::Protobuf => (part.schemas.field_names_of_only(), ""),
        _ => return Ok(()),
    };
    let name = path.split('.').next().unwrap_or(path);
    match known.into_iter().min_by_key(|known| strsim::damerau_levenshtein(name, known)) {
        Some(nearest) if nearest != name => {
            flaw(at, format!("no schema has a field '{name}'"), format!("The nearest is '{nearest}'{advice}"))
        }
        _ => Ok(()),
    }
}
