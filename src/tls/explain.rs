//! Says in plain words why a handshake failed.

use rustls::{AlertDescription as Alert, CertificateError};

pub(crate) const NAME_A_CERTIFICATE: &str =
    "Name one in ssl.keystore.location, or in ssl.certificate.location and ssl.key.location";

/// Why two ends will never agree, however often they try.
pub(crate) struct Refusal {
    /// The rest of a sentence that begins with the peer, as in "the broker at kafka:9093".
    pub flaw: String,
    pub remedy: &'static str,
}

/// `None` for a failure that another connection may not have.
pub(crate) fn explain(error: &rustls::Error) -> Option<Refusal> {
    use rustls::Error::*;
    Some(match error {
        InvalidCertificate(flaw) => explain_certificate(flaw),
        AlertReceived(
            alert @ (Alert::BadCertificate
            | Alert::CertificateRequired
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::UnsupportedCertificate
            | Alert::UnknownCA),
        ) => Refusal {
            flaw: format!("wants a client certificate that it trusts ({alert:?})"),
            remedy: NAME_A_CERTIFICATE,
        },
        AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion) | PeerIncompatible(_) => Refusal {
            flaw: format!("and this client could not agree on TLS ({error})"),
            remedy: "Check ssl.enabled.protocols, ssl.cipher.suites, and whether it wants a client certificate",
        },
        _ => return None,
    })
}

fn explain_certificate(flaw: &CertificateError) -> Refusal {
    use CertificateError::*;
    match flaw {
        UnknownIssuer | BadSignature => Refusal {
            flaw: "has a certificate that no trusted authority has signed".into(),
            remedy: "Name its authority's certificate in ssl.truststore.location (or ssl.ca.location)",
        },
        NotValidForName | NotValidForNameContext { .. } => Refusal {
            flaw: format!("has a certificate for another host name ({flaw})"),
            remedy: "Use a name that it bears, or turn the check off with ssl.endpoint.identification.algorithm=none",
        },
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => Refusal {
            flaw: format!("has a certificate that is out of date ({flaw})"),
            remedy: "Renew it, or correct this host's clock",
        },
        _ => Refusal {
            flaw: format!("has a certificate that cannot be trusted ({flaw})"),
            remedy: "It must be X.509 version 3 without SHA-1, and be in ssl.truststore.location or signed by one that is",
        },
    }
}
