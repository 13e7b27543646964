//! From a template's JSON to its nodes.

use super::document::{Body, DEPTH_MAX, Json, too_deep};
use super::draw::Stream;
use super::mistake::{Budget, Checked, Mistake};
use super::node::{Kind, Node};
use super::placeholder;

const VERSION: &str = "1";
const HEADERS_MAX: usize = 100;
const CHOICE: &str = "$choice";
const REPEAT: &str = "$repeat";

/// What a template gives of a record.
pub(super) struct Parts {
    pub key: Option<Node>,
    pub value: Option<Node>,
    pub headers: Vec<(String, Node)>,
}

impl Parts {
    pub fn parse(text: &str) -> Checked<Self> {
        let whole = Json::parse(text)?;
        check_version(&whole)?;
        whole.allow_only(&["version", "key", "value", "headers"])?;
        let mut parser = Parser { value: whole.child("value"), budget: Budget::default(), depth: 0 };
        let mut part = |name| whole.child(name).map(|json| parser.member(name, json, Stream::default())).transpose();
        let value = part("value")?;
        let key = part("key")?;
        let headers = match part("headers")? {
            None => Vec::new(),
            Some(Node { kind: Kind::Object(headers), .. }) if headers.len() <= HEADERS_MAX => headers,
            Some(other) => {
                let cause = format_args!("`headers` is not an object of at most {HEADERS_MAX} members");
                return Err(Mistake::new(cause, r#"Write "headers": {"trace": "{{uuid}}"}"#).at(other.line));
            }
        };
        Ok(Self { key, value, headers })
    }
}

fn check_version(whole: &Json<'_>) -> Checked<()> {
    match whole.child("version") {
        Some(Json { body: Body::Literal(VERSION), .. }) => Ok(()),
        Some(other) => {
            let cause = format_args!("this release reads only templates of version {VERSION}");
            Err(Mistake::new(cause, format_args!(r#"Write "version": {VERSION}, or use a later release"#))
                .at(other.line))
        }
        None => {
            let remedy = format_args!(r#"Write {{"version": {VERSION}, "value": ...}} around the record's value"#);
            Err(Mistake::new("it has no `version`", remedy).at(whole.line))
        }
    }
}

struct Parser<'a> {
    /// What `{{field PATH}}` looks into.
    value: Option<&'a Json<'a>>,
    budget: Budget,
    /// References count, so that one which leads to itself ends.
    depth: usize,
}

impl Parser<'_> {
    fn member(&mut self, name: &str, json: &Json<'_>, outer: Stream) -> Checked<Node> {
        self.node(json, outer.child(name)).map_err(|mistake| mistake.within(name))
    }

    fn node(&mut self, json: &Json<'_>, stream: Stream) -> Checked<Node> {
        let line = json.line;
        let kind = self.deeper(|parser| parser.kind(json, stream)).map_err(|mistake| mistake.at(line))?;
        let node = Node { line, kind };
        self.budget.spend(node.own_bytes()).map_err(|mistake| mistake.at(line))?;
        Ok(node)
    }

    fn deeper(&mut self, parse: impl FnOnce(&mut Self) -> Checked<Kind>) -> Checked<Kind> {
        if self.depth >= DEPTH_MAX {
            return Err(too_deep());
        }
        self.depth += 1;
        let kind = parse(self);
        self.depth -= 1;
        kind
    }

    fn kind(&mut self, json: &Json<'_>, stream: Stream) -> Checked<Kind> {
        match &json.body {
            Body::Literal(text) => Ok(Kind::Literal((*text).into())),
            Body::String(text) => self.string(text, stream, json.line),
            Body::Array(items) => self.items(items, stream).map(Kind::List),
            Body::Object(members) => match (json.child(CHOICE), json.child(REPEAT)) {
                (Some(options), _) => self.choice(json, options, stream),
                (_, Some(counts)) => self.repeat(json, counts, stream),
                (None, None) => self.object(members, stream),
            },
        }
    }

    fn items(&mut self, items: &[Json<'_>], stream: Stream) -> Checked<Vec<Node>> {
        items.iter().enumerate().map(|(index, item)| self.node(item, stream.nth(index))).collect()
    }

    fn object(&mut self, members: &[(String, Json<'_>)], stream: Stream) -> Checked<Kind> {
        let mut nodes = Vec::new();
        for (name, member) in members {
            let meant = match name.strip_prefix('$') {
                None => name,
                Some(escaped) if escaped.starts_with('$') => escaped,
                Some(_) => {
                    let remedy =
                        format_args!("Write {CHOICE} or {REPEAT}. For a field of that name, write ${name:.60}");
                    return Err(Mistake::new(format_args!("there is no `{name:.60}`"), remedy).at(member.line));
                }
            };
            nodes.push((meant.to_owned(), self.member(name, member, stream)?));
        }
        Ok(Kind::Object(nodes))
    }

    fn choice(&mut self, json: &Json<'_>, options: &Json<'_>, stream: Stream) -> Checked<Kind> {
        let remedy = r#"Write {"$choice": ["a", null], "weights": [9, 1]}. Without weights, all are as likely"#;
        let wrong = |cause| Mistake::new(cause, remedy);
        json.allow_only(&[CHOICE, "weights"])?;
        let Body::Array(options) = &options.body else { return Err(wrong("`$choice` is not an array")) };
        let weight =
            |json: &Json<'_>| if let Body::Literal(text) = json.body { placeholder::weight(text) } else { None };
        let weights = match json.child("weights").map(|weights| &weights.body) {
            None => Some(vec![1.0; options.len()]),
            Some(Body::Array(weights)) if weights.len() == options.len() => weights.iter().map(weight).collect(),
            Some(_) => None,
        };
        let weights = weights.ok_or_else(|| wrong("`weights` is not a number from 0 to 1e15 for each option"))?;
        let options = self.items(options, stream)?.into_iter().zip(weights).collect();
        placeholder::weighted(options, stream).ok_or_else(|| wrong("there is nothing to choose"))
    }

    fn repeat(&mut self, json: &Json<'_>, counts: &Json<'_>, stream: Stream) -> Checked<Kind> {
        let wrong =
            |cause| Mistake::new(cause, r#"Write {"$repeat": "1..5", "item": ...}, or one number for the range"#);
        json.allow_only(&[REPEAT, "item"])?;
        let counts = match &counts.body {
            Body::Literal(text) => placeholder::counts(text),
            Body::String(text) => placeholder::counts(text),
            Body::Array(_) | Body::Object(_) => None,
        };
        let counts = counts.ok_or_else(|| wrong("`$repeat` is not a count from 0 to 1000000, or a range of such"))?;
        let item = json.child("item").ok_or_else(|| wrong("`$repeat` has no `item`"))?;
        let item = Box::new(self.node(item, stream.child("item").of_item())?);
        Ok(Kind::Repeat { counts, stream, item })
    }

    /// A string that is one placeholder and nothing else has that placeholder's type.
    fn string(&mut self, mut rest: &str, stream: Stream, line: usize) -> Checked<Kind> {
        let mut parts = Vec::new();
        let mut plain = String::new();
        while let Some((before, after)) = rest.split_once("{{") {
            plain.push_str(before);
            if let Some(after) = after.strip_prefix("{{") {
                plain.push_str("{{");
                rest = after;
                continue;
            }
            // Of three braces, the first is text.
            plain.extend(after.starts_with('{').then_some('{'));
            let (inside, after) = after.trim_start_matches('{').split_once("}}").ok_or_else(|| {
                Mistake::new("a placeholder is not closed", "End it with }}. For two braces as text, write {{{{")
            })?;
            if !plain.is_empty() {
                parts.push(Node { line, kind: Kind::String(std::mem::take(&mut plain)) });
            }
            self.budget.spend(before.len() + inside.len())?;
            parts.push(Node { line, kind: self.placeholder(inside, stream.nth(parts.len()), line)? });
            rest = after;
        }
        plain.push_str(rest);
        if !plain.is_empty() || parts.is_empty() {
            self.budget.spend(plain.len())?;
            parts.push(Node { line, kind: Kind::String(plain) });
        }
        Ok(if parts.len() == 1 { parts.remove(0).kind } else { Kind::Joined(parts) })
    }

    fn placeholder(&mut self, text: &str, stream: Stream, line: usize) -> Checked<Kind> {
        match placeholder::split(text) {
            ("field", path) if !path.is_empty() => self.field(path),
            ("quoted", inner) if !inner.is_empty() => {
                let kind = self.deeper(|parser| parser.placeholder(inner, stream, line))?;
                Ok(Kind::Joined(vec![Node { line, kind }]))
            }
            _ => {
                let kind = placeholder::parse(text, stream, line)?;
                if let Kind::Choice(choice) = &kind {
                    choice.options.iter().try_for_each(|_| self.budget.spend(0))?;
                }
                Ok(kind)
            }
        }
    }

    /// Parses the field once more, with the stream that it has in its own place.
    fn field(&mut self, path: &str) -> Checked<Kind> {
        let absent = || {
            let remedy = "Name a field that `value` gives, outside any $choice or $repeat, such as customer.id";
            Mistake::new(format_args!("the value has no field `{path:.100}`"), remedy)
        };
        let mut json = self.value.ok_or_else(absent)?;
        let mut stream = Stream::default().child("value").of_record();
        let mut rest = Some(path);
        while let Some(names) = rest {
            if json.child(CHOICE).or(json.child(REPEAT)).is_some() {
                return Err(absent());
            }
            // The last name may itself have dots.
            let split = names.split_once('.').filter(|_| json.child(names).is_none());
            let name = split.map_or(names, |(first, _)| first);
            rest = split.map(|(_, others)| others);
            stream = match (&json.body, name.parse()) {
                (Body::Array(_), Ok(index)) => stream.nth(index),
                _ => stream.child(name),
            };
            json = json.child(name).ok_or_else(absent)?;
        }
        Ok(self.node(json, stream)?.kind)
    }
}
