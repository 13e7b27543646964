//! The little that a client needs of JWTs. Checking one is the broker's work.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value};

/// `None` unless `token` is a JWT with an `exp` claim.
pub(super) fn expiry(token: &str) -> Option<SystemTime> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}

/// A JWT without a signature.
pub(super) fn unsecured(claims: &Map<String, Value>, lifetime: Duration) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut claims = claims.clone();
    claims.insert("iat".into(), now.as_secs().into());
    claims.insert("exp".into(), (now + lifetime).as_secs_f64().into());
    let header = BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#);
    format!("{header}.{}.", BASE64_URL_SAFE_NO_PAD.encode(Value::Object(claims).to_string()))
}
