//! A token as its provider hands it over.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A bearer token for SASL OAUTHBEARER, as a [callback](crate::Config::token_callback) returns it.
#[derive(Clone)]
pub struct OAuthToken {
    pub(super) value: String,
    pub(super) lifetime: Option<Duration>,
    pub(super) extensions: Vec<(String, String)>,
}

impl OAuthToken {
    /// A JWT lasts until its `exp` claim says. Any other token is replaced every minute, unless it is given a
    /// [lifetime](Self::expires_in). Spaces around `value` are dropped.
    pub fn new(value: impl AsRef<str>) -> Self {
        Self { value: value.as_ref().trim().to_owned(), lifetime: None, extensions: Vec::new() }
    }

    /// How long from now brokers will accept it.
    #[must_use]
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// Adds a SASL extension, such as Confluent Cloud's `logicalCluster`. It replaces one of that name in the settings.
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }
}

/// It does not show the token.
impl fmt::Debug for OAuthToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("OAuthToken").field("lifetime", &self.lifetime).finish_non_exhaustive()
    }
}

type Outcome = Result<OAuthToken, Box<dyn std::error::Error + Send + Sync>>;

/// A program's own way to get tokens. It equals only its clones.
#[derive(Clone)]
pub(crate) struct Callback(pub(super) Arc<dyn Fn() -> Outcome + Send + Sync>);

impl Callback {
    pub fn new(callback: impl Fn() -> Outcome + Send + Sync + 'static) -> Self {
        Self(Arc::new(callback))
    }
}

impl PartialEq for Callback {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Says what keeps a SASL extension from being sent (RFC 7628).
pub(crate) fn check_extension(name: &str, value: &str) -> Result<(), &'static str> {
    if name.is_empty() || name == "auth" || !name.chars().all(|c| c.is_ascii_alphabetic()) {
        return Err("a SASL extension has a name that is 'auth', or is not made of letters");
    }
    if value.is_empty() || !value.chars().all(|c| c.is_ascii_graphic() || " \t\r\n".contains(c)) {
        return Err("a SASL extension has a value that is empty, or is not printable ASCII");
    }
    Ok(())
}
