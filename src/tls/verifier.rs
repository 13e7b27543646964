//! Decides whether a server is who we meant to reach (RFC 5280, section 6).
//!
//! Chains are found by names alone, and then checked from the trusted end down. So no key is used before it is trusted,
//! and a complaint about dates or purposes is always about a certificate that a trusted authority did sign.

use std::sync::Once;
use std::time::{Duration, UNIX_EPOCH};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, ProtocolVersion, SignatureScheme};

use super::certificate::Certificate;
use super::digest::Digest;
use super::explain::Refusal;
use super::names::{Name, Wildcards};
use super::signature::{self, Algorithm, PublicKey};

/// Without the trusted one. It is Java's limit on what a peer may send.
const CHAIN_LENGTH_MAX: usize = 10;
/// The links that are tried and the signatures that are checked for one handshake, which runs on a shard.
const STEPS_MAX: usize = 100;
/// Names times constraints, for one certificate under one authority.
const COMPARISONS_MAX: usize = 1 << 16;
const SHOWN_HOSTS_MAX: usize = 8;
/// The last second of the year 9999.
const SHOWN_SECONDS_MAX: i64 = 253_402_300_799;

const REISSUE: &str = "Have the certificate issued anew, or put it in the trust store itself";
const USE_A_USUAL_KEY: &str = "Use RSA of 2048 bits or more, P-256, P-384, P-521, Ed25519 or Ed448";

/// Whose certificates are trusted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Authorities {
    /// The host's own list. As in Java, these get none of the allowances that old private clusters need.
    Public,
    /// Those that a user has named.
    Private,
}

#[derive(Debug)]
pub(crate) struct Verifier {
    trusted: Vec<Certificate>,
    authorities: Authorities,
    checks_name: bool,
    warning_of_dates: Once,
}

impl Verifier {
    /// `None` if none of `trusted` can be read.
    pub fn new(trusted: &[Vec<u8>], authorities: Authorities, checks_name: bool) -> Option<Self> {
        let trusted = Vec::from_iter(trusted.iter().filter_map(|der| Certificate::parse(der)));
        (!trusted.is_empty()).then(|| Self { trusted, authorities, checks_name, warning_of_dates: Once::new() })
    }

    fn verify(&self, server: &[u8], others: &[CertificateDer], host: &ServerName, now: i64) -> Result<(), Refusal> {
        let server = parse(server)?;
        let host = self.checks_name.then(|| match host {
            ServerName::IpAddress(address) => Name::address((*address).into()),
            name => Name::dns(&name.to_str()),
        });
        if self.trusted.iter().any(|trusted| trusted.der == server.der) {
            // Java does not look at the dates of a certificate that is itself in the store, and clusters rely on that.
            if let Err(refusal) = check_dates(&server, now) {
                let warn =
                    || tracing::warn!("a server {}, and is trusted only since that is in the store", refusal.flaw);
                self.warning_of_dates.call_once(warn);
            }
        } else {
            let others = Vec::from_iter(others.iter().filter_map(|der| Certificate::parse(der)));
            let mut search =
                Search { verifier: self, others: &others, host: host.as_ref(), now, steps: 0, refusal: None };
            if !search.completes(&mut vec![&server]) {
                return Err(search.refusal.unwrap_or_else(|| unknown_issuer(&server)));
            }
        }
        host.map_or(Ok(()), |host| self.check_name(&server, &host))
    }

    fn check_name(&self, server: &Certificate, host: &Name) -> Result<(), Refusal> {
        let wildcards = match self.authorities {
            Authorities::Public => Wildcards::BeforeTwoLabels,
            Authorities::Private => Wildcards::BeforeOneLabel,
        };
        let hosts = server.hosts();
        if hosts.iter().any(|name| name.covers(host, wildcards)) {
            return Ok(());
        }
        let mut shown = Vec::from_iter(hosts.iter().take(SHOWN_HOSTS_MAX).map(Name::to_string)).join(", ");
        if hosts.is_empty() {
            shown.push_str("no host");
        } else if hosts.len() > SHOWN_HOSTS_MAX {
            shown.push_str(" and others");
        }
        let hint = match host {
            Name::Address(_) => "; an address counts only as an alternative name of the type IP",
            _ => "",
        };
        Err(Refusal::new(
            format_args!("has a certificate for another host name (it is for {shown}, not for {host}{hint})"),
            "Use a name that it bears, or turn the check off with ssl.endpoint.identification.algorithm=none",
        ))
    }

