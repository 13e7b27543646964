//! URLs as settings give them. One may hold a name, a password and a query, which are never shown.

use std::path::PathBuf;

use super::value::{Secret, Value};

/// Not checked until it is used: a file may name services that a command has no use for.
#[derive(Clone, PartialEq)]
pub(crate) struct Url {
    /// Without the name and password.
    pub public: String,
    /// `NAME:PASSWORD`, decoded.
    pub user_info: Option<Secret>,
}

impl Url {
    pub fn is_http(&self) -> bool {
        let Some((scheme, rest)) = self.public.split_once("://") else { return false };
        let has_host = !rest.is_empty() && !rest.starts_with(['/', ':']);
        matches!(scheme, "http" | "https") && has_host && rest.chars().all(|c| c.is_ascii_graphic())
    }

    /// Of a `file:` URL.
    pub fn file_path(&self) -> PathBuf {
        let path = self.public.trim_start_matches("file:");
        percent_decode(path.strip_prefix("//").unwrap_or(path)).into()
    }

    /// A query may hold a key.
    pub fn without_query(&self) -> &str {
        self.public.split(['?', '#']).next().unwrap_or_default()
    }

    pub fn is_https(&self) -> bool {
        self.public.starts_with("https://")
    }
}

impl Value for Url {
    fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_at(scheme_len(text).unwrap_or(0));
        let scheme = scheme.to_ascii_lowercase();
        // The last `@`, even after a `/`: keys in base64 are often pasted in without escapes.
        let Some((user_info, place)) =
            rest.rsplit_once('@').filter(|_| !text.starts_with("file:") && has_user_info(rest))
        else {
            return Ok(Self { public: format!("{scheme}{rest}"), user_info: None });
        };
        Ok(Self { public: format!("{scheme}{place}"), user_info: Some(percent_decode(user_info).into()) })
    }

    fn show(&self) -> String {
        let shown = self.without_query();
        let (scheme, place) = shown.split_at(scheme_len(shown).unwrap_or(0));
        let query = if shown == self.public { "" } else { "?[hidden]" };
        let hidden = self.user_info.as_ref().map(|secret| secret.show() + "@").unwrap_or_default();
        format!("{scheme}{hidden}{place}{query}")
    }
}

/// URLs separated by commas. A comma that no scheme follows is part of a password or a path.
#[derive(Clone, Default)]
pub(crate) struct Urls(pub Vec<Url>);

impl Value for Urls {
    fn parse(text: &str) -> Result<Self, String> {
        let mut urls: Vec<String> = Vec::new();
        for piece in text.trim_end_matches([',', ' ']).split(',') {
            match urls.last_mut() {
                Some(url) if scheme_len(piece.trim_start()).is_none() => url.extend([",", piece]),
                _ => urls.push(piece.to_owned()),
            }
        }
        let urls = urls.iter().map(|url| url.trim()).filter(|url| !url.is_empty());
        urls.map(Url::parse).collect::<Result<_, _>>().map(Self)
    }

    fn show(&self) -> String {
        self.0.show()
    }
}

/// The length of `SCHEME://`, if `text` begins with one.
fn scheme_len(text: &str) -> Option<usize> {
    let (scheme, _) = text.split_once("://")?;
    scheme.chars().all(|c| c.is_ascii_alphabetic()).then_some(scheme.len() + "://".len())
}

/// Whether an `@` in what follows a scheme ends a name and password, and is not just part of the path.
fn has_user_info(rest: &str) -> bool {
    let authority = rest.split('/').next().unwrap_or_default();
    let has_other_than_port = |(_, last): (&str, &str)| !last.ends_with(']') && last.parse::<u16>().is_err();
    authority.contains('@') || authority.rsplit_once(':').is_some_and(has_other_than_port)
}

fn percent_decode(text: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    while let [first, after @ ..] = rest {
        let escaped = after.get(..2).filter(|_| *first == b'%').and_then(|digits| hex::decode(digits).ok());
        bytes.push(escaped.as_ref().map_or(*first, |byte| byte[0]));
        rest = if escaped.is_some() { &after[2..] } else { after };
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
