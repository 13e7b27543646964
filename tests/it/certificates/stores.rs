//! The encodings of keys and certificates, and what happens when their files change.

use std::fs;

use oms_engine::admin::NewTopic;
use oms_engine::{Admin, Config, ErrorKind, NewMessage, Producer, Record};

use super::WRONG_AUTHORITY;
use super::trial::{Case, Judge, Trial};
use super::workshop::{Issued, Order};
use crate::support::one_core;

const WRONG_KEY_PASSWORD: &str = "the password of its key is wrong";

/// An authority, and a listener with a certificate of its.
struct Cluster {
    trial: Trial,
    root: Issued,
    case: Case,
}

impl Cluster {
    fn new() -> Self {
        let trial = Trial::new();
        let root = trial.shop.issue(Order::root(&trial.shop.key("P-256", "root")));
        let server = trial.shop.issue(Order::server(&trial.shop.key("P-256", "server"), &root));
        Self { case: Case::new("", &server, &root), trial, root }
    }

    fn client(&self, kind: &str, issuer: &Issued) -> Issued {
        self.trial
            .shop
            .issue(Order { subject: "/CN=client", ..Order::server(&self.trial.shop.key(kind, "client"), issuer) })
    }

    fn mutual(&self, title: &str, settings: String) -> Case {
        Case { title: title.into(), ..self.case.mutual(settings) }
    }

    fn trusting(&self, store: &str, settings: &str) -> Case {
        Case { trusted: Some(store.into()), settings: settings.into(), ..self.case.clone() }
    }

    fn pkcs12(&self, client: &Issued, options: &str) -> String {
        self.trial.shop.openssl(&format!("pkcs12 -export -in {} -inkey {} {options}", client.certificate, client.key))
    }
}

#[test]
#[ignore = "needs kcat, OpenSSL and Python"]
fn a_pem_key_is_read_in_each_encoding() {
    let cluster = Cluster::new();
    let trial = &cluster.trial;
    let topk8 = "pkcs8 -topk8 -provider legacy -provider default";
    let traditional = "pkey -traditional -provider legacy -provider default";
    // With whether librdkafka reads it. OpenSSL 3 keeps single DES and RC2 for those who ask.
    let encodings = [
        ("RSA-2048", traditional, "-des3", true),
        ("RSA-2048", traditional, "-aes128", true),
        ("RSA-2048", traditional, "-des", false),
        ("P-256", traditional, "-aes256", true),
        ("P-521", traditional, "-aes192", true),
        ("P-384", topk8, "-v2 aes256", true),
        ("RSA-2048", topk8, "-v2 des3 -v2prf hmacWithSHA1", true),
        ("ED25519", topk8, "-v2 aes128 -v2prf hmacWithSHA512", true),
        ("P-256", topk8, "-scrypt -scrypt_N 16", true),
        ("RSA-2048", topk8, "-v1 PBE-SHA1-3DES", true),
        ("P-256", topk8, "-v1 PBE-SHA1-2DES", true),
        ("P-256", topk8, "-v1 PBE-SHA1-RC2-128", false),
        ("P-256", topk8, "-v1 PBE-MD5-DES", false),
        ("P-256", topk8, "-v1 PBE-SHA1-DES", false),
        ("P-256", topk8, "-v1 PBE-MD5-RC2-64", false),
        ("P-256", topk8, "-v1 PBE-SHA1-RC2-64", false),
    ];
    let named =
        |client: &Issued, key: &str| format!("ssl.certificate.location={} ssl.key.location={key}", client.certificate);
    for (kind, tool, cipher, is_judged) in encodings {
        let client = cluster.client(kind, &cluster.root);
        let key = trial.shop.openssl(&format!("{tool} {cipher} -in {} -passout pass:key-secret", client.key));
        let with = |password| cluster.mutual(cipher, format!("{} ssl.key.password={password}", named(&client, &key)));
        if is_judged {
            trial.connects_like(Judge::Librdkafka, &with("key-secret"));
        } else {
            trial.engine_connects(&with("key-secret"));
        }
        trial.engine_fails(&with("other-secret"), 2, WRONG_KEY_PASSWORD);
    }
    for (kind, tool) in [("RSA-2048", traditional), ("P-256", "ec -no_public"), ("P-384", "ec -conv_form compressed")] {
        let client = cluster.client(kind, &cluster.root);
        let key = trial.shop.openssl(&format!("{tool} -in {}", client.key));
        trial.connects_like(Judge::Librdkafka, &cluster.mutual(tool, named(&client, &key)));
    }
    let client = cluster.client("P-256", &cluster.root);
    trial.engine_fails(&cluster.mutual("", named(&client, &cluster.root.key)), 2, "does not belong to its certificate");
    trial.engine_fails(&cluster.mutual("", named(&client, &trial.shop.key("DSA", "client"))), 2, "is not RSA of");
}

