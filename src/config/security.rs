//! Which protections the settings ask for.

use std::sync::Arc;

use super::Config;
use super::choices::{Mechanism, Protocol};
use super::oauth::TokenSettings;
use crate::error::{Error, Result};

/// How we prove who we are over SASL.
pub(crate) enum Sasl {
    Password(Credentials),
    /// MSK takes IAM's signed requests as OAUTHBEARER's tokens.
    Token {
        settings: Box<TokenSettings>,
        extensions: Vec<(String, String)>,
    },
}

pub(crate) struct Credentials {
    pub mechanism: Mechanism,
    pub username: String,
    pub password: super::Secret,
}

impl Config {
    /// `None` if the protocol is without SASL.
    pub(crate) fn sasl(&self) -> Result<Option<Sasl>> {
        if !self.has_sasl() {
            return Ok(None);
        }
        let lacks = |what, remedy| {
            Error::config(format_args!("security.protocol={} needs {what}", self.protocol.name()), remedy)
        };
        let mechanism = self.mechanism.ok_or_else(|| {
            lacks("sasl.mechanism", "Set it to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM")
        })?;
        if matches!(mechanism, Mechanism::OAuthBearer | Mechanism::AwsMskIam) {
            let settings = Box::new(self.token_settings(self.token_provider()?));
            return Ok(Some(Sasl::Token { settings, extensions: self.token_extensions()? }));
        }
        let (username, password) = (self.username.clone().zip(self.password.clone())).ok_or_else(|| {
            lacks("a name and a password", "Set sasl.jaas.config, or sasl.username and sasl.password")
        })?;
        Ok(Some(Sasl::Password(Credentials { mechanism, username, password })))
    }

    /// What is wrong with a setting that the protocol needs.
    pub(super) fn objection(&self) -> Option<&Error> {
        let is_needed = |key: &str| if key.starts_with("ssl.") { self.has_tls() } else { self.has_sasl() };
        self.objections.iter().find(|(key, _)| is_needed(key)).map(|(_, error)| error)
    }

    fn has_sasl(&self) -> bool {
        matches!(self.protocol, Protocol::SaslPlaintext | Protocol::SaslSsl)
    }

    pub(super) fn has_tls(&self) -> bool {
        matches!(self.protocol, Protocol::Ssl | Protocol::SaslSsl)
    }

    /// `None` if the protocol is without TLS. The first call reads the certificates and keys.
    pub(crate) fn tls(&self) -> Result<Option<Arc<super::TlsSettings>>> {
        self.has_tls().then(|| self.tls_for_any_protocol()).transpose()
    }

    /// Warns of what suggests that `security.protocol` was forgotten.
    pub(crate) fn warn_of_unused_security(&self) {
        let has_stores = self.truststore.is_some() || self.trusted_pem.is_some() || self.keystore.is_some();
        let has_login = self.username.is_some() || self.jaas.is_some() || self.token_url.is_some();
        let objects_to = |prefix| self.objections.keys().any(|key| key.starts_with(prefix));
        let unused = match self.protocol {
            Protocol::Plaintext | Protocol::SaslPlaintext if has_stores || objects_to("ssl.") => "ssl",
            Protocol::Plaintext | Protocol::Ssl if has_login || objects_to("sasl.") => "sasl",
            _ => return,
        };
        tracing::warn!("the {unused}.* settings are not used, since security.protocol is {}", self.protocol.name());
    }
}
