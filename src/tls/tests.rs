//! What no honest server shows. `tests/it/certificates` has the rest.

use std::process::Command;

use rustls::ProtocolVersion::{TLSv1_2, TLSv1_3};
use rustls::client::ResolvesClientCert;

use super::certificate::Certificate;
use super::private_key::PrivateKey;
use super::signature::{self, Algorithm};
use super::stores::{self, Purpose, Store};
use super::{Authorities, Identities, Verifier};

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

fn shell(script: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("bash").current_dir(&folder).args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// A command that writes a key and its self-signed certificate to the file `own`.
fn making(key: &str, name: &str) -> String {
    format!("openssl req -x509 -newkey {key} -nodes -subj /CN={name} -keyout own -out own")
}

fn open(bytes: &[u8], password: Option<&str>) -> Result<Store, &'static str> {
    stores::open(bytes, &String::from_utf8_lossy(bytes), password, Purpose::Identity { key_password: Some("secret") })
}

fn self_signed(key: &str, name: &str) -> Store {
    open(&shell(&format!("{}; cat own", making(key, name))), None).unwrap()
}

#[test]
fn a_handshake_needs_the_certificates_key_and_a_scheme_of_its_version() {
    let curves = ["P-384", "P-521"].map(|curve| P256.replace("P-256", curve));
    for kind in ["rsa:1536", "rsa:2048", "rsa-pss", P256, &curves[0], &curves[1], "ed25519", "ed448"] {
        let own = self_signed(kind, "own");
        let verifier = Verifier::new(&own.certificates, Authorities::Private, true).unwrap();
        let key = PrivateKey::parse(&own.keys[0]).unwrap();
        let kind = Certificate::parse(&own.certificates[0]).unwrap().key.unwrap().kind;
        for scheme in signature::schemes().into_iter().filter(|scheme| scheme.key == kind) {
            let signature = key.sign(b"hello", scheme.algorithm).unwrap();
            let passes = |message: &[u8], code, signature: &[u8], version| {
                verifier.verify_handshake(message, &own.certificates[0], code, signature, version).is_ok()
            };
            assert!(passes(b"hello", scheme.code, &signature, TLSv1_2), "{scheme:?}");
            assert!(!passes(b"other", scheme.code, &signature, TLSv1_2), "{scheme:?}");
            assert!(!passes(b"hello", scheme.code, &[], TLSv1_2), "{scheme:?}");
            for other in signature::schemes() {
                let is_right = other.code == scheme.code && !matches!(scheme.algorithm, Algorithm::RsaPkcs1(_));
                assert_eq!(passes(b"hello", other.code, &signature, TLSv1_3), is_right, "{scheme:?} as {other:?}");
            }
        }
    }
}

#[test]
fn of_several_keys_the_one_is_used_whose_authority_the_server_names() {
    let [first, second] = ["first", "second"].map(|name| self_signed(P256, name));
    let certificates = [second.certificates, first.certificates].concat();
    let identities = Identities::new(&[first.keys, second.keys].concat(), &certificates, &[]).unwrap();
    let schemes = signature::schemes().map(|scheme| scheme.code);
    let chosen = |authorities: &[&[u8]]| identities.resolve(authorities, &schemes).unwrap().cert[0].to_vec();
    let second = x509_parser::parse_x509_certificate(&certificates[0]).unwrap().1;
    assert_eq!(chosen(&[b"damaged", second.issuer().as_raw()]), certificates[0]);
    assert_eq!(chosen(&[]), certificates[1]);
}

/// Each with one byte changed, or cut short.
fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let changed = |at: usize, mask: u8| [&bytes[..at], &[bytes[at] ^ mask], &bytes[at + 1..]].concat();
    (0..bytes.len()).flat_map(move |at| [changed(at, 0x01), changed(at, 0x80), bytes[..at].to_vec()])
}

#[test]
fn no_damage_to_what_a_certificate_says_goes_unnoticed() {
    let extensions = "-addext subjectAltName=DNS:a,IP:::1 -addext 'nameConstraints=permitted;DNS:a,excluded;IP:::/::'";
    let own = open(&shell(&format!("{} {extensions}; cat own", making("rsa:2048", "own"))), None).unwrap();
    let sound = Certificate::parse(&own.certificates[0]).unwrap();
    let key = sound.key.as_ref().unwrap();
    assert!(sound.is_signed_by(key));
    let signed_part = |der| x509_parser::parse_x509_certificate(der).unwrap().1.tbs_certificate.as_ref().to_vec();
    for certificate in Vec::from_iter(damaged(&sound.der).filter_map(|der| Certificate::parse(&der))).iter() {
        assert!(!certificate.is_signed_by(key) || signed_part(&certificate.der) == signed_part(&sound.der));
    }
}

#[test]
fn a_damaged_store_never_panics() {
    let commands = [
        "pkcs12 -export -in own -iter 1 -certpbe NONE",
        "pkcs12 -export -in own -iter 1 -nocerts -keypbe PBE-SHA1-3DES",
        "pkcs12 -export -in own -nomac -nocerts -keypbe NONE",
        "pkey -in own -traditional -des3",
    ];
    for command in commands {
        let sound = shell(&format!("{}; openssl {command} -passout pass:secret", making(P256, "own")));
        assert!(PrivateKey::parse(&open(&sound, Some("secret")).unwrap().keys[0]).is_some());
        for bytes in damaged(&sound) {
            let _ = open(&bytes, Some("secret"));
            // Without a password, no seal keeps the damage from the parser.
            for key in open(&bytes, None).unwrap_or_default().keys.iter().filter(|_| command.contains("-nomac")) {
                PrivateKey::parse(key);
            }
        }
    }
}
