//! An identity's keys, and the forms that AWS hands them out in.

use std::time::{Duration, SystemTime};

use serde_json::Value;

/// It has neither `Debug` nor `Display`.
pub(super) struct Keys {
    pub id: String,
    pub secret: String,
    /// Temporary keys have one.
    pub session_token: Option<String>,
    pub expiry: Option<SystemTime>,
}

impl Keys {
    pub fn new(id: &str, secret: &str, session_token: Option<&str>) -> Self {
        let session_token = session_token.filter(|token| !token.is_empty()).map(str::to_owned);
        Self { id: id.into(), secret: secret.into(), session_token, expiry: None }
    }

    pub fn in_environment() -> Option<Self> {
        let session_token = variable("AWS_SESSION_TOKEN");
        Some(Self::new(&variable("AWS_ACCESS_KEY_ID")?, &variable("AWS_SECRET_ACCESS_KEY")?, session_token.as_deref()))
    }

    /// From whatever has the fields of STS's answers, or of the metadata services'.
    pub fn in_fields<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let session_token = field("SessionToken").or_else(|| field("Token"));
        let keys = Self::new(field("AccessKeyId")?, field("SecretAccessKey")?, session_token);
        Some(Self { expiry: field("Expiration").and_then(parse_time), ..keys })
    }

    pub fn in_json(json: &[u8]) -> Option<Self> {
        let answer: Value = serde_json::from_slice(json).ok()?;
        Self::in_fields(|name| answer[name].as_str())
    }

    /// From an answer of IAM Identity Center's.
    pub fn in_sso_json(json: &[u8]) -> Option<Self> {
        let answer: Value = serde_json::from_slice(json).ok()?;
        let role = &answer["roleCredentials"];
        let keys =
            Self::new(role["accessKeyId"].as_str()?, role["secretAccessKey"].as_str()?, role["sessionToken"].as_str());
        let since_epoch = role["expiration"].as_u64().map(Duration::from_millis);
        Some(Self { expiry: since_epoch.and_then(|span| SystemTime::UNIX_EPOCH.checked_add(span)), ..keys })
    }
}

fn parse_time(text: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339(&text.replace("+00:00", "Z")).ok()
}

/// An empty variable counts as unset, as it does for AWS's own tools.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
