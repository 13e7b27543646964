//! Names, purposes, and the way from a server's certificate to a trusted one.

use super::trial::{Case, Judge, Trial};
use super::workshop::{AUTHORITY, Issued, LOCALHOST, Order};
use super::{OUT_OF_DATE, WRONG_AUTHORITY, WRONG_NAME};

const NO_AUTHORITY: &str = "is not an authority's";
const NOT_FOR_SERVERS: &str = "not meant for TLS servers";

fn keys<const N: usize>(trial: &Trial) -> [String; N] {
    std::array::from_fn(|owner| trial.shop.key("P-256", &owner.to_string()))
}

/// The server sends `chain`, which begins with its own certificate.
fn sending(trial: &Trial, title: &str, chain: &[&Issued], trusted: &Issued) -> Case {
    Case { chain: trial.shop.join(chain), ..Case::new(title, chain[0], trusted) }
}

#[test]
#[ignore = "needs kcat, OpenSSL and Python"]
fn a_servers_names_and_purposes_count_as_for_librdkafka() {
    let trial = Trial::new();
    let [root_key, key] = keys(&trial);
    let root = trial.shop.issue(Order::root(&root_key));
    let cases = [
        ("localhost", "/CN=LocalHost", "keyUsage=digitalSignature", None),
        ("localhost", "/CN=localhost/CN=other", "", None),
        ("localhost", "/CN=localhost", "subjectAltName=IP:10.0.0.1", None),
        ("localhost", "/CN=localhost", "subjectAltName=DNS:other", Some(WRONG_NAME)),
        ("localhost", "/O=localhost", "", Some("it is for no host")),
        ("localhost", "/CN=*", "", Some(WRONG_NAME)),
        ("localhost", "/CN=other", "subjectAltName=DNS:not_a_host,URI:spiffe://a/b,DNS:LOCALHOST", None),
        ("127.0.0.1", "/CN=other", "subjectAltName=IP:::1,IP:127.0.0.1", None),
        ("127.0.0.1", "/CN=other", "subjectAltName=IP:127.0.0.2", Some("it is for 127.0.0.2")),
        ("127.0.0.1", "/CN=127.0.0.1", "", Some("of the type IP")),
        ("127.0.0.1", "/CN=other", "subjectAltName=DNS:127.0.0.1", Some("of the type IP")),
        ("localhost", "/CN=localhost", "basicConstraints=critical,CA:TRUE", None),
        ("localhost", "/CN=localhost", "extendedKeyUsage=critical,clientAuth,serverAuth", None),
        ("localhost", "/CN=localhost", "extendedKeyUsage=clientAuth", Some(NOT_FOR_SERVERS)),
        ("localhost", "/CN=localhost", "keyUsage=keyCertSign", Some(NOT_FOR_SERVERS)),
        ("localhost", "/CN=localhost", "certificatePolicies=critical,1.2.3.4", None),
        ("localhost", "/CN=localhost", "1.2.3.4=ASN1:NULL", None),
        ("localhost", "/CN=localhost", "1.2.3.4=critical,ASN1:NULL", Some("not supported (1.2.3.4)")),
    ];
    for (host, subject, extensions, complaint) in cases {
        let server = trial.shop.issue(Order { subject, extensions, ..Order::server(&key, &root) });
        let case = Case { host, ..Case::new(format!("{subject} {extensions}"), &server, &root) };
        match complaint {
            Some(complaint) => trial.is_refused(&case, complaint),
            None => _ = trial.connects_like(Judge::Librdkafka, &case),
        }
    }
}

