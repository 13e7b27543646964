//! Who this client is under mutual TLS: each key with its chain, and the choice among them.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use rustls::client::ResolvesClientCert;
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use x509_parser::prelude::{FromDer, X509Name};

use super::certificate::Certificate;
use super::names::DistinguishedName;
use super::private_key::PrivateKey;
use super::signature::{self, PublicKey, Scheme};
use super::verifier::check_dates;

/// Java's brokers take no more.
const CHAIN_LENGTH_MAX: usize = 10;

thread_local! {
    static CERTIFICATE_WAS_REQUESTED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a broker has asked for a certificate that this client lacks, in the packets that this thread has processed
/// since the last call. rustls tells only the resolver, which all connections share.
pub(crate) fn take_unmet_certificate_request() -> bool {
    CERTIFICATE_WAS_REQUESTED.take()
}

/// The default is a client without a certificate.
#[derive(Debug, Default)]
pub(crate) struct Identities(Vec<Identity>);

#[derive(Debug)]
struct Identity {
    certified: Arc<CertifiedKey>,
    /// Of each certificate in its chain.
    issuers: Vec<DistinguishedName>,
}

impl Identities {
    /// Pairs each of `keys` with its certificate, wherever that is in `certificates`. As with OpenSSL, one that comes
    /// without a chain gets it from `trusted`. The error completes "this client's identity".
    pub fn new(keys: &[Vec<u8>], certificates: &[Vec<u8>], trusted: &[Vec<u8>]) -> Result<Self, &'static str> {
        let parse = |list: &[Vec<u8>]| Vec::from_iter(list.iter().filter_map(|der| Certificate::parse(der)));
        let certificates = parse(certificates);
        let mut trusted = parse(trusted);
        trusted.retain(|authority| !authority.is_self_issued());
        if certificates.is_empty() {
            return Err("has no certificate");
        }
        let mut identities = Vec::new();
        let mut flaw = "has no private key";
        for key in keys {
            match Identity::new(key, &certificates, &trusted) {
                Ok(identity) => identities.push(identity),
                Err(its_flaw) => flaw = its_flaw,
            }
        }
        if identities.is_empty() { Err(flaw) } else { Ok(Self(identities)) }
    }

    /// Whether `key` is of a kind that can sign a handshake.
    pub fn can_use(key: &[u8]) -> bool {
        PrivateKey::parse(key).is_some()
    }

    /// Completes "this client", if all its own certificates are out of date at `now`, in seconds since 1970.
    pub fn flaw_in_dates(&self, now: i64) -> Option<String> {
        let own = self.0.iter().filter_map(|identity| Certificate::parse(identity.certified.cert.first()?));
        let refusals: Option<Vec<_>> = own.map(|certificate| check_dates(&certificate, now).err()).collect();
        Some(refusals?.into_iter().next()?.flaw)
    }
}

impl Identity {
    fn new(key: &[u8], certificates: &[Certificate], trusted: &[Certificate]) -> Result<Self, &'static str> {
        let unsupported = "has a key that is not RSA of 1024 to 8192 bits, P-256, P-384, P-521, Ed25519 or Ed448";
        let key = PrivateKey::parse(key).ok_or(unsupported)?;
        // A signature shows which certificate is the key's, however either of them is encoded.
        let algorithm = key.usual_algorithm();
        let proof = key.sign(b"", algorithm).ok_or(unsupported)?;
        let own = certificates.iter().find_map(|certificate| {
            let public = certificate.key.as_ref().filter(|public| public.has_signed(b"", algorithm, &proof))?;
            Some((certificate, public))
        });
        // Any other objection to the certificate, such as to its dates, is for the broker to make.
        let (own, public) = own.ok_or("has a key that does not belong to its certificate")?;
        let mut chain = chain_from(own, certificates);
        if chain.len() == 1 {
            chain = chain_from(own, trusted);
        }
        let encoded = chain.iter().map(|certificate| certificate.der.clone().into()).collect();
        Ok(Self {
            certified: Arc::new(CertifiedKey::new(encoded, Arc::new(HandshakeKey::new(key, public)))),
            issuers: chain.iter().map(|certificate| certificate.issuer.clone()).collect(),
        })
    }
}

/// `own`, and then each of `others` after one that names it as its issuer.
fn chain_from<'a>(own: &'a Certificate, others: &'a [Certificate]) -> Vec<&'a Certificate> {
    let mut chain = vec![own];
    while chain.len() < CHAIN_LENGTH_MAX {
        let mut unused = others.iter().filter(|other| chain.iter().all(|link| link.der != other.der));
        let Some(issuer) = unused.find(|other| chain.iter().any(|link| link.issuer == other.subject)) else { break };
        chain.push(issuer);
    }
    chain
}

impl ResolvesClientCert for Identities {
    /// The first key from an authority that the server names. Failing that the first of all, since such lists are often
    /// incomplete.
    fn resolve(&self, authorities: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let authorities = authorities.iter().filter_map(|der| X509Name::from_der(der).ok());
        let authorities = Vec::from_iter(authorities.map(|(_, name)| DistinguishedName::of(&name)));
        let mut usable = self.0.iter().filter(|identity| identity.certified.key.choose_scheme(schemes).is_some());
        let wanted = usable.clone().find(|identity| identity.issuers.iter().any(|name| authorities.contains(name)));
        if self.0.is_empty() {
            CERTIFICATE_WAS_REQUESTED.set(true);
        }
        wanted.or_else(|| usable.next()).map(|identity| identity.certified.clone())
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}

/// A private key, as rustls uses one.
#[derive(Debug)]
struct HandshakeKey {
    /// One for each scheme that its certificate allows, the preferred first.
    signers: Vec<HandshakeSigner>,
}

impl HandshakeKey {
    fn new(key: PrivateKey, public: &PublicKey) -> Self {
        let key = Arc::new(key);
        let schemes = signature::schemes().into_iter().filter(|scheme| {
            scheme.key == public.kind && public.only_digest.is_none_or(|only| scheme.algorithm.digest() == Some(only))
        });
        Self { signers: schemes.map(|scheme| HandshakeSigner { key: key.clone(), scheme }).collect() }
    }
}

impl SigningKey for HandshakeKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(self.signers.iter().find(|signer| offered.contains(&signer.scheme.code))?.clone()))
    }

    /// Only a server is asked, to choose a cipher suite.
    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::Anonymous
    }
}

#[derive(Clone)]
struct HandshakeSigner {
    key: Arc<PrivateKey>,
    scheme: Scheme,
}

impl fmt::Debug for HandshakeSigner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scheme.fmt(out)
    }
}

impl Signer for HandshakeSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let failed = || rustls::Error::General("this client's key cannot make the signature that it asks for".into());
        self.key.sign(message, self.scheme.algorithm).ok_or_else(failed)
    }

    fn scheme(&self) -> SignatureScheme {
        self.scheme.code
    }
}
