//! Tokens for Amazon MSK's IAM access control: a signed request for leave to connect, which the broker passes on.

mod chain;
mod keys;
mod metadata;
mod profiles;
mod services;
mod signature;

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::value::OAuthToken;
use super::wire::form;
use crate::config::AwsSettings;
use crate::error::Result;
use chain::Chain;
use keys::Keys;
use signature::{Request, VALIDITY};

const USER_AGENT: &str = concat!("oms-engine/", env!("CARGO_PKG_VERSION"));

pub(super) fn fetch(settings: &AwsSettings, timeout: Duration) -> Result<OAuthToken> {
    let chain = Chain::new(settings, timeout)?;
    let keys = chain.keys()?;
    let now = SystemTime::now();
    let keys_left = keys.expiry.map_or(VALIDITY, |expiry| expiry.duration_since(now).unwrap_or_default());
    Ok(OAuthToken::new(token(&keys, chain.region(), now, USER_AGENT)).expires_in(keys_left.min(VALIDITY)))
}

fn token(keys: &Keys, region: &str, now: SystemTime, user_agent: &str) -> String {
    let request = Request {
        url: &format!("https://kafka.{region}.amazonaws.com"),
        region,
        service: "kafka-cluster",
        query: &[("Action", "kafka-cluster:Connect")],
    };
    BASE64_URL_SAFE_NO_PAD.encode(format!("{}&{}", request.presign(keys, now), form(&[("User-Agent", user_agent)])))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// `tests/vectors/aws-signatures.py` made these with AWS's signer for MSK and with botocore.
    #[test]
    fn tokens_and_requests_for_roles_are_signed_as_aws_signs_them() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/vectors/aws-signatures.jsonl");
        let vectors = std::fs::read_to_string(path).unwrap();
        for line in vectors.lines() {
            let vector: Value = serde_json::from_str(line).unwrap();
            let text = |field: &str| vector[field].as_str().unwrap();
            let keys = Keys::new(text("id"), text("secret"), vector["session"].as_str());
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(vector["time"].as_u64().unwrap());
            assert_eq!(token(&keys, text("region"), now, text("agent")), text("token"));

            let query = &[("Action", "AssumeRole"), ("RoleArn", text("role"))];
            let request = Request { url: text("endpoint"), region: text("region"), service: "sts", query };
            assert_eq!(request.presign(&keys, now), text("presigned"));
        }
        assert!(vectors.lines().count() >= 8);
    }
}