#[test]
#[ignore = "needs kcat, OpenSSL, Python and Java"]
fn a_chain_is_found_in_any_order_and_among_extras() {
    let trial = Trial::new();
    let shop = &trial.shop;
    let [root_key, upper_key, lower_key, key, other_key] = keys(&trial);
    let root = shop.issue(Order::root(&root_key));
    let upper = shop.issue(Order::intermediate(&upper_key, "/CN=upper", &root));
    let lower_order = Order::intermediate(&lower_key, "/CN=lower", &upper);
    let lower = shop.issue(lower_order);
    let server = shop.issue(Order::server(&key, &lower));
    let expired = shop.issue(Order { is_expired: true, ..lower_order });
    let namesake = shop.issue(Order { key: &other_key, ..lower_order });
    let stranger = shop.issue(Order::root(&other_key));

    let sound: [&[&Issued]; 4] = [
        &[&server, &lower, &upper],
        &[&server, &root, &upper, &lower],
        &[&server, &server, &stranger, &upper, &namesake, &lower, &lower],
        &[&server, &expired, &lower, &upper],
    ];
    for (index, chain) in sound.into_iter().enumerate() {
        trial.connects_like(Judge::Librdkafka, &sending(&trial, &format!("chain {index}"), chain, &root));
    }
    let whole = Case { trusted: Some(shop.join(&[&stranger, &lower, &root, &upper])), ..Case::new("", &server, &root) };
    trial.connects_like(Judge::Librdkafka, &whole);
    trial.connects_like(Judge::Java, &sending(&trial, "no root in the store", &[&server, &lower], &upper));
    let respelt = shop.issue(Order { subject: "/CN=ROOT", ..Order::root(&root_key) });
    trial.connects_like(Judge::Librdkafka, &sending(&trial, "capitals", sound[0], &respelt));

    trial.is_refused(&sending(&trial, "a gap", &[&server, &upper], &root), WRONG_AUTHORITY);
    trial.is_refused(&sending(&trial, "a namesake", &[&server, &namesake, &upper], &root), WRONG_AUTHORITY);
    trial.is_refused(&sending(&trial, "its own root", sound[1], &stranger), WRONG_AUTHORITY);
    trial.is_refused(&sending(&trial, "expired", &[&server, &expired, &upper], &root), "'CN=lower' expired at");

    // Each of these could follow any other, which makes millions of chains.
    let maze = Vec::from_iter((0..12).map(|_| shop.issue(Order { subject: "/CN=lower", ..Order::root(&other_key) })));
    let maze = Vec::from_iter([&server].into_iter().chain(&maze));
    trial.is_refused(&sending(&trial, "a maze", &maze, &root), WRONG_AUTHORITY);
}

#[test]
#[ignore = "needs kcat, OpenSSL and Python"]
fn an_authority_is_held_to_its_limits() {
    let trial = Trial::new();
    let shop = &trial.shop;
    let [root_key, middle_key, lower_key, key] = keys(&trial);
    let root = shop.issue(Order::root(&root_key));
    let limited = |limit: &str| format!("{AUTHORITY} nameConstraints=critical,{limit}");
    let beyond = Some("may not vouch for");
    let in_unit = limited("permitted;dirName:unit [unit] O=ours");
    let cases = [
        ("", LOCALHOST, Some(NO_AUTHORITY)),
        (LOCALHOST, LOCALHOST, Some(NO_AUTHORITY)),
        ("basicConstraints=CA:FALSE", LOCALHOST, Some(NO_AUTHORITY)),
        ("basicConstraints=CA:TRUE keyUsage=digitalSignature", LOCALHOST, Some(NO_AUTHORITY)),
        ("basicConstraints=CA:TRUE,pathlen:0", LOCALHOST, None),
        ("basicConstraints=CA:TRUE extendedKeyUsage=emailProtection", LOCALHOST, Some(NOT_FOR_SERVERS)),
        (&limited("permitted;DNS:localhost"), LOCALHOST, None),
        (&limited("permitted;DNS:example.com"), LOCALHOST, beyond),
        (&limited("excluded;DNS:localhost"), LOCALHOST, beyond),
        (&limited("permitted;DNS:localhost"), "subjectAltName=DNS:localhost,DNS:example.com", beyond),
        (&limited("permitted;IP:10.0.0.0/255.0.0.0"), "subjectAltName=DNS:localhost,IP:10.1.1.1", None),
        (&limited("permitted;IP:10.0.0.0/255.0.0.0"), "subjectAltName=DNS:localhost,IP:11.1.1.1", beyond),
        (&in_unit, LOCALHOST, None),
        (&in_unit.replace("ours", "theirs"), LOCALHOST, beyond),
    ];
    let under = |authority: &Issued, extensions| {
        shop.issue(Order { subject: "/O=ours/CN=localhost", extensions, ..Order::server(&key, authority) })
    };
    for (limits, extensions, complaint) in cases {
        let middle = shop.issue(Order { extensions: limits, ..Order::intermediate(&middle_key, "/CN=middle", &root) });
        let case = sending(&trial, limits, &[&under(&middle, extensions), &middle], &root);
        match complaint {
            Some(complaint) => trial.is_refused(&case, complaint),
            None => _ = trial.connects_like(Judge::Librdkafka, &case),
        }
    }

    let extensions = "basicConstraints=CA:TRUE,pathlen:0";
    let middle = shop.issue(Order { extensions, ..Order::intermediate(&middle_key, "/CN=middle", &root) });
    let lower = shop.issue(Order::intermediate(&lower_key, "/CN=lower", &middle));
    let too_deep = sending(&trial, "too deep", &[&under(&lower, LOCALHOST), &lower, &middle], &root);
    trial.is_refused(&too_deep, "fewer authorities below it");

    let root = shop.issue(Order { extensions: "basicConstraints=CA:FALSE", ..Order::root(&root_key) });
    trial.is_refused(&Case::new("a root that denies it", &under(&root, LOCALHOST), &root), NO_AUTHORITY);
    let root = shop.issue(Order { extensions: &limited("permitted;DNS:example.com"), ..Order::root(&root_key) });
    trial.is_refused(&Case::new("a limited root", &under(&root, LOCALHOST), &root), "may not vouch for");
    // OpenSSL lets this one through, since the name has no dot.
    trial.engine_fails(&Case::new("a common name", &under(&root, ""), &root), 1, "may not vouch for localhost");
}

