//! Turns the `ssl.*` settings into rustls's, and again whenever a file that they name has changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustls::pki_types::UnixTime;
use rustls::{ClientConfig, version};

use super::{Config, NameCheck, Secret, properties};
use crate::error::{Error, Printable, Result};
use crate::tls::stores::{self, Purpose, Store};
use crate::tls::{self, Authorities, Identities, Verifier};

impl Config {
    /// The first call reads the certificates and keys.
    pub(crate) fn tls_for_any_protocol(&self) -> Result<Arc<TlsSettings>> {
        self.tls.get_or_init(|| TlsSettings::load(self).map(Arc::new)).clone()
    }

    /// Whether any setting gives a certificate or a key.
    pub(crate) fn names_stores(&self) -> bool {
        self.trust_source().is_some() || self.identity_sources().next().is_some()
    }

    fn trust_source(&self) -> Option<Source<'_>> {
        Source::either(&self.truststore, "ssl.truststore.certificates", &self.trusted_pem)
    }

    /// A later one's keys or certificates take the place of an earlier one's.
    fn identity_sources(&self) -> impl Iterator<Item = Source<'_>> {
        let key = Source::either(&self.key_file, "ssl.keystore.key", &self.key_pem);
        let chain = Source::either(&self.chain_file, "ssl.keystore.certificate.chain", &self.chain_pem);
        [self.keystore.as_deref().map(Source::File), key, chain].into_iter().flatten()
    }
}

/// What new connections are made with.
pub(crate) struct TlsSettings {
    config: Config,
    state: Mutex<State>,
}

struct State {
    /// As last read, even if that was of no use. So each change is tried, and warned of, once.
    files: Files,
    /// From the last files that were of use.
    in_force: Arc<ClientConfig>,
}

/// What becomes of an `ssl.keystore.location` without a key that can be used.
#[derive(Clone, Copy, PartialEq)]
enum Keyless {
    /// Java connects without a certificate, and files name such stores for listeners that want none.
    Allowed,
    /// A store that has lost its key is being rewritten.
    Refused,
}

impl TlsSettings {
    fn load(config: &Config) -> Result<Self> {
        let files = Files::read(config, &Files::default());
        let in_force = build(config, &files, Keyless::Allowed)?;
        // With the original's cell, it would own itself.
        let config = Config { tls: Arc::default(), ..config.clone() };
        Ok(Self { config, state: Mutex::new(State { files, in_force }) })
    }

    /// It reads the files again, so no shard may call it. Contents are compared, since a file's times and size can
    /// stay the same through a change.
    pub fn for_new_connection(&self) -> Arc<ClientConfig> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let files = Files::read(&self.config, &state.files);
        if files != state.files {
            let has_key = state.in_force.client_auth_cert_resolver.has_certs();
            // New settings have no sessions to resume, which would carry the old identity and trust along.
            match build(&self.config, &files, if has_key { Keyless::Refused } else { Keyless::Allowed }) {
                Ok(settings) => {
                    tracing::info!("the TLS stores have changed, and new connections use them");
                    state.in_force = settings;
                }
                Err(error) => {
                    tracing::warn!("the TLS stores have changed, but the old ones stay: {}", Printable(error.cause()));
                }
            }
            state.files = files;
        }
        state.in_force.clone()
    }
}

/// The content of each file that the settings name.
#[derive(Default, PartialEq)]
struct Files(BTreeMap<PathBuf, File>);

#[derive(Clone, PartialEq)]
struct File {
    content: Result<Vec<u8>>,
    kind: FileKind,
}

#[derive(Clone, Copy, PartialEq)]
enum FileKind {
    Regular,
    /// A pipe, as from a shell's `<(…)`, gives its content only once.
    Stream,
    /// Many have a dead link or the like for good. Only more of those than at the start mean a change under way.
    Folder {
        flaws_max: usize,
    },
}

impl Files {
    fn read(config: &Config, before: &Self) -> Self {
        let trust = config.trust_source().map(|source| (source, Purpose::Trust));
        let identity = config.identity_sources().map(|source| (source, Purpose::Identity { key_password: None }));
        let mut files = BTreeMap::new();
        for (source, purpose) in trust.into_iter().chain(identity) {
            let Source::File(path) = source else { continue };
            files.entry(path.to_owned()).or_insert_with(|| File::read(path, purpose, before.0.get(path)));
        }
        Self(files)
    }
}

impl File {
    fn read(path: &Path, purpose: Purpose, before: Option<&Self>) -> Self {
        let kind = match before {
            Some(before) if before.kind == FileKind::Stream => return before.clone(),
            Some(Self { kind: FileKind::Folder { flaws_max }, .. }) => {
                return Self::read_folder(path, Some(*flaws_max));
            }
            Some(before) => before.kind,
            None if path.is_dir() && matches!(purpose, Purpose::Trust) => return Self::read_folder(path, None),
            None if path.is_file() => FileKind::Regular,
            None => FileKind::Stream,
        };
        Self { content: properties::read_file(path, role(purpose)), kind }
    }

