//! The value of `sasl.jaas.config`: `MODULE FLAG NAME=VALUE...;`. No error repeats it, since it holds a password.

use super::value::Secret;
use crate::error::{Error, Result};

const FORM: &str = "Write it as MODULE required username=\"NAME\" password=\"PASSWORD\"; and end each line \
                    but the last with a backslash";

/// One login module's options. There are none if the setting is empty.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Jaas {
    takes_password: bool,
    options: Vec<(String, Secret)>,
}

impl Jaas {
    pub fn parse(text: &str) -> Result<Self> {
        let malformed = |flaw: &str| Error::config(format_args!("sasl.jaas.config {flaw}"), FORM);
        let tokens = tokens(text).ok_or_else(|| malformed("has a quotation that is not closed"))?;
        let (module, mut rest) = match &tokens[..] {
            [] => return Ok(Self::default()),
            [Token::Word(module), Token::Word(_flag), rest @ ..] => (module, rest),
            _ => return Err(malformed("does not begin with a login module and a flag")),
        };
        let is_any_of = |names: [&str; 2]| names.iter().any(|name| module.ends_with(name));
        let takes_password = is_any_of(["PlainLoginModule", "ScramLoginModule"]);
        if !takes_password && !is_any_of(["OAuthBearerLoginModule", "IAMLoginModule"]) {
            let cause = "sasl.jaas.config names a login module that cannot be honoured";
            let remedy = "Use Kafka's module for PLAIN, SCRAM or OAUTHBEARER, or AWS's for IAM: there is no Kerberos";
            return Err(Error::config(cause, remedy));
        }
        let mut jaas = Self { takes_password, options: Vec::new() };
        while let [Token::Word(name), Token::Equals, Token::Word(value), after @ ..] = rest {
            jaas.options.push((name.clone(), value.clone().into()));
            rest = after;
        }
        if !matches!(rest, [] | [Token::End]) {
            return Err(malformed("has an option that is not NAME=\"VALUE\""));
        }
        if jaas.option("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(Error::config("delegation tokens cannot be honoured", "Use a user's name and password"));
        }
        if takes_password && jaas.user().is_none() {
            return Err(malformed("lacks a username or a password"));
        }
        Ok(jaas)
    }

    /// The name and the password, if the module is one that takes them.
    pub fn user(&self) -> Option<(&str, &str)> {
        self.option("username").zip(self.option("password")).filter(|_| self.takes_password)
    }

    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.reveal())
    }

    /// The options whose names begin with `prefix`, without it.
    pub fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.options.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value.reveal())))
    }
}

enum Token {
    Word(String),
    Equals,
    End,
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(first) = chars.find(|c| !c.is_whitespace()) {
        if first == '/' && chars.next_if_eq(&'/').is_some() {
            chars.find(|c| *c == '\n');
            continue;
        }
        if first == '/' && chars.next_if_eq(&'*').is_some() {
            while chars.next().is_some_and(|c| c != '*' || chars.next_if_eq(&'/').is_none()) {}
            continue;
        }
        tokens.push(match first {
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Word(quotation(&mut chars, first)?),
            _ => {
                let rest = std::iter::from_fn(|| chars.next_if(|c| !c.is_whitespace() && !"=;".contains(*c)));
                Token::Word([first].into_iter().chain(rest).collect())
            }
        });
    }
    Some(tokens)
}

fn quotation(chars: &mut impl Iterator<Item = char>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            '\\' => super::properties::escaped(chars.next()?),
            end if end == quote => return Some(text),
            plain => plain,
        });
    }
}