#[test]
#[ignore = "needs kcat, OpenSSL, Python and Java"]
fn a_servers_own_certificate_may_be_what_is_trusted() {
    let trial = Trial::new();
    let shop = &trial.shop;
    let [root_key, key] = keys(&trial);
    for extensions in ["", "basicConstraints=CA:TRUE", "basicConstraints=CA:FALSE"] {
        let order = Order { subject: "/CN=localhost", extensions, ..Order::root(&key) };
        let own = shop.issue(order);
        trial.connects_like(Judge::Librdkafka, &Case::new(extensions, &own, &own));
        trial.engine_connects(&Case::new("renewed with the same key", &shop.issue(order), &own));
        trial.is_refused(&Case::new(extensions, &shop.issue(Order { key: &root_key, ..order }), &own), WRONG_AUTHORITY);
        trial.is_refused(&Case { host: "127.0.0.1", ..Case::new(extensions, &own, &own) }, WRONG_NAME);
        trial.is_refused(&Case::new(extensions, &shop.issue(Order { is_expired: true, ..order }), &own), OUT_OF_DATE);
    }

    let root = shop.issue(Order::root(&root_key));
    let server = shop.issue(Order::server(&key, &root));
    trial.connects_like(Judge::Java, &Case::new("without its authority", &server, &server));
    let expired = shop.issue(Order { is_expired: true, ..Order::server(&key, &root) });
    trial.connects_like(Judge::Java, &Case::new("expired", &expired, &expired)).says(OUT_OF_DATE);
    let expired_root = shop.issue(Order { is_expired: true, ..Order::root(&root_key) });
    trial.connects_like(Judge::Java, &Case::new("an expired root", &server, &expired_root));
}

#[test]
#[ignore = "needs kcat, OpenSSL, Python and Java"]
fn a_trusted_certificate_of_version_3_signs_others_only_if_it_says_so() {
    let trial = Trial::new();
    let shop = &trial.shop;
    let [root_key, middle_key, key] = keys(&trial);
    let under = |extensions| {
        let root = shop.issue(Order { extensions, ..Order::root(&root_key) });
        Case::new(extensions, &shop.issue(Order::server(&key, &root)), &root)
    };
    // This is all that keytool puts in a new key's certificate.
    let silent = "subjectKeyIdentifier=hash";
    trial.is_refused(&under(silent), NO_AUTHORITY);
    trial.engine_connects(&under("keyUsage=keyCertSign"));

    let order = Order { subject: "/CN=localhost", extensions: silent, ..Order::root(&key) };
    trial.engine_connects(&Case::new("renewed with the same key", &shop.issue(order), &shop.issue(order)));

    let root = shop.issue(Order { extensions: "basicConstraints=CA:TRUE,pathlen:0", ..Order::root(&root_key) });
    let middle = shop.issue(Order::intermediate(&middle_key, "/CN=middle", &root));
    let server = shop.issue(Order::server(&key, &middle));
    trial.connects_like(Judge::Java, &sending(&trial, "beyond the root's path length", &[&server, &middle], &root));
}