/// The same store as Bouncy Castle and NSS write one: with open lengths, and its content in pieces.
fn in_ber(der: &[u8]) -> Vec<u8> {
    use x509_parser::asn1_rs::{Any, FromBer};
    let (after_version, _) = Any::from_ber(Any::from_ber(der).unwrap().1.data).unwrap();
    let (seal, safes) = Any::from_ber(after_version).unwrap();
    let (tagged, _) = Any::from_ber(safes.data).unwrap();
    let kind = &safes.data[..safes.data.len() - tagged.len()];
    let content = Any::from_ber(Any::from_ber(tagged).unwrap().1.data).unwrap().1.data;
    let pieces = Vec::from_iter(content.chunks(100).flat_map(|piece| [&[4, piece.len() as u8], piece].concat()));
    [&[0x30, 0x80, 2, 1, 3, 0x30, 0x80], kind, &[0xa0, 0x80, 0x24, 0x80], &pieces, &[0; 6], seal, &[0; 2]].concat()
}

#[test]
#[ignore = "needs kcat, OpenSSL and Python"]
fn pkcs12_is_read_in_each_variety() {
    let cluster = Cluster::new();
    let trial = &cluster.trial;
    let client = cluster.client("P-256", &cluster.root);
    let with = |store: &str, password: &str| {
        cluster.mutual("", format!("ssl.keystore.location={store} ssl.keystore.password={password}"))
    };
    let varieties = [
        ("", "store-secret", true),
        ("", "p\u{e4}ss\u{1f511}", true),
        ("-keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1", "p\u{e4}ss\u{1f511}", true),
        ("-keypbe aes-128-cbc -certpbe NONE -macalg sha512", "store-secret", true),
        ("-keypbe NONE -certpbe NONE -macalg sha224 -nomaciter", "store-secret", true),
        ("-macalg sha3-256", "store-secret", true),
        ("-nomac", "store-secret", false),
        ("-legacy", "store-secret", false),
        ("-legacy", "", false),
        ("", "", false),
    ];
    for (options, password, is_judged) in varieties {
        let store = cluster.pkcs12(&client, &format!("{options} -passout pass:{password}"));
        let case = Case { title: options.into(), ..with(&store, password) };
        if is_judged {
            trial.connects_like(Judge::Librdkafka, &case);
        } else {
            trial.engine_connects(&case);
        }
        trial.engine_fails(&with(&store, "other-secret"), 2, "is wrong or missing");
    }
    let store = trial.shop.read(&cluster.pkcs12(&client, "-passout pass:store-secret"));
    trial.connects_like(Judge::Librdkafka, &with(&trial.shop.write(in_ber(&store)), "store-secret"));
    trial.engine_fails(&with(&trial.shop.write(&store[..store.len() / 2]), "store-secret"), 2, "it is cut short");
}

