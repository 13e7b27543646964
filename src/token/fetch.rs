//! One attempt to get a token from whichever provider the settings name. It blocks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, SystemTime};

use super::value::{Callback, OAuthToken, check_extension};
use super::wire::{outage, read_text, refusal};
use super::{aws, command, endpoint, jwt};
use crate::config::{Provider, TokenSettings};
use crate::error::Result;

/// Brokers read no more than 512 KiB of a login.
const TOKEN_BYTES_MAX: usize = 256 << 10;
/// A longer lifetime is taken for this, which keeps sums of times in range.
const LIFETIME_MAX: Duration = Duration::from_secs(365 * 86_400);
/// Its failures follow the name of its setting in most messages.
const COMMAND: &str = "the token command";

/// What messages call the provider.
pub(super) fn describe(provider: &Provider) -> String {
    match provider {
        Provider::Callback(_) => "the token callback".into(),
        Provider::Command(_) => "sasl.oauthbearer.token.command".into(),
        Provider::File(path) => format!("the file {}", path.display()),
        Provider::Endpoint(endpoint) => endpoint.url.without_query().into(),
        Provider::Unsecured { .. } => "the settings".into(),
        Provider::Aws(_) => "AWS".into(),
    }
}

/// A token that can be sent, with its lifetime if that can be told.
pub(super) fn fetch(settings: &TokenSettings) -> Result<OAuthToken> {
    let mut token = match &settings.provider {
        Provider::Callback(callback) => call(callback)?,
        Provider::Command(line) => token_in(&command::run(COMMAND, line.reveal(), settings.timeout)?),
        Provider::File(path) => token_in(&read_text(path, "the token file")?),
        Provider::Endpoint(endpoint) => endpoint::fetch(endpoint, settings.timeout)?,
        Provider::Unsecured { claims, lifetime } => OAuthToken::new(jwt::unsecured(claims, *lifetime)),
        Provider::Aws(aws) => aws::fetch(aws, settings.timeout)?,
    };
    let place = match &settings.provider {
        Provider::Command(_) => COMMAND.into(),
        other => describe(other),
    };
    if token.value.is_empty() {
        // A file is empty for a moment while it is rewritten.
        return Err(outage(format_args!("{place} gave an empty token")).with_remedy("Check what writes it"));
    }
    if token.value.len() > TOKEN_BYTES_MAX
        || token.value.starts_with('{')
        || !token.value.chars().all(|c| c.is_ascii_graphic())
    {
        let remedy = "Have it give the token alone, or JSON with access_token and expires_in";
        return Err(refusal(format_args!("{place} gave something other than a token"), remedy));
    }
    for (name, value) in &token.extensions {
        check_extension(name, value).map_err(|flaw| refusal(flaw, "Correct the token callback"))?;
    }
    token.lifetime = lifetime(&token, SystemTime::now());
    if token.lifetime == Some(Duration::ZERO) {
        let cause = format_args!("{place} gave a token that has expired");
        return Err(outage(cause).with_remedy("Check what renews it, and this host's clock"));
    }
    Ok(token)
}

/// A stated lifetime holds whatever this host's clock says, but a provider may repeat it for a token that it has kept.
fn lifetime(token: &OAuthToken, now: SystemTime) -> Option<Duration> {
    let by_claim = jwt::expiry(&token.value).map(|expiry| expiry.duration_since(now).unwrap_or_default());
    let by_claim = by_claim.filter(|left| !left.is_zero() || token.lifetime.is_none());
    by_claim.into_iter().chain(token.lifetime).min().map(|lifetime| lifetime.min(LIFETIME_MAX))
}

fn token_in(text: &str) -> OAuthToken {
    let in_json = serde_json::from_str(text).ok().and_then(|answer| endpoint::token_in(&answer));
    in_json.unwrap_or_else(|| OAuthToken::new(text))
}

fn call(callback: &Callback) -> Result<OAuthToken> {
    match catch_unwind(AssertUnwindSafe(|| (callback.0)())) {
        Ok(outcome) => outcome.map_err(|error| outage(format_args!("the token callback failed: {error}"))),
        Err(_) => Err(refusal("the token callback panicked", "Have it return an error instead")),
    }
}
