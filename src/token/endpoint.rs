//! Asks an OAuth provider's token endpoint: with a secret (RFC 6749), or with an assertion (RFC 7523).

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::value::OAuthToken;
use super::wire::{FORM, escape, failed_status, form, outage, quote, read_text};
use crate::config::{Grant, TokenEndpoint};
use crate::error::{ErrorKind, Result};
use crate::http;

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(super) fn fetch(endpoint: &TokenEndpoint, timeout: Duration) -> Result<OAuthToken> {
    // It is read each time, since whoever writes it renews it.
    let assertion = endpoint.assertion_file.as_deref().map(|path| read_text(path, "the assertion")).transpose()?;
    let id = endpoint.client_id.as_deref().unwrap_or_default();
    let secret = endpoint.client_secret.as_ref().map_or("", |secret| secret.reveal());
    let user_info =
        if endpoint.escapes_header { format!("{}:{}", escape(id), escape(secret)) } else { format!("{id}:{secret}") };
    let user_info = BASE64_STANDARD.encode(user_info);
    let authorization = format!("Basic {user_info}");

    let mut headers = vec![FORM, ("Accept", "application/json"), ("Cache-Control", "no-cache")];
    let mut fields = vec![("grant_type", endpoint.grant.name())];
    match (assertion.as_deref(), endpoint.grant) {
        (None, _) => headers.push(("Authorization", &authorization)),
        (Some(assertion), Grant::JwtBearer) => fields.push(("assertion", assertion)),
        (Some(assertion), Grant::ClientCredentials) => {
            fields.extend([("client_assertion_type", ASSERTION_TYPE), ("client_assertion", assertion)]);
            fields.extend(endpoint.client_id.as_deref().map(|id| ("client_id", id)));
        }
    }
    let mut body = form(&fields);
    if let Some(scope) = &endpoint.scope {
        // Other clients send the scope as it is, so a file may have it escaped already.
        let escaped = escape(scope.trim());
        let escaped = if endpoint.escapes_header { escaped } else { escaped.replace("%2B", "+").replace("%25", "%") };
        body += &format!("&scope={escaped}");
    }

    let client = http::Client::new(&endpoint.tls()?)?;
    let response = client.send("POST", &endpoint.url.public, &headers, body.as_bytes(), timeout).map_err(outage)?;
    let answer = serde_json::from_slice::<Value>(&response.body).unwrap_or_default();
    if (200..300).contains(&response.status) {
        // A proxy's page of apology is as likely as a wrong URL.
        return token_in(&answer).ok_or_else(|| {
            outage("the token endpoint answered without an access_token").with_remedy("Check the endpoint's URL")
        });
    }
    let words = Vec::from_iter(["error", "error_description"].iter().filter_map(|field| answer[field].as_str()));
    let words = quote(&words.join(": "), &[secret, &user_info, assertion.as_deref().unwrap_or_default()]);
    let cause = format!("the token endpoint answered {}{words}", response.status);
    let remedy = match response.status {
        300..400 => "Name the URL that it redirects to: a request with a secret follows no redirect",
        404 | 405 => "Check the endpoint's URL",
        _ => "Check the endpoint's URL, the client's id and secret, and the scope",
    };
    let failure = failed_status(response.status, &cause, remedy);
    // Whoever waits through an outage names the endpoint.
    if failure.kind() == ErrorKind::Unreachable {
        return Err(failure);
    }
    Err(failure.with_cause(format_args!("{cause} at {}", endpoint.url.without_query())))
}

/// The token in a token endpoint's answer.
pub(super) fn token_in(answer: &Value) -> Option<OAuthToken> {
    let mut values = ["access_token", "id_token"].into_iter().filter_map(|field| answer[field].as_str());
    let mut token = OAuthToken::new(values.find(|value| !value.trim().is_empty())?);
    // Some providers give the number as text.
    let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    token.lifetime =
        seconds.filter(|seconds| *seconds > 0.0).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    Some(token)
}