    /// Its content is its certificates in DER, one after another.
    fn read_folder(path: &Path, flaws_max: Option<usize>) -> Self {
        let found = rustls_native_certs::load_certs_from_paths(None, Some(path));
        let (sound, damaged): (Vec<_>, Vec<_>) = found.certs.iter().partition(|der| tls::is_certificate(der));
        let flaws = found.errors.len() + damaged.len();
        let flaws_max = flaws_max.unwrap_or(flaws);
        let content = if flaws > flaws_max {
            Err(Error::config(format_args!("cannot read a file of the trust store {}", path.display()), "Check it"))
        } else {
            Ok(sound.iter().flat_map(|der| der.to_vec()).collect())
        };
        Self { content, kind: FileKind::Folder { flaws_max } }
    }
}

fn role(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Trust => "the trust store",
        Purpose::Identity { .. } => "the key store",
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

    fn name(&self, purpose: Purpose) -> String {
        match self {
            Self::File(path) => format!("{} {}", role(purpose), path.display()),
            Self::Inline { key, .. } => key.to_string(),
        }
    }

    fn open(&self, files: &Files, password: &Option<Secret>, purpose: Purpose) -> Result<Store> {
        let bytes = match self {
            Self::File(path) => files.0[*path].content.as_deref().map_err(Error::clone)?,
            Self::Inline { pem, .. } => pem.reveal().as_bytes(),
        };
        stores::open(bytes, &properties::decode(bytes), password.as_ref().map(Secret::reveal), purpose).map_err(
            |flaw| {
                let remedy = match purpose {
                    Purpose::Trust => "Check it, and ssl.truststore.password",
                    Purpose::Identity { .. } => "Check it, ssl.keystore.password and ssl.key.password",
                };
                Error::config(format_args!("cannot read {}: {flaw}", self.name(purpose)), remedy)
            },
        )
    }
}

fn build(config: &Config, files: &Files, keyless: Keyless) -> Result<Arc<ClientConfig>> {
    let mut provider = tls::provider();
    if let Some(names) = &config.cipher_suites {
        let keywords = tls::restrict_suites(&mut provider.cipher_suites, names);
        if !keywords.is_empty() {
            tracing::warn!(
                "the keywords in ssl.cipher.suites ({}) are not evaluated: one that adds suites adds all, which are \
                 ECDHE with AES-GCM or ChaCha20, and others do nothing. To allow fewer, name them",
                Printable(&keywords.join(" "))
            );
        }
    }
    let versions = [("TLSv1.2", &version::TLS12), ("TLSv1.3", &version::TLS13)];
    let enabled = versions.into_iter().filter(|(name, _)| config.tls_versions.iter().any(|enabled| enabled == name));
    let source = config.trust_source();
    let trusted = match &source {
        Some(source) => source.open(files, &config.truststore_password, Purpose::Trust)?.certificates,
        None => rustls_native_certs::load_native_certs().certs.iter().map(|der| der.to_vec()).collect(),
    };
    let authorities = if source.is_some() { Authorities::Private } else { Authorities::Public };
    let verifier = Verifier::new(&trusted, authorities, config.name_check == NameCheck::Https).ok_or_else(|| {
        let remedy = "Name the certificate of the brokers' authority in ssl.truststore.location";
        let name = source.as_ref().map_or("this host's trust store".into(), |source| source.name(Purpose::Trust));
        Error::config(format_args!("{name} holds no certificate"), remedy)
    })?;
    let identities = identities(config, files, &trusted, keyless)?;
    // Java's brokers do not say why they refuse a certificate.
    if let Some(flaw) = identities.flaw_in_dates(UnixTime::now().as_secs() as i64) {
        tracing::warn!("this client {flaw}. Renew it, or correct this host's clock");
    }
    let settings = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&Vec::from_iter(enabled.map(|(_, version)| version)))
        .map_err(|_| {
            let remedy = "Allow TLSv1.2 or TLSv1.3, and an AES-GCM or ChaCha20 suite by Java's or OpenSSL's name";
            Error::config("ssl.enabled.protocols and ssl.cipher.suites leave nothing that can be honoured", remedy)
        })?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(Arc::new(identities));
    Ok(Arc::new(settings))
}

/// Our own certificates and keys, for mutual TLS.
fn identities(config: &Config, files: &Files, trusted: &[Vec<u8>], keyless: Keyless) -> Result<Identities> {
    if config.identity_sources().next().is_none() {
        return Ok(Identities::default());
    }
    let purpose = Purpose::Identity { key_password: config.key_password.as_ref().map(Secret::reveal) };
    let mut own = Store::default();
    for source in config.identity_sources() {
        let store = source.open(files, &config.keystore_password, purpose)?;
        if !store.keys.is_empty() {
            own.keys = store.keys;
        }
        if !store.certificates.is_empty() {
            own.certificates = store.certificates;
        }
    }
    if let Some(path) = &config.keystore
        && keyless == Keyless::Allowed
        && config.identity_sources().count() == 1
        && !own.keys.iter().any(|key| Identities::can_use(key))
    {
        tracing::warn!(
            "the key store {} has no private key that can be used, so this client shows no certificate. For mutual \
             TLS, put an RSA, ECDSA or EdDSA key in it",
            Printable(&path.display().to_string())
        );
        return Ok(Identities::default());
    }
    Identities::new(&own.keys, &own.certificates, trusted).map_err(|flaw| {
        let remedy = "Name a key with its certificate: ssl.keystore.location, or ssl.key.location with \
                      ssl.certificate.location";
        Error::config(format_args!("this client's TLS identity {flaw}"), remedy)
    })
}
