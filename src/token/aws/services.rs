//! Keys from AWS's own services: STS for roles, and IAM Identity Center for people who have signed in.

use std::path::Path;
use std::time::{Duration, SystemTime};

use ring::digest;
use serde_json::Value;

use super::keys::{Keys, variable};
use super::profiles;
use super::signature::Request;
use crate::config::Config;
use crate::error::Result;
use crate::http;
use crate::token::wire::{FORM, failed_status, form, outage, quote, read_text, refusal};

const STS_VERSION: (&str, &str) = ("Version", "2011-06-15");
const SIGN_IN: &str = "Run aws sso login";

pub(super) struct Role<'a> {
    pub arn: &'a str,
    /// It is part of the principal, which a connection may not change. So it must be the same at every renewal.
    pub session_name: &'a str,
    pub external_id: Option<&'a str>,
}

pub(super) struct Services {
    /// STS's.
    pub region: String,
    pub uses_fips: bool,
    pub timeout: Duration,
}

impl Services {
    pub fn assume_role(&self, role: &Role, keys: &Keys) -> Result<Keys> {
        let mut query =
            vec![("Action", "AssumeRole"), STS_VERSION, ("RoleArn", role.arn), ("RoleSessionName", role.session_name)];
        query.extend(role.external_id.map(|id| ("ExternalId", id)));
        let request = Request { url: &self.sts_url(), region: &self.region, service: "sts", query: &query };
        let response = self.send("GET", &request.presign(keys, SystemTime::now()), &[], "")?;
        // A refusal may quote the request.
        keys_for(role, &response, keys.session_token.as_deref().unwrap_or_default())
    }

    pub fn assume_role_with_web_identity(&self, role: &Role, token_file: &str) -> Result<Keys> {
        let token = read_text(Path::new(token_file), "the web identity token")?;
        let body = form(&[
            ("Action", "AssumeRoleWithWebIdentity"),
            STS_VERSION,
            ("RoleArn", role.arn),
            ("RoleSessionName", role.session_name),
            ("WebIdentityToken", &token),
        ]);
        keys_for(role, &self.send("POST", &self.sts_url(), &[FORM], &body)?, &token)
    }

    /// Uses the token that `aws sso login` has left for `session`, which is a session's name or a start URL.
    pub fn sso_keys(&self, session: &str, region: &str, account: &str, role: &str) -> Result<Keys> {
        let name = hex::encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, session.as_bytes()));
        let cached = read_text(&profiles::folder().join(format!("sso/cache/{name}.json")), "the sign-in's token");
        let cached: Value =
            serde_json::from_str(&cached.map_err(|error| error.with_remedy(SIGN_IN))?).unwrap_or_default();
        let token = cached["accessToken"].as_str().ok_or_else(|| refusal("the sign-in has left no token", SIGN_IN))?;
        let query = form(&[("account_id", account), ("role_name", role)]);
        let url = format!("{}/federation/credentials?{query}", url_of("SSO", "portal.sso", region));
        let response = self.send("GET", &url, &[("x-amz-sso_bearer_token", token)], "")?;
        Keys::in_sso_json(&response.body).ok_or_else(|| {
            let cause = format_args!("IAM Identity Center answered {}, without keys", response.status);
            failed_status(response.status, cause, SIGN_IN)
        })
    }

    fn sts_url(&self) -> String {
        url_of("STS", if self.uses_fips { "sts-fips" } else { "sts" }, &self.region)
    }

    fn send(&self, method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Result<http::Response> {
        let config = Config { truststore: variable("AWS_CA_BUNDLE").map(Into::into), ..Config::default() };
        http::Client::new(&config)?.send(method, url, headers, body.as_bytes(), self.timeout).map_err(outage)
    }
}

fn url_of(service: &str, host: &str, region: &str) -> String {
    let chosen = variable(&format!("AWS_ENDPOINT_URL_{service}")).or_else(|| variable("AWS_ENDPOINT_URL"));
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    let url = chosen.unwrap_or_else(|| format!("https://{host}.{region}.amazonaws.com{country}"));
    url.trim_end_matches('/').to_owned()
}

/// STS answers in XML. The elements that matter are unique, and keys have no character that it would escape.
fn keys_for(role: &Role, response: &http::Response, secret: &str) -> Result<Keys> {
    let xml = String::from_utf8_lossy(&response.body);
    let element = |name: &str| Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim());
    if let Some(keys) = Keys::in_fields(element).filter(|_| response.status == 200) {
        return Ok(keys);
    }
    let words = Vec::from_iter(["Code", "Message"].into_iter().filter_map(element)).join(": ");
    let cause = format!("STS answered {}{} for the role {}", response.status, quote(&words, &[secret]), role.arn);
    if response.status == 200 || matches!(element("Code"), Some("Throttling" | "IDPCommunicationError")) {
        return Err(outage(cause));
    }
    Err(failed_status(response.status, cause, "Check the role's trust policy, and the identity that asks for it"))
}
