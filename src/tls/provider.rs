//! The ciphers and key exchanges of a handshake: ring's, with what brokers on P-521 and Ed448 need.

use std::sync::LazyLock;

use p521::elliptic_curve::Generate;
use p521::elliptic_curve::sec1::ToSec1Point;
use rustls::crypto::{self, ActiveKeyExchange, CipherSuiteCommon, CryptoProvider, SharedSecret, SupportedKxGroup};
use rustls::{NamedGroup, PeerMisbehaved, SignatureScheme, SupportedCipherSuite, Tls12CipherSuite};

/// Under TLS 1.2 a suite lists the signatures that go with it, and ring's lists lack Ed448.
static TLS12_SUITES: LazyLock<Vec<Tls12CipherSuite>> = LazyLock::new(|| {
    const ON_CURVES: &[SignatureScheme] = &[
        SignatureScheme::ECDSA_NISTP256_SHA256,
        SignatureScheme::ECDSA_NISTP384_SHA384,
        SignatureScheme::ECDSA_NISTP521_SHA512,
        SignatureScheme::ED25519,
        SignatureScheme::ED448,
    ];
    let widen = |suite: SupportedCipherSuite| {
        let SupportedCipherSuite::Tls12(suite) = suite else { return None };
        let sign = if suite.sign.contains(&SignatureScheme::ED25519) { ON_CURVES } else { suite.sign };
        Some(Tls12CipherSuite { common: CipherSuiteCommon { ..suite.common }, sign, ..*suite })
    };
    ring().cipher_suites.into_iter().filter_map(widen).collect()
});

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds with a C compiler alone")]
fn ring() -> CryptoProvider {
    crypto::ring::default_provider()
}

pub(crate) fn provider() -> CryptoProvider {
    let mut provider = ring();
    provider.cipher_suites.retain(|suite| suite.tls13().is_some());
    provider.cipher_suites.extend(TLS12_SUITES.iter().map(SupportedCipherSuite::Tls12));
    // Under TLS 1.2 a server uses its certificate only if the client offers that curve for key exchange too.
    provider.kx_groups.push(&P521);
    provider
}

#[derive(Debug)]
struct P521;

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        let secret = p521::ecdh::EphemeralSecret::try_generate().map_err(|_| rustls::Error::FailedToGetRandomBytes)?;
        let point = secret.public_key().to_sec1_point(false);
        Ok(Box::new(P521Exchange { secret, point }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

struct P521Exchange {
    secret: p521::ecdh::EphemeralSecret,
    point: p521::Sec1Point,
}

impl ActiveKeyExchange for P521Exchange {
    fn complete(self: Box<Self>, peer_point: &[u8]) -> Result<SharedSecret, rustls::Error> {
        let peer = p521::PublicKey::from_sec1_bytes(peer_point).map_err(|_| PeerMisbehaved::InvalidKeyShare)?;
        Ok(self.secret.diffie_hellman(&peer).raw_secret_bytes()[..].into())
    }

    fn pub_key(&self) -> &[u8] {
        self.point.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}