#[test]
#[ignore = "needs OpenSSL, Python and Java"]
fn keytools_stores_are_read() {
    let cluster = Cluster::new();
    let trial = &cluster.trial;
    let shop = &trial.shop;
    // Java writes a key on a curve without its public half.
    let own = "-keystore own.p12 -storepass store-secret -alias wanted";
    shop.keytool(&format!("-genkeypair {own} -keyalg EC -dname CN=wanted"));
    shop.keytool(&format!("-exportcert {own} -rfc -file own.pem"));
    // The listener does not trust this one, which comes first by its alias.
    shop.keytool("-genkeypair -keystore own.p12 -storepass store-secret -alias other -keyalg Ed25519 -dname CN=other");
    let with = |settings: &str| Case { clients: Some("own.pem".into()), ..cluster.mutual("", settings.into()) };
    // Python names no authorities to a client, so the order decides.
    let both = with("ssl.keystore.location=own.p12 ssl.keystore.password=store-secret");
    shop.keytool("-exportcert -keystore own.p12 -storepass store-secret -alias other -rfc -file other.pem");
    trial.engine_connects(&Case { clients: Some("other.pem".into()), ..both });

    for kind in ["JKS", "JCEKS"] {
        let source = "-srckeystore own.p12 -srcstorepass store-secret -srcalias wanted";
        let target = format!("-destkeystore own.{kind} -deststoretype {kind} -deststorepass store-secret");
        shop.keytool(&format!("-importkeystore {source} {target} -destkeypass key-secret"));
        let store = format!("ssl.keystore.location=own.{kind} ssl.keystore.password=store-secret");
        trial.engine_connects(&with(&format!("{store} ssl.key.password=key-secret")));
        trial.engine_fails(&with(&store), 2, WRONG_KEY_PASSWORD);
    }

    let import = format!("-importcert -file {} -storepass trust-secret -keystore", cluster.root.certificate);
    shop.keytool(&format!("{import} trust.p12"));
    trial.engine_connects(&cluster.trusting("trust.p12", "ssl.truststore.password=trust-secret"));
    trial.engine_fails(&cluster.trusting("trust.p12", ""), 2, "its password is wrong or missing");
    shop.keytool(&format!("{import} open.p12 -J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE"));
    trial.engine_connects(&cluster.trusting("open.p12", ""));
}

#[test]
#[ignore = "needs kcat, OpenSSL and Python"]
fn certificates_are_found_wherever_they_are_put() {
    let cluster = Cluster::new();
    let trial = &cluster.trial;
    let shop = &trial.shop;
    let root = &cluster.root;
    let converted =
        |options: &str| cluster.trusting(&shop.openssl(&format!("x509 -in {} {options}", root.certificate)), "");
    trial.engine_connects(&converted("-outform DER"));
    trial.connects_like(Judge::Librdkafka, &converted("-text -addtrust serverAuth"));
    let other = shop.issue(Order { subject: "/CN=other", ..Order::root(&shop.key("P-256", "other")) });
    for distrust in ["-addreject serverAuth", "-addtrust emailProtection"] {
        let store = [shop.read(&other.certificate), shop.read(&converted(distrust).trusted.unwrap())].concat();
        trial.is_refused(&cluster.trusting(&shop.write(store), ""), WRONG_AUTHORITY);
    }
    fs::create_dir(shop.path("folder")).unwrap();
    trial.engine_fails(&cluster.trusting("folder", ""), 2, "folder: it is empty");
    fs::write(shop.path("folder/root.pem"), shop.read(&root.certificate)).unwrap();
    fs::write(shop.path("folder/other.pem"), shop.read(&other.certificate)).unwrap();
    for (name, content) in [("no-der.pem", "AAAA"), ("no-certificate.pem", "MAMCAQU=")] {
        let block = format!("-----BEGIN CERTIFICATE-----\n{content}\n-----END CERTIFICATE-----\n");
        fs::write(shop.path("folder").join(name), block).unwrap();
    }
    trial.engine_connects(&cluster.trusting("folder", ""));
    let port = trial.listen(&cluster.case);
    let piped = trial.start_engine(&format!("topics {}", cluster.trusting("/dev/stdin", "").options(&port)));
    assert_eq!(piped.input(shop.read(&root.certificate)).exits(0).stderr.matches("stores have changed").count(), 0);

    // The listener knows only the root, so the client has to send the rest.
    let middle = shop.issue(Order::intermediate(&shop.key("P-256", "middle"), "/CN=middle", root));
    let client = cluster.client("P-256", &middle);
    let with = |chain: &[&Issued]| {
        cluster.mutual("", format!("ssl.key.location={} ssl.certificate.location={}", client.key, shop.join(chain)))
    };
    trial.connects_like(Judge::Librdkafka, &with(&[&client, &other, root, &middle]));
    trial.connects_like(Judge::Librdkafka, &Case { trusted: Some(shop.join(&[root, &middle])), ..with(&[&client]) });
    trial.engine_connects(&with(&[root, &middle, &client]));
}