    fn usable_key<'a>(&self, certificate: &'a Certificate) -> Result<&'a PublicKey, Refusal> {
        let key = certificate.key.as_ref().filter(|key| self.authorities == Authorities::Private || !key.is_outdated());
        key.ok_or_else(|| flawed(certificate, "whose key is too short or of an unsupported kind", USE_A_USUAL_KEY))
    }

    pub(super) fn verify_handshake(
        &self,
        message: &[u8],
        server: &[u8],
        code: SignatureScheme,
        signature: &[u8],
        version: ProtocolVersion,
    ) -> Result<HandshakeSignatureValid, Refusal> {
        let server = parse(server)?;
        let key = self.usable_key(&server)?;
        let scheme = signature::schemes().into_iter().find(|scheme| scheme.code == code);
        // TLS 1.3 ties each digest to one curve, and has given up the older padding of RSA.
        let scheme = scheme.filter(|scheme| match scheme.algorithm {
            Algorithm::Ecdsa(_) if version == ProtocolVersion::TLSv1_2 => true,
            Algorithm::RsaPkcs1(_) => version == ProtocolVersion::TLSv1_2,
            _ => scheme.key == key.kind,
        });
        if scheme.is_some_and(|scheme| key.has_signed(message, scheme.algorithm, signature)) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        let remedy = "Check that its key store holds the key that belongs to the certificate";
        Err(Refusal::new("did not prove that it has the key of its certificate", remedy))
    }
}

/// The search for a chain from a server's certificate to a trusted one.
struct Search<'a> {
    verifier: &'a Verifier,
    /// What else the server sent, in any order.
    others: &'a [Certificate],
    /// `None` if any will do.
    host: Option<&'a Name>,
    now: i64,
    steps: usize,
    /// What was wrong with the first chain that had more wrong with it than a stranger's signature.
    refusal: Option<Refusal>,
}

impl<'a> Search<'a> {
    /// Whether `chain`, which begins at the server, can be continued to a sound one.
    fn completes(&mut self, chain: &mut Vec<&'a Certificate>) -> bool {
        let last = chain[chain.len() - 1];
        for anchor in self.verifier.trusted.iter().filter(|trusted| trusted.subject == last.issuer) {
            match self.check(chain, anchor) {
                Ok(true) => return true,
                Ok(false) => {}
                Err(refusal) => _ = self.refusal.get_or_insert(refusal),
            }
        }
        for issuer in self.others.iter().filter(|other| other.subject == last.issuer) {
            let is_new = chain.iter().all(|link| link.der != issuer.der);
            if is_new && chain.len() < CHAIN_LENGTH_MAX && self.take_step() {
                chain.push(issuer);
                if self.completes(chain) {
                    return true;
                }
                chain.pop();
            }
        }
        false
    }

    fn take_step(&mut self) -> bool {
        self.steps += 1;
        self.steps <= STEPS_MAX
    }

    /// False if a signature is another's of the same name, or the steps have run out.
    fn check(&mut self, chain: &[&Certificate], anchor: &Certificate) -> Result<bool, Refusal> {
        let mut issuer = anchor;
        for certificate in chain.iter().rev() {
            if !self.take_step() {
                return Ok(false);
            }
            self.check_algorithm(certificate)?;
            if !certificate.is_signed_by(self.verifier.usable_key(issuer)?) {
                return Ok(false);
            }
            issuer = certificate;
        }
        // A self-signed server may still renew its own certificate.
        if !anchor.may_be_anchor() && (chain.len() > 1 || anchor.key != chain[0].key) {
            return Err(not_an_authority(anchor));
        }
        self.check_constraints(anchor, chain)?;
        for (position, certificate) in chain.iter().enumerate() {
            check_dates(certificate, self.now)?;
            check_purpose(certificate, &chain[..position])?;
            self.check_constraints(certificate, &chain[..position])?;
        }
        Ok(true)
    }

    fn check_algorithm(&self, certificate: &Certificate) -> Result<(), Refusal> {
        let flaw = match certificate.algorithm.map(Algorithm::digest) {
            None => "that is signed with MD5 or in another unsupported way",
            Some(Some(Digest::Sha1)) if self.verifier.authorities == Authorities::Public => "that is signed with SHA-1",
            Some(_) => return Ok(()),
        };
        Err(flawed(certificate, flaw, "Have it signed anew, with SHA-256"))
    }

