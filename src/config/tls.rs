//! Turns the `ssl.*` settings into rustls's: whom we trust, who we are, and what may be negotiated.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme, version};
use x509_parser::extensions::GeneralName;

use super::stores::{self, Purpose, Store};
use super::{Config, NameCheck, Secret, properties};
use crate::error::{Error, Result};

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds with a C compiler alone")]
fn provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

impl Config {
    /// The first call reads the certificates and keys.
    pub(crate) fn tls_for_any_protocol(&self) -> Result<Arc<ClientConfig>> {
        self.tls.get_or_init(|| load(self)).clone()
    }

    /// Whether any setting gives a certificate or a key.
    pub(crate) fn names_stores(&self) -> bool {
        [&self.truststore, &self.keystore, &self.chain_file, &self.key_file].iter().any(|file| file.is_some())
            || [&self.trusted_pem, &self.chain_pem, &self.key_pem].iter().any(|pem| pem.is_some())
    }
}

fn load(config: &Config) -> Result<Arc<ClientConfig>> {
    let mut provider = provider();
    if let Some(names) = &config.cipher_suites {
        // rustls's names for the suites of TLS 1.3 differ from the standard ones.
        provider.cipher_suites.retain(|suite| names.contains(&format!("{:?}", suite.suite()).replace("TLS13", "TLS")));
    }
    let versions = [("TLSv1.2", &version::TLS12), ("TLSv1.3", &version::TLS13)];
    let enabled = versions.into_iter().filter(|(name, _)| config.tls_versions.iter().any(|enabled| enabled == name));
    let verifier = Verifier::new(config, &provider)?;
    let identity = identity(config, &provider)?;
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&Vec::from_iter(enabled.map(|(_, version)| version)))
        .map_err(|_| {
            let remedy = "Allow TLSv1.2 or TLSv1.3, and an AES-GCM or ChaCha20 suite by its standard (Java) name";
            Error::config("ssl.enabled.protocols and ssl.cipher.suites leave nothing that can be honoured", remedy)
        })?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(Arc::new(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_client_cert_resolver(Arc::new(NoCertificate)),
    }))
}

thread_local! {
    static CERTIFICATE_WAS_REQUESTED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a broker has asked for a certificate that this client lacks, in the packets that this thread has processed
/// since the last call. rustls tells only the resolver, which all connections share.
pub(crate) fn take_unmet_certificate_request() -> bool {
    CERTIFICATE_WAS_REQUESTED.take()
}

#[derive(Debug)]
struct NoCertificate;

impl ResolvesClientCert for NoCertificate {
    fn resolve(&self, _issuers: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        CERTIFICATE_WAS_REQUESTED.set(true);
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

/// Where a store may be.
enum Source<'a> {
    File(&'a Path),
    Inline { key: &'static str, pem: &'a Secret },
}

impl<'a> Source<'a> {
    fn either(file: &'a Option<PathBuf>, key: &'static str, pem: &'a Option<Secret>) -> Option<Self> {
        pem.as_ref().map(|pem| Self::Inline { key, pem }).or(file.as_deref().map(Self::File))
    }

    fn open(&self, password: &Option<Secret>, purpose: Purpose) -> Result<Store> {
        let (role, remedy) = match purpose {
            Purpose::Trust => ("the trust store", "Check it, and ssl.truststore.password"),
            Purpose::Identity { .. } => ("the key store", "Check it, ssl.keystore.password and ssl.key.password"),
        };
        let (name, bytes) = match self {
            Self::File(path) => (format!("{role} {}", path.display()), properties::read_file(path, role)?),
            Self::Inline { key, pem } => (key.to_string(), pem.reveal().into()),
        };
        stores::open(&bytes, password.as_ref().map(Secret::reveal), purpose)
            .map_err(|flaw| Error::config(format_args!("cannot read {name}: {flaw}"), remedy))
    }
}

/// Our own certificate and key, for mutual TLS.
fn identity(config: &Config, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let purpose = Purpose::Identity { key_password: config.key_password.as_ref().map(Secret::reveal) };
    let sources = [
        config.keystore.as_deref().map(Source::File),
        Source::either(&config.key_file, "ssl.keystore.key", &config.key_pem),
        Source::either(&config.chain_file, "ssl.keystore.certificate.chain", &config.chain_pem),
    ];
    if sources.iter().all(Option::is_none) {
        return Ok(None);
    }
    let mut chain = Vec::new();
    let mut key = None;
    for source in sources.iter().flatten() {
        let store = source.open(&config.keystore_password, purpose)?;
        key = store.key.or(key);
        if !store.certificates.is_empty() {
            chain = store.certificates;
        }
    }
    let unusable = |flaw: &str| {
        let remedy = "Name a key with its certificate: ssl.keystore.location, or ssl.key.location with \
                      ssl.certificate.location";
        Error::config(format_args!("this client's TLS identity {flaw}"), remedy)
    };
    if chain.is_empty() {
        return Err(unusable("has no certificate"));
    }
    let key = provider.key_provider.load_private_key(key.ok_or_else(|| unusable("has no private key"))?);
    let key = key.map_err(|_| unusable("has a key that is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"))?;
    let identity = CertifiedKey::new(chain, key);
    // Any other objection to the certificate, such as to its old version, is for the broker to make.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(unusable("has a key that does not belong to its certificate"));
    }
    Ok(Some(identity))
}

fn trusted_certificates(config: &Config) -> Result<Vec<CertificateDer<'static>>> {
    Ok(match Source::either(&config.truststore, "ssl.truststore.certificates", &config.trusted_pem) {
        Some(Source::File(path)) if path.is_dir() => rustls_native_certs::load_certs_from_paths(None, Some(path)).certs,
        Some(source) => source.open(&config.truststore_password, Purpose::Trust)?.certificates,
        None => rustls_native_certs::load_native_certs().certs,
    })
}

/// rustls's checks, with the two allowances that Java makes and private clusters rely on: a certificate may
/// itself be in the trust store, and one without DNS names may give its host as its common name.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    name_check: NameCheck,
}