#[test]
#[ignore = "needs OpenSSL and Python"]
fn new_connections_use_the_stores_as_they_are_now() {
    let cluster = Cluster::new();
    let shop = &cluster.trial.shop;
    let new_root = shop.issue(Order { subject: "/CN=new", ..Order::root(&shop.key("P-256", "new")) });
    let old = cluster.client("P-256", &cluster.root);
    let new = cluster.client("ED25519", &new_root);
    let put = |name: &str, source: &str| fs::write(shop.path(name), shop.read(source)).unwrap();
    fs::create_dir(shop.path("trusted")).unwrap();
    put("trusted/root", &new_root.certificate);
    put("chain", &old.certificate);
    put("key", &old.key);
    let port = cluster.trial.listen(&Case { clients: Some(shop.join(&[&cluster.root])), ..cluster.case.clone() });
    let mut config = Config::new(&format!("localhost:{port}")).unwrap().set("security.protocol", "SSL").unwrap();
    for (key, name) in [("ca", "trusted"), ("certificate", "chain"), ("key", "key")] {
        config = config.set(format!("ssl.{key}.location"), shop.path(name).to_str().unwrap()).unwrap();
    }
    let connect =
        || Admin::connect(&config).and_then(|admin| admin.list_topics()).map(drop).map_err(|error| error.kind());

    assert_eq!(connect(), Err(ErrorKind::Authentication));
    put("trusted/root", &cluster.root.certificate);
    assert_eq!(connect(), Ok(()));
    put("trusted/other", &new_root.certificate);
    fs::write(shop.path("trusted/root"), &shop.read(&cluster.root.certificate)[..100]).unwrap();
    assert_eq!(connect(), Ok(()));
    put("trusted/root", &cluster.root.certificate);
    // Halfway through a renewal, the key does not belong to the certificate.
    put("key", &new.key);
    assert_eq!(connect(), Ok(()));
    fs::remove_file(shop.path("chain")).unwrap();
    assert_eq!(connect(), Ok(()));
    // This listener does not know the new authority, and no resumed session hides that.
    put("chain", &new.certificate);
    assert!(connect().is_err());
}

#[test]
#[ignore = "needs OpenSSL and Python"]
fn a_half_written_store_is_warned_of_once_and_the_old_one_stays() {
    let cluster = Cluster::new();
    let trial = &cluster.trial;
    let plain = Config::new(&trial.bootstrap).unwrap();
    Admin::connect(&plain).unwrap().create_topic(&NewTopic::new("orders")).unwrap();
    let producer = Producer::connect(&plain).unwrap();
    let send = || producer.send(Record::message("orders", NewMessage::new(1, "crate"))).wait().unwrap();
    let options = cluster.case.options(&trial.listen(&cluster.case));
    let mut reader = trial.start_engine(&format!("consume --topic orders {options} {}", one_core()));
    send();
    reader.runs_until_it_prints(1);

    let whole = trial.shop.read(&cluster.root.certificate);
    // Moved into place, or the engine might see an empty file too, which is another change.
    let half = trial.shop.write(&whole[..whole.len() / 2]);
    fs::rename(trial.shop.path(&half), trial.shop.path(&cluster.root.certificate)).unwrap();
    for lines in 2..4 {
        trial.cut_connections();
        send();
        reader.runs_until_it_prints(lines);
    }
    assert_eq!(reader.stop().says("a PEM block has no END line").stderr.matches("the old ones stay").count(), 1);
}

