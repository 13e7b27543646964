//! Says in plain words why a handshake failed. rustls's own words are the names of its enums.

use std::fmt::Display;
use std::sync::Arc;

use rustls::{AlertDescription as Alert, CertificateError, OtherError, PeerMisbehaved};

pub(crate) const NAME_A_CERTIFICATE: &str =
    "Name one in ssl.keystore.location, or in ssl.certificate.location and ssl.key.location";

/// Why two ends will never agree, however often they try.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{flaw}")]
pub(crate) struct Refusal {
    /// The rest of a sentence that begins with the peer, as in "the broker at kafka:9093".
    pub flaw: String,
    pub remedy: &'static str,
}

impl Refusal {
    pub(super) fn new(flaw: impl Display, remedy: &'static str) -> Self {
        Self { flaw: flaw.to_string(), remedy }
    }
}

/// It passes through rustls, and [`explain`] takes it out again.
impl From<Refusal> for rustls::Error {
    fn from(refusal: Refusal) -> Self {
        CertificateError::Other(OtherError(Arc::new(refusal))).into()
    }
}

/// The error is for a failure that another connection may not have. It is a clause about "it", the peer.
pub(crate) fn explain(error: &rustls::Error) -> Result<Refusal, String> {
    use rustls::Error::*;
    match error {
        InvalidCertificate(CertificateError::Other(OtherError(inner))) => {
            inner.downcast_ref().cloned().ok_or_else(|| inner.to_string())
        }
        AlertReceived(alert) => explain_alert(*alert),
        PeerIncompatible(_) => Ok(no_agreement("it lacks a version, cipher or curve that this client needs")),
        PeerMisbehaved(self::PeerMisbehaved::SignedKxWithWrongAlgorithm) => Ok(Refusal::new(
            "signed a TLS 1.2 handshake in a way that is not supported, as it does with a key for RSASSA-PSS alone",
            "Allow TLSv1.3 at both ends, or give it an ordinary RSA key",
        )),
        NoCertificatesPresented => Err("it sent no certificate".into()),
        DecryptError => Err("what it sent was damaged on the way".into()),
        General(flaw) => Err(flaw.clone()),
        FailedToGetRandomBytes | FailedToGetCurrentTime => Err("this host gave no random bytes, or no time".into()),
        _ => Err("it broke the rules of the protocol".into()),
    }
}

fn explain_alert(alert: Alert) -> Result<Refusal, String> {
    let objection = match alert {
        Alert::CertificateRequired => "it got none",
        Alert::CertificateExpired => "ours is out of date",
        Alert::CertificateRevoked => "ours is revoked",
        Alert::UnknownCA => "it does not know the authority of ours",
        Alert::UnsupportedCertificate => "ours is of a kind or for a purpose that it does not take",
        Alert::BadCertificate | Alert::CertificateUnknown => "it got none, or refused ours",
        Alert::ProtocolVersion => return Ok(no_agreement("they have no version in common")),
        Alert::HandshakeFailure | Alert::InsufficientSecurity => return Ok(no_agreement("it refused the handshake")),
        Alert::InternalError => return Err("it had an error of its own, which its log may tell of".into()),
        Alert::DecryptError => return Err("it did not accept a signature of this client's".into()),
        Alert::UnrecognisedName => return Err("it does not serve the name that was dialled".into()),
        _ => return Err(format!("it ended the connection with alert {}", u8::from(alert))),
    };
    Ok(Refusal::new(format_args!("wants a client certificate that it trusts ({objection})"), NAME_A_CERTIFICATE))
}

fn no_agreement(detail: &str) -> Refusal {
    Refusal::new(
        format_args!("and this client could not agree on TLS ({detail})"),
        "Check ssl.enabled.protocols, ssl.cipher.suites, whether it wants a client certificate, and that its key is \
         not DSA",
    )
}
