//! AWS's Signature Version 4, in the form that goes into the query of a GET.

use std::time::{Duration, SystemTime};

use ring::{digest, hmac};

use super::keys::Keys;
use crate::token::wire::form;

pub(super) const VALIDITY: Duration = Duration::from_secs(900);
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub(super) struct Request<'a> {
    /// A scheme and a host, and perhaps a port. The path is always `/`.
    pub url: &'a str,
    pub region: &'a str,
    pub service: &'a str,
    pub query: &'a [(&'a str, &'a str)],
}

impl Request<'_> {
    /// A URL with which anyone can make this request for the next [`VALIDITY`].
    pub fn presign(&self, keys: &Keys, now: SystemTime) -> String {
        let time = humantime::format_rfc3339_seconds(now).to_string().replace(['-', ':'], "");
        let scope = [&time[.."YYYYMMDD".len()], self.region, self.service, "aws4_request"];
        let credential = format!("{}/{}", keys.id, scope.join("/"));
        let expires = VALIDITY.as_secs().to_string();
        let mut query = self.query.to_vec();
        query.extend([
            ("X-Amz-Algorithm", ALGORITHM),
            ("X-Amz-Credential", &credential),
            ("X-Amz-Date", &time),
            ("X-Amz-Expires", &expires),
            ("X-Amz-SignedHeaders", "host"),
        ]);
        query.extend(keys.session_token.as_deref().map(|token| ("X-Amz-Security-Token", token)));

        let mut sorted = query.clone();
        sorted.sort_unstable();
        let host = self.url.split_once("://").map_or(self.url, |(_, host)| host);
        let canonical = format!("GET\n/\n{}\nhost:{host}\n\nhost\n{}", form(&sorted), sha256(""));
        let statement = format!("{ALGORITHM}\n{time}\n{}\n{}", scope.join("/"), sha256(&canonical));
        let key = scope.iter().fold(format!("AWS4{}", keys.secret).into_bytes(), |key, part| sign(&key, part));
        format!("{}/?{}&X-Amz-Signature={}", self.url, form(&query), hex::encode(sign(&key, &statement)))
    }
}

fn sha256(text: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
}

fn sign(key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
}
