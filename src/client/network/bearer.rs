//! The client's side of OAUTHBEARER (RFC 7628), for one connection. Tokens are fetched elsewhere, ahead of time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::SaslAuthenticateResponse;

use crate::client::Context;
use crate::client::waits::{Obstacle, Reason, Wait};
use crate::config::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::token::{Availability, Token, TokenSource};

/// How often a connection looks for a token: while one is being fetched, and after that has failed.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const POLL_INTERVAL_IN_OUTAGE: Duration = Duration::from_millis(200);

/// What the logins of one client share.
pub(super) struct Bearer {
    pub source: Arc<TokenSource>,
    pub extensions: Vec<(String, String)>,
}

impl Bearer {
    /// A token to log in with. Without one, this notes a wait and books a turn to look again.
    pub fn token(&self, wait: &mut Wait, context: &mut Context) -> Result<Option<Arc<Token>>> {
        let failure = match self.source.availability() {
            Availability::Ready(token) => {
                wait.end();
                return Ok(Some(token));
            }
            Availability::Refused(error) => return Err(error),
            Availability::Awaited(failure) => failure,
        };
        let pause = if failure.is_some() { POLL_INTERVAL_IN_OUTAGE } else { POLL_INTERVAL };
        context.clock.wake_at(context.clock.now() + pause);
        let obstacle = match failure {
            Some(failure) => Obstacle::new(failure.cause(), failure.remedy()),
            None => Obstacle::new("it has not answered yet", "Check what holds it up"),
        };
        wait.note(context, Reason::Token, &self.source.place, obstacle);
        Ok(None)
    }

    pub fn message(&self, token: &Token) -> String {
        let extensions = self.extensions.iter().chain(&token.extensions).map(|(name, value)| (name, value));
        let pairs = BTreeMap::from_iter(extensions).into_iter().map(|(name, value)| format!("{name}={value}\x01"));
        format!("n,,\x01auth=Bearer {}\x01{}\x01", token.value, String::from_iter(pairs))
    }

    /// Why `broker` has rejected `token`. The kind is `Interrupted` if a new connection may do better.
    pub fn rejection(
        &self,
        broker: &Address,
        token: &Arc<Token>,
        reply: &SaslAuthenticateResponse,
        is_renewal: bool,
    ) -> Error {
        let challenge = String::from_utf8_lossy(&reply.auth_bytes);
        let words = reply.error_message.as_deref().filter(|words| !words.is_empty()).unwrap_or(&challenge);
        // MSK limits the rate of logins, and says so only in words.
        let is_throttled = words.contains("Too many connects");
        let is_replaced = !is_throttled && self.source.replace(token);
        // A renewal also fails if the token is another principal's, as after a change of role.
        let kind =
            if is_throttled || is_replaced || is_renewal { ErrorKind::Interrupted } else { ErrorKind::Authentication };
        let cause =
            format_args!("the broker at {broker} rejected the token from {}{}", self.source.place, token.quote(words));
        Error::new(
            kind,
            cause,
            "Check the issuer, audience and scope that the listener expects, or with MSK the IAM policy",
        )
    }
}
