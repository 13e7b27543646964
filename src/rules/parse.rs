//! Reads rules. Whatever can be known to be wrong before the first message is refused, with its column.
//!
//! ```text
//! rule        = ("default" | condition) ":" ("drop" | destination ("," destination)*)
//! condition   = factors ("or" factors)*
//! factors     = factor ("and" factor)*
//! factor      = ["not"] ("(" condition ")" | test)
//! test        = ["any"] subject [operator value | ["not"] "in" "(" value ("," value)* ")"]
//! destination = a topic, in which "{" subject "}" stands for a part of the message
//! ```

use std::cmp::Ordering;
use std::fmt::Display;

use super::changes::{Changes, Identity, Target};
use super::filter::Condition;
use super::rule::{Check, Destination, List, Literal, Part, Range, Rule, Subject, Test};
use super::set::Rules;
use crate::client::metadata::check_topic_name;
use crate::error::{Error, Printable, Result};
use crate::format::{Action, Constant, EVERY, Format, PartFormat, RecordFormat};

const SUBJECTS: &str = "Use priority, type, version, key, key.PATH, header.NAME, metadata.KEY or body.PATH";
const OPERATOR_SIGNS: &str = "=!<>^~";
const DEPTH_MAX: usize = 32;
/// Brackets are multiplied out, so that the index can file each alternative.
const MULTIPLIED_TESTS_MAX: usize = 10_000;
const DESTINATIONS_MAX: usize = 100;

/// It holds if all the tests of any one alternative do.
type Alternatives = Vec<Vec<Test>>;

/// What rules are checked against.
pub(crate) struct Scope<'a> {
    pub inputs: &'a [String],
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
            let mut parser = Parser::new(line, scope);
            if parser.is_at_end() {
                continue;
            }
            let rule = if self.rules.last().is_some_and(Rule::is_default) {
                flaw(parser.rest, "this rule comes after the default, and would never apply", "Put the default last")
            } else {
                parser.rule()
            };
            self.push(rule.map_err(|flaw| flaw.in_line(format_args!("{origin}, line {number}"), line))?);
        }
        Ok(())
    }
}

impl Changes {
    /// Takes `TARGET=VALUE`.
    pub fn add_setting(&mut self, origin: &str, text: &str, scope: &Scope<'_>) -> Result<()> {
        let mut parser = Parser::new(text, scope);
        let change = parser.target().and_then(|target| match parser.skip_spaces().strip_prefix('=') {
            Some(value) => Ok((target, Action::Set(Constant::new(value)))),
            None => flaw(parser.rest, "expected '='", "Write such as header.source=web or body.checked=true"),
        });
        self.0.push(change.map_err(|flaw| flaw.in_line(origin, text))?);
        Ok(())
    }

    /// Takes targets with commas between them.
    pub fn add_redactions(&mut self, origin: &str, text: &str, scope: &Scope<'_>) -> Result<()> {
        let targets = Parser::new(text, scope).whole_list(Parser::target).map_err(|flaw| flaw.in_line(origin, text))?;
        self.0.extend(targets.into_iter().map(|target| (target, Action::Redact)));
        Ok(())
    }
}

impl Identity {
    /// Takes subjects with commas between them.
    pub fn parse(origin: &str, text: &str, scope: &Scope<'_>) -> Result<Self> {
        let subjects =
            Parser::new(text, scope).whole_list(Parser::subject).map_err(|flaw| flaw.in_line(origin, text))?;
        subjects.iter().for_each(warn_of_star);
        Ok(Self(subjects))
    }
}

impl Condition {
    pub fn parse(origin: &str, text: &str, scope: &Scope<'_>) -> Result<Self> {
        let mut parser = Parser::new(text, scope);
        let condition = parser.condition(false).and_then(|alternatives| match parser.skip_spaces() {
            "" => Ok(Self(alternatives)),
            rest => flaw(rest, "expected 'and' or 'or'", "Quote a value that has a space or a ':'"),
        });
        condition.map_err(|flaw| flaw.in_line(origin, text))
    }
}

