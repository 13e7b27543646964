//! Which protections the settings ask for.

use std::sync::Arc;

use super::Config;
use super::choices::{Mechanism, Protocol};
use crate::error::{Error, Result};

/// Who we say we are over SASL.
pub(crate) struct Credentials {
    pub mechanism: Mechanism,
    pub username: String,
    pub password: super::Secret,
}

impl Config {
    /// `None` if the protocol is without SASL.
    pub(crate) fn credentials(&self) -> Result<Option<Credentials>> {
        if !matches!(self.protocol, Protocol::SaslPlaintext | Protocol::SaslSsl) {
            return Ok(None);
        }
        let lacks = |what, remedy| {
            Error::config(format_args!("security.protocol={} needs {what}", self.protocol.name()), remedy)
        };
        let mechanism =
            self.mechanism.ok_or_else(|| lacks("sasl.mechanism", "Set it to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"))?;
        let (username, password) = (self.username.clone().zip(self.password.clone())).ok_or_else(|| {
            lacks("a name and a password", "Set sasl.jaas.config, or sasl.username and sasl.password")
        })?;
        Ok(Some(Credentials { mechanism, username, password }))
    }

    pub(super) fn has_tls(&self) -> bool {
        matches!(self.protocol, Protocol::Ssl | Protocol::SaslSsl)
    }

    /// `None` if the protocol is without TLS. The first call reads the certificates and keys.
    pub(crate) fn tls(&self) -> Result<Option<Arc<rustls::ClientConfig>>> {
        self.has_tls().then(|| self.tls_for_any_protocol()).transpose()
    }

    /// Warns of what suggests that `security.protocol` was forgotten.
    pub(crate) fn warn_of_unused_security(&self) {
        let has_stores = self.truststore.is_some() || self.trusted_pem.is_some() || self.keystore.is_some();
        let unused = match self.protocol {
            Protocol::Plaintext | Protocol::SaslPlaintext if has_stores => "ssl",
            Protocol::Plaintext | Protocol::Ssl if self.username.is_some() => "sasl",
            _ => return,
        };
        tracing::warn!("the {unused}.* settings are not used, since security.protocol is {}", self.protocol.name());
    }
}
