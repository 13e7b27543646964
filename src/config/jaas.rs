//! The value of `sasl.jaas.config`: `MODULE FLAG NAME=VALUE...;`. No error repeats it, since it holds a password.

use crate::error::{Error, Result};

const FORM: &str = "Write it as MODULE required username=\"NAME\" password=\"PASSWORD\"; and end each line \
                    but the last with a backslash";

/// The user's name and password. Both are empty if `text` is.
pub(super) fn credentials(text: &str) -> Result<(String, String)> {
    let malformed = |flaw: &str| Error::config(format_args!("sasl.jaas.config {flaw}"), FORM);
    let tokens = tokens(text).ok_or_else(|| malformed("has a quotation that is not closed"))?;
    let (module, mut options) = match &tokens[..] {
        [] => return Ok(Default::default()),
        [Token::Word(module), Token::Word(_flag), options @ ..] => (module, options),
        _ => return Err(malformed("does not begin with a login module and a flag")),
    };
    if !["PlainLoginModule", "ScramLoginModule"].iter().any(|known| module.ends_with(known)) {
        let cause = "sasl.jaas.config names a login module that cannot be honoured";
        return Err(Error::config(
            cause,
            "Use PlainLoginModule or ScramLoginModule: there is no Kerberos, OAuth or IAM",
        ));
    }
    let mut username = None;
    let mut password = None;
    while let [Token::Word(name), Token::Equals, Token::Word(value), rest @ ..] = options {
        match name.as_str() {
            "username" => username = Some(value.clone()),
            "password" => password = Some(value.clone()),
            "tokenauth" if value.eq_ignore_ascii_case("true") => {
                return Err(Error::config("delegation tokens cannot be honoured", "Use a user's name and password"));
            }
            _ => {}
        }
        options = rest;
    }
    if !matches!(options, [] | [Token::End]) {
        return Err(malformed("has an option that is not NAME=\"VALUE\""));
    }
    username.zip(password).ok_or_else(|| malformed("lacks a username or a password"))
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