    fn check_constraints(&self, authority: &Certificate, below: &[&Certificate]) -> Result<(), Refusal> {
        let constraints = &authority.extensions.constraints;
        for (position, certificate) in below.iter().enumerate() {
            if constraints.len() == 0 || position > 0 && certificate.is_self_issued() {
                continue;
            }
            let subject = (!certificate.subject.is_empty()).then(|| Name::Directory(certificate.subject.clone()));
            let alternatives = &certificate.extensions.alternative_names;
            if (alternatives.len() + 1) * constraints.len() > COMPARISONS_MAX {
                return Err(flawed(
                    certificate,
                    "with too many names to check against its authority's limits",
                    REISSUE,
                ));
            }
            // The host itself is checked too, since a common name or a wildcard may be what covers it.
            let mut names = alternatives.iter().chain(&subject).chain(self.host);
            if let Some(name) = names.find(|name| !constraints.allow(name)) {
                let flaw = format!("whose authority '{}' may not vouch for {name}", authority.title);
                return Err(flawed(certificate, &flaw, REISSUE));
            }
        }
        Ok(())
    }
}

fn parse(server: &[u8]) -> Result<Certificate, Refusal> {
    Certificate::parse(server).ok_or_else(|| Refusal::new("has a damaged certificate", "Have it issued anew"))
}

pub(super) fn check_dates(certificate: &Certificate, now: i64) -> Result<(), Refusal> {
    let date = |seconds: &i64| {
        let since_1970 = Duration::from_secs((*seconds).clamp(0, SHOWN_SECONDS_MAX) as u64);
        humantime::format_rfc3339_seconds(UNIX_EPOCH + since_1970)
    };
    let detail = match &certificate.validity {
        validity if now > *validity.end() => format!("expired at {}", date(validity.end())),
        validity if now < *validity.start() => format!("is not valid before {}", date(validity.start())),
        _ => return Ok(()),
    };
    let flaw = format_args!("has a certificate that is out of date ('{}' {detail})", certificate.title);
    Err(Refusal::new(flaw, "Renew it, or correct this host's clock"))
}

/// `below` is the rest of the chain, from the server up. For the server's own certificate it is empty.
fn check_purpose(certificate: &Certificate, below: &[&Certificate]) -> Result<(), Refusal> {
    let extensions = &certificate.extensions;
    if let Some(oid) = &extensions.not_understood {
        return Err(flawed(certificate, &format!("with a critical extension that is not supported ({oid})"), REISSUE));
    }
    if extensions.excludes_servers || below.is_empty() && extensions.forbids_handshakes {
        let remedy = "Have it issued with the extended key usage serverAuth, and the key usage digitalSignature";
        return Err(flawed(certificate, "that is not meant for TLS servers", remedy));
    }
    let Some((_server, intermediates)) = below.split_first() else { return Ok(()) };
    if extensions.is_authority != Some(true) || extensions.may_sign_certificates == Some(false) {
        return Err(not_an_authority(certificate));
    }
    let depth = intermediates.iter().filter(|intermediate| !intermediate.is_self_issued()).count();
    if extensions.intermediates_max.is_some_and(|most| depth > most as usize) {
        return Err(flawed(certificate, "that allows fewer authorities below it than there are", REISSUE));
    }
    Ok(())
}

fn flawed(certificate: &Certificate, flaw: &str, remedy: &'static str) -> Refusal {
    Refusal::new(format_args!("relies on a certificate, '{}', {flaw}", certificate.title), remedy)
}

fn not_an_authority(certificate: &Certificate) -> Refusal {
    let remedy = "An authority's certificate needs CA:TRUE, and keyCertSign if it lists key usages";
    flawed(certificate, "that has signed another and is not an authority's", remedy)
}

fn unknown_issuer(server: &Certificate) -> Refusal {
    Refusal::new(
        format_args!(
            "has a certificate that no trusted authority has signed (its issuer is '{}')",
            server.issuer_title
        ),
        "Name its authority's certificate in ssl.truststore.location (or ssl.ca.location)",
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer,
        others: &[CertificateDer],
        host: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verify(server, others, host, now.as_secs() as i64)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(self.verify_handshake(message, server, signed.scheme, signed.signature(), ProtocolVersion::TLSv1_2)?)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(self.verify_handshake(message, server, signed.scheme, signed.signature(), ProtocolVersion::TLSv1_3)?)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        signature::schemes().map(|scheme| scheme.code).into()
    }
}