impl Flaw<'_> {
    fn in_line(self, origin: impl Display, line: &str) -> Error {
        let Self { at, cause, remedy } = self;
        let column = line[..line.len() - at.len()].chars().count() + 1;
        let spot = if at.is_empty() { "the end".into() } else { format!("`{:.200}`", at.trim_end()) };
        Error::config(format_args!("{origin}, column {column}: {cause:.300}, at {spot}"), remedy)
    }
}

struct Parser<'a> {
    /// Always the end of the line, so that its length gives a column.
    rest: &'a str,
    scope: &'a Scope<'a>,
    /// The brackets that are open. Outside of any, a value may have a ')'.
    depth: usize,
    /// Whether a comma ends a name or a value.
    is_in_list: bool,
}

impl<'a> Parser<'a> {
    fn new(line: &'a str, scope: &'a Scope<'a>) -> Self {
        Self { rest: line.trim_start(), scope, depth: 0, is_in_list: false }
    }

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
        let ends = if self.is_in_list { ":{}()\"'&|," } else { ":{}()\"'&|" };
        self.take_while(|c| !c.is_whitespace() && !OPERATOR_SIGNS.contains(c) && !ends.contains(c))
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
        let alternatives = if self.keyword("default") { vec![Vec::new()] } else { self.condition(false)? };
        if !self.sign(":") {
            let remedy = "Write CONDITION:TOPIC, such as priority>=8:orders.high, and quote a value that has spaces";
            return flaw(self.rest, "expected 'and', 'or', or ':' and a topic", remedy);
        }
        let destinations = self.destinations()?;
        let text = start[..start.len() - self.rest.len()].trim_end().to_owned();
        if !self.is_at_end() {
            return flaw(
                self.rest,
                "text follows the topic",
                "Write one rule a line, and quote a value that has a ':'",
            );
        }
        Ok(Rule { text, alternatives, destinations })
    }

    /// If it `is_negated`, each test is turned round, and "and" and "or" change places.
    fn condition(&mut self, is_negated: bool) -> Parsed<'a, Alternatives> {
        let start = self.rest;
        let mut whole = self.factors(is_negated)?;
        while self.keyword("or") || self.sign("||") {
            whole = join(start, whole, self.factors(is_negated)?, is_negated)?;
        }
        Ok(whole)
    }

    fn factors(&mut self, is_negated: bool) -> Parsed<'a, Alternatives> {
        let start = self.rest;
        let mut whole = self.factor(is_negated)?;
        while self.keyword("and") || self.sign("&&") {
            whole = join(start, whole, self.factor(is_negated)?, !is_negated)?;
        }
        Ok(whole)
    }

    fn factor(&mut self, is_negated: bool) -> Parsed<'a, Alternatives> {
        let is_negated = is_negated != self.keyword("not");
        let at = self.skip_spaces();
        if !self.sign("(") {
            return Ok(vec![vec![self.test(is_negated)?]]);
        }
        self.depth += 1;
        if self.depth > DEPTH_MAX {
            return flaw(at, format!("more than {DEPTH_MAX} brackets are open"), "Split the rule into several");
        }
        let inner = self.condition(is_negated)?;
        self.depth -= 1;
        if self.sign(")") { Ok(inner) } else { flaw(self.rest, "expected 'and', 'or' or ')'", "Close the bracket") }
    }

    fn test(&mut self, is_negated: bool) -> Parsed<'a, Test> {
        let is_any = self.keyword("any");
        let at = self.skip_spaces();
        let mut subject = self.subject()?;
        let (check, must_fail) = self.check(&subject.part)?;
        if !is_any {
            warn_of_star(&subject);
            return Ok(Test { subject, check, is_negated: is_negated != must_fail, range: Range::Only });
        }
        match &mut subject.part {
            Part::WholeBody => subject.part = Part::Body(EVERY.into()),
            Part::Body(path) | Part::KeyField(path) if path.split('.').any(|name| name == EVERY) => {}
            Part::Body(path) | Part::KeyField(path) => path.extend([if path.is_empty() { "" } else { "." }, EVERY]),
            _ => return flaw(at, "this has no items", "Write such as: any body.items.*.price > 100"),
        }
        Ok(Test { subject, check, is_negated, range: if must_fail { Range::AnyFailing } else { Range::AnyPassing } })
    }

    /// What follows a subject, and whether that is to fail.
    fn check(&mut self, part: &Part) -> Parsed<'a, (Check, bool)> {
        let must_fail = self.keyword("not");
        if self.keyword("in") {
            return Ok((Check::In(self.list(part)?), must_fail));
        }
        if must_fail {
            return flaw(self.rest, "expected 'in'", "Put 'not' before the subject");
        }
        let at = self.skip_spaces();
        let operator = self.take_while(|c| OPERATOR_SIGNS.contains(c));
        let accepts = match operator {
            "" => return Ok((Check::Exists, false)),
            "=" | "==" | "!=" | "^=" => Ordering::is_eq,
            "<" => Ordering::is_lt,
            "<=" => Ordering::is_le,
            ">" => Ordering::is_gt,
            ">=" => Ordering::is_ge,
            _ => return flaw(at, format!("'{operator}' is not an operator"), "Use ==, !=, <, <=, >, >= or ^="),
        };
        Ok((self.comparison(part, operator, accepts)?, operator == "!="))
    }

    fn comparison(&mut self, part: &Part, operator: &str, accepts: fn(Ordering) -> bool) -> Parsed<'a, Check> {
        let at = self.skip_spaces();
        let (text, is_quoted) = self.value()?;
        Ok(match (Literal::parse(text).filter(|_| !is_quoted && operator != "^="), part) {
            (Some(Literal::Whole(number @ 0..=11)), Part::Priority) => Check::Number(accepts, Literal::Whole(number)),
            (_, Part::Priority) => return flaw(at, "this is not a priority", "Compare it with a number from 1 to 10"),
            (Some(number), _) => Check::Number(accepts, number),
            (None, Part::Type | Part::Version) => return flaw(at, "expected a number", "Write one from 0 to 255"),
            _ if operator == "^=" => Check::StartsWith(text.to_owned()),
            _ if is_quoted || !operator.starts_with(['<', '>']) => Check::Text(accepts, text.to_owned()),
            _ => return flaw(at, "expected a number", "Write one, or quote the value to compare it as text"),
        })
    }

    fn list(&mut self, part: &Part) -> Parsed<'a, Box<List>> {
        const REMEDY: &str = "Write such as: body.country in (de, fr, \"new zealand\")";
        if !self.sign("(") {
            return flaw(self.rest, "expected '('", REMEDY);
        }
        let mut list = Box::<List>::default();
        for check in self.items(|parser| parser.comparison(part, "==", Ordering::is_eq))? {
            match check {
                Check::Number(_, literal) => {
                    list.numbers.entry(literal.number().fingerprint()).or_default().push(literal)
                }
                Check::Text(_, text) => _ = list.texts.insert(text.into_bytes()),
                _ => unreachable!("equality is of numbers or of text"),
            }
        }
        if self.sign(")") { Ok(list) } else { flaw(self.rest, "expected ',' or ')'", REMEDY) }
    }

    /// One or more, with commas between them.
    fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<'a, T>) -> Parsed<'a, Vec<T>> {
        self.is_in_list = true;
        let mut items = vec![item(self)?];
        while self.sign(",") {
            items.push(item(self)?);
        }
        self.is_in_list = false;
        Ok(items)
    }

    fn whole_list<T>(mut self, item: impl FnMut(&mut Self) -> Parsed<'a, T>) -> Parsed<'a, Vec<T>> {
        let items = self.items(item)?;
        if self.skip_spaces().is_empty() {
            Ok(items)
        } else {
            flaw(self.rest, "expected ','", "Write one part, or several with commas")
        }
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
        let ends = match (self.is_in_list, self.depth) {
            (true, _) => ":&|),",
            (false, 1..) => ":&|)",
            (false, 0) => ":&|",
        };
        match self.take_while(|c| !c.is_whitespace() && !ends.contains(c)) {
            "" => flaw(at, "expected a value", "Write one; \"\" is the empty text"),
            text if text.contains([',', '*', '“', '”', '‘', '’', '„']) => {
                let remedy = "List alternatives as in (a, b), test a prefix by ^=, or put the value in plain quotes";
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

    fn target(&mut self) -> Parsed<'a, Target> {
        let at = self.skip_spaces();
        let is_oms = self.scope.format.value.format == Format::Oms;
        match self.subject()?.part {
            Part::Header(name) if name.starts_with("oms.") => flaw(at, "routers keep these headers", "Name another"),
            Part::Header(name) => Ok(Target::Header(name)),
            Part::Metadata(key) => Ok(Target::Body(format!("metadata.{key}"))),
            Part::Body(path) if !is_oms || !["id", "timestamp", "priority"].contains(&&*path) => Ok(Target::Body(path)),
            _ => flaw(at, "this part cannot be changed", "Name header.NAME, metadata.KEY or another body.PATH"),
        }
    }

    fn destinations(&mut self) -> Parsed<'a, Vec<Destination>> {
        let at = self.skip_spaces();
        let mut all = vec![self.destination()?];
        while self.sign(",") {
            all.push(self.destination()?);
        }
        match all.len() {
            1 => Ok(all.into_iter().flatten().collect()),
            ..=DESTINATIONS_MAX => match all.into_iter().collect() {
                Some(topics) => Ok(topics),
                None => flaw(at, "a message cannot be both dropped and sent", "Quote a topic that is called \"drop\""),
            },
            _ => flaw(at, format!("a rule has at most {DESTINATIONS_MAX} topics"), "Name fewer"),
        }
    }

    /// `None` for "drop".
    fn destination(&mut self) -> Parsed<'a, Option<Destination>> {
        let at = self.skip_spaces();
        // Quotes tell a topic called "drop" from the word.
        let is_quoted = self.sign("\"");
        let mut pieces = Vec::new();
        let tail = loop {
            let text = self.take_while(|c| !c.is_whitespace() && !"{:\"#,".contains(c)).to_owned();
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
            Ok(()) if !pieces.is_empty() => Ok(Some(Destination::Computed(pieces, tail))),
            Ok(()) if tail.eq_ignore_ascii_case("drop") && !is_quoted => Ok(None),
            Ok(()) if self.scope.inputs.contains(&tail) => {
                flaw(at, "this is the input topic", "Send messages to another")
            }
            Ok(()) => Ok(Some(Destination::Topic(tail))),
        }
    }
}

