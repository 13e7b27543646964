//! The matrix of keys, digests, certificate versions and TLS versions.

use super::trial::{Case, Judge, Trial};
use super::workshop::{AUTHORITY, LOCALHOST, Order};
use super::{OUT_OF_DATE, WRONG_AUTHORITY, WRONG_NAME};
use crate::support::setting;

/// ring does not sign with RSA of 2304 bits, nor with an exponent of 3.
const KEYS: &[&str] = &["RSA-2048", "P-256", "P-384", "P-521", "ED25519", "ED448", "RSA-PSS", "RSA-2304", "RSA-1024"];
const MORE_KEYS: &[&str] = &["RSA-3072", "RSA-4096", "RSA-8192", "RSA-e3", "RSA-PSS-sha384"];
const TLS_VERSIONS: [&str; 2] = ["TLSv1_3", "TLSv1_2"];

#[derive(Debug, Clone, Copy)]
struct Kind<'a> {
    authority: &'a str,
    signing: &'a str,
    server: &'a str,
    is_version_1: bool,
    tls: &'static str,
}

/// OpenSSL's options for each way in which such a key signs.
fn signings(key: &str, is_full: bool) -> Vec<String> {
    let pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen";
    let mut digests = match key {
        "ED25519" | "ED448" => return vec![String::new()],
        "RSA-PSS-sha384" => return vec!["-sha384".into()],
        "DSA" => vec!["sha256"],
        _ if is_full => vec!["sha1", "sha224", "sha256", "sha384", "sha512"],
        "RSA-2048" => vec!["sha1", "sha224", "sha256", "sha512"],
        "P-256" => vec!["sha1", "sha512"],
        "P-384" => vec!["sha384", "sha512"],
        "P-521" => vec!["sha256", "sha512"],
        _ => vec!["sha256"],
    };
    if key == "RSA-2048" {
        digests.extend(if is_full { &["sha3-224", "sha3-256", "sha3-384", "sha3-512"][..] } else { &["sha3-256"] });
    }
    let mut signings = Vec::from_iter(digests.iter().map(|digest| format!("-{digest}")));
    if key == "RSA-2048" || is_full && key.starts_with("RSA") && key != "RSA-1024" {
        signings.extend([format!("-sha256 {pss}:digest"), format!("-sha512 {pss}:max")]);
    }
    signings
}

/// It connects where its judge does, and not with a wrong authority, a wrong name, or after its last day.
fn try_out(trial: &Trial, kind: Kind) {
    let shop = &trial.shop;
    let title = format!("{kind:?}");
    let keys = ["authority", "stranger"].map(|owner| shop.key(kind.authority, owner));
    // The stranger bears the authority's name, so only the signature tells them apart.
    let [root, stranger] = keys.each_ref().map(|key| {
        let extensions = if kind.is_version_1 { "" } else { AUTHORITY };
        shop.issue(Order { extensions, signing: kind.signing, ..Order::root(key) })
    });
    let key = shop.key(kind.server, "server");
    let extensions = if kind.is_version_1 { "" } else { LOCALHOST };
    let sound = Order { subject: "/CN=localhost", extensions, signing: kind.signing, ..Order::server(&key, &root) };
    let case = |order| Case { version: kind.tls, ..Case::new(&title, &shop.issue(order), &root) };

    let good = case(sound);
    // The server's certificate is the client's too, which puts each kind of key to both uses.
    let mutual = good.mutual(format!("ssl.certificate.location={} ssl.key.location={key}", good.chain));
    if kind.server.starts_with("RSA-PSS") && kind.tls == "TLSv1_2" {
        return trial.engine_fails(&good, 1, "Allow TLSv1.3 at both ends");
    }
    // Whether librdkafka takes these depends on how its OpenSSL was built.
    if kind.signing == "-sha1" || kind.server == "ED448" || [kind.authority, kind.server].contains(&"RSA-1024") {
        // Java tells the listener which signatures it takes on certificates. It has no name for PSS with SHA-1, nor
        // under TLS 1.3 for SHA-224, so the listener would refuse it.
        let is_pss_with_sha1 = kind.authority == "RSA-PSS" && kind.signing == "-sha1";
        if !is_pss_with_sha1 && kind.signing != "-sha224" {
            trial.connects_like(Judge::Java, &good);
        }
        trial.engine_connects(&mutual);
    } else {
        trial.connects_like(Judge::Librdkafka, &mutual);
    }
    trial.is_refused(&Case { trusted: Some(stranger.certificate), ..good }, WRONG_AUTHORITY);
    let extensions = if kind.is_version_1 { "" } else { "subjectAltName=DNS:elsewhere" };
    trial.is_refused(&case(Order { subject: "/CN=elsewhere", extensions, ..sound }), WRONG_NAME);
    trial.is_refused(&case(Order { is_expired: true, ..sound }), OUT_OF_DATE);
}