#[test]
#[ignore = "needs OpenSSL and Python"]
fn a_key_store_may_lack_a_usable_key_but_not_lose_it() {
    let cluster = Cluster::new();
    let trial = &cluster.trial;
    let shop = &trial.shop;
    let whole = |client: Issued| [shop.read(&client.key), shop.read(&client.certificate)].concat();
    let keyless = &cluster.root.certificate;
    for store in [keyless, &shop.write(whole(cluster.client("DSA", &cluster.root)))] {
        let settings = format!("ssl.keystore.location={store}");
        trial.engine_connects(&cluster.trusting(keyless, &settings)).says("has no private key that can be used");
    }
    trial.engine_fails(&cluster.mutual("", format!("ssl.certificate.location={keyless}")), 2, "has no private key");

    let port = trial.listen(&cluster.mutual("", String::new()));
    let mut config = Config::new(&format!("localhost:{port}")).unwrap().set("security.protocol", "SSL").unwrap();
    for (key, name) in [("ssl.ca.location", keyless.as_str()), ("ssl.keystore.location", "own")] {
        config = config.set(key, shop.path(name).to_str().unwrap()).unwrap();
    }
    for content in [whole(cluster.client("P-256", &cluster.root)), shop.read(keyless)] {
        fs::write(shop.path("own"), content).unwrap();
        Admin::connect(&config).unwrap().list_topics().unwrap();
    }
}

#[test]
#[ignore = "needs OpenSSL and Python"]
fn what_is_wrong_with_a_store_is_named() {
    let cluster = Cluster::new();
    let trial = &cluster.trial;
    let shop = &trial.shop;
    let root = &cluster.root;
    for form in ["PEM", "DER"] {
        let store = shop.openssl(&format!("crl2pkcs7 -nocrl -certfile {} -outform {form}", root.certificate));
        trial.engine_fails(&cluster.trusting(&store, ""), 2, &format!("{store}: it is PKCS#7"));
    }
    trial.engine_fails(&cluster.trusting(&root.key, ""), 2, &format!("{} holds no certificate", root.key));
    let own = |certificate: &str, key: &str| format!("ssl.certificate.location={certificate} ssl.key.location={key}");
    for tool in ["pkey", "pkcs8 -topk8 -nocrypt", "pkcs8 -topk8 -passout pass:key-secret"] {
        let key = shop.openssl(&format!("{tool} -in {} -outform DER", root.key));
        trial.engine_fails(&cluster.mutual("", own(&root.certificate, &key)), 2, &format!("{key}: it is a key in DER"));
    }
    let old = shop.issue(Order { is_expired: true, ..Order::server(&shop.key("P-256", "client"), root) });
    let run = trial.engine_connects(&cluster.trusting(&root.certificate, &own(&old.certificate, &old.key)));
    run.says("this client has a certificate that is out of date ('CN=broker' expired at");
}

#[test]
#[ignore = "needs OpenSSL, Python and Java"]
fn a_keys_entry_in_jks_is_trusted_without_its_authority() {
    let cluster = Cluster::new();
    let client = cluster.client("P-256", &cluster.root);
    let store = cluster.pkcs12(&client, &format!("-certfile {} -passout pass:store-secret", cluster.root.certificate));
    let target = "-destkeystore own.jks -deststoretype JKS -deststorepass store-secret";
    cluster.trial.shop.keytool(&format!("-importkeystore -srckeystore {store} -srcstorepass store-secret {target}"));
    cluster.trial.engine_fails(&cluster.trusting("own.jks", ""), 1, WRONG_AUTHORITY);
}

#[test]
#[ignore = "needs kcat, OpenSSL and Python"]
fn cipher_suites_may_be_named_as_for_librdkafka() {
    let cluster = Cluster::new();
    let with =
        |version, suites| Case { version, settings: format!("ssl.cipher.suites={suites}"), ..cluster.case.clone() };
    let connects = |case| cluster.trial.connects_like(Judge::Librdkafka, &case);
    connects(with("TLSv1_2", "ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384"));
    connects(with("TLSv1_2", "HIGH:!aNULL")).says("(HIGH !aNULL) are not evaluated");
    connects(with("TLSv1_3", "ECDHE-RSA-AES256-GCM-SHA384"));
    cluster.trial.engine_fails(&with("TLSv1_2", "ECDHE-RSA-AES256-GCM-SHA384"), 1, "could not agree on TLS");
}