impl Verifier {
    fn new(config: &Config, provider: &CryptoProvider) -> Result<Self> {
        let trusted = trusted_certificates(config)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        if roots.is_empty() {
            let remedy = "Name the certificate of the brokers' authority in ssl.truststore.location";
            return Err(Error::config("the trust store holds no certificate", remedy));
        }
        Ok(Self {
            trusted,
            roots,
            algorithms: provider.signature_verification_algorithms,
            name_check: config.name_check,
        })
    }
}

fn is_named_by_common_name(certificate: &[u8], host: &ServerName) -> bool {
    let (Ok((_, certificate)), ServerName::DnsName(host)) = (x509_parser::parse_x509_certificate(certificate), host)
    else {
        return false;
    };
    let Ok(alternatives) = certificate.subject_alternative_name() else { return false };
    let has_dns_names = alternatives
        .is_some_and(|names| names.value.general_names.iter().any(|name| matches!(name, GeneralName::DNSName(_))));
    let common_name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    let wildcard = host.as_ref().split_once('.').map(|(_, domain)| format!("*.{domain}"));
    let mut accepted = [host.as_ref()].into_iter().chain(wildcard.as_deref());
    !has_dns_names && common_name.is_some_and(|name| accepted.any(|accepted| accepted.eq_ignore_ascii_case(name)))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        if !self.trusted.contains(certificate) {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
        }
        if self.name_check == NameCheck::Https && !is_named_by_common_name(certificate, host) {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Whether a self-signed certificate that is in the trust store will do for `kafka.example.com`.
    fn is_accepted(names: &str) -> bool {
        let request = "req -x509 -newkey ed25519 -nodes -keyout - -subj";
        let made = Command::new("openssl").args(request.split(' ').chain(names.split(' '))).output().unwrap();
        let config = Config::default().set("ssl.ca.pem", String::from_utf8(made.stdout).unwrap()).unwrap();
        let verifier = Verifier::new(&config, &provider()).unwrap();
        let host = "kafka.example.com".try_into().unwrap();
        verifier.verify_server_cert(&verifier.trusted[0], &[], &host, &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn the_common_name_counts_only_without_dns_names() {
        assert!(is_accepted("/CN=Kafka.example.com") && is_accepted("/CN=*.example.com"));
        assert!(is_accepted("/CN=other -addext subjectAltName=DNS:kafka.example.com"));
        assert!(!is_accepted("/CN=other.example.com") && !is_accepted("/CN=*.com"));
        assert!(!is_accepted("/CN=kafka.example.com -addext subjectAltName=DNS:other.example.com"));
    }
}