/// With `TLS_MATRIX=full` there are more keys, and each signs in every way, in both versions.
#[test]
#[ignore = "needs kcat, OpenSSL, Python and Java"]
fn each_kind_of_certificate_connects_and_is_still_checked() {
    let is_full = setting("TLS_MATRIX", String::new()) == "full";
    let keys = [KEYS, if is_full { MORE_KEYS } else { &[] }].concat();
    let trial = Trial::new();
    let mut kinds = 0;
    for (index, server) in keys.iter().enumerate() {
        for (turn, tls) in TLS_VERSIONS.into_iter().enumerate() {
            // These three have code of their own for TLS 1.2. The others take turns.
            if !is_full && turn != index % 2 && !["P-521", "ED448", "RSA-PSS"].contains(server) {
                continue;
            }
            let is_version_1 = (index / 2 + turn) % 2 == 0;
            try_out(&trial, Kind { authority: "P-256", signing: "-sha256", server, is_version_1, tls });
            kinds += 1;
        }
    }
    // An authority's signature has nothing to do with the server's key, so these take turns.
    let mut servers = ["P-256", "RSA-2048", "ED25519", "P-384", "P-521"].into_iter().cycle();
    for authority in keys.iter().chain(&["DSA"]) {
        for signing in &signings(authority, is_full) {
            for _ in 0..if is_full { 2 } else { 1 } {
                let server = servers.next().unwrap();
                let tls = TLS_VERSIONS[kinds / 3 % 2];
                try_out(&trial, Kind { authority, signing, server, is_version_1: kinds % 2 == 0, tls });
                kinds += 1;
            }
        }
    }
    println!("{kinds} kinds");
}

#[test]
#[ignore = "needs kcat, OpenSSL and Python"]
fn what_can_be_forged_is_refused() {
    let trial = Trial::new();
    let shop = &trial.shop;
    let [root_key, usual, short, tiny] = [("RSA-2048", "root"), ("P-256", "a"), ("RSA-1024", "a"), ("RSA-768", "a")]
        .map(|(kind, owner)| shop.key(kind, owner));
    let root = shop.issue(Order::root(&root_key));
    let case = |key, signing| Case::new(signing, &shop.issue(Order { signing, ..Order::server(key, &root) }), &root);
    trial.is_refused(&case(&usual, "-md5"), "signed with MD5");
    trial.is_refused(&case(&tiny, ""), "key is too short");

    // The allowances for old private clusters are not for the host's authorities.
    std::fs::write(shop.path("public.pem"), shop.read(&root.certificate)).unwrap();
    trial.engine_connects(&Case { trusted: None, ..case(&usual, "") });
    trial.engine_fails(&Case { trusted: None, ..case(&usual, "-sha1") }, 1, "signed with SHA-1");
    trial.engine_fails(&Case { trusted: None, ..case(&short, "") }, 1, "key is too short");
}