/// It is no error, since a field can have that name.
fn warn_of_star(subject: &Subject) {
    if subject.name.split('.').any(|name| name == EVERY) {
        tracing::warn!(
            "'{}' names a field called '*'. Only a test that begins with 'any' reads every item",
            Printable(&subject.name)
        );
    }
}

/// The condition that holds if either does, or if it `needs_both`, if both do.
fn join(at: &str, mut left: Alternatives, right: Alternatives, needs_both: bool) -> Parsed<'_, Alternatives> {
    let tests = |condition: &Alternatives| condition.iter().map(Vec::len).sum::<usize>();
    match (left.len(), right.len()) {
        _ if !needs_both => left.extend(right),
        (1, 1) => left[0].extend_from_slice(&right[0]),
        _ if tests(&left) * right.len() + tests(&right) * left.len() > MULTIPLIED_TESTS_MAX => {
            let cause = format!("its brackets multiply out to more than {MULTIPLIED_TESTS_MAX} tests");
            return flaw(at, cause, "List a subject's values with 'in', or split the rule into several");
        }
        _ => {
            left = left.iter().flat_map(|first| right.iter().map(move |second| [&first[..], second].concat())).collect()
        }
    }
    Ok(left)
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
        Some(nearest) if nearest != name && name != EVERY => {
            flaw(at, format!("no schema has a field '{name}'"), format!("The nearest is '{nearest}'{advice}"))
        }
        _ => Ok(()),
    }
}
