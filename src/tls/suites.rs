//! Lists of cipher suites, in Java's form or OpenSSL's.

use rustls::SupportedCipherSuite;

/// Keeps those of `suites` that `list` allows. Returns OpenSSL's keywords in it, which are not evaluated: one that adds
/// suites adds all, and one that removes suites removes none.
pub(crate) fn restrict_suites<'a>(suites: &mut Vec<SupportedCipherSuite>, list: &'a [String]) -> Vec<&'a str> {
    let is_standard = |name: &String| (name.starts_with("TLS_") || name.starts_with("SSL_")) && !name.contains(':');
    if list.iter().any(is_standard) {
        suites.retain(|suite| list.contains(&standard_name(suite)));
        return Vec::new();
    }
    let words = Vec::from_iter(list.iter().flat_map(|item| item.split(':')).filter(|word| !word.is_empty()));
    // OpenSSL has another list for TLS 1.3, which librdkafka does not set.
    suites.retain(|suite| suite.tls13().is_some() || openssl_allows(&words, suite));
    words.into_iter().filter(|word| is_keyword(word)).collect()
}

fn openssl_allows(words: &[&str], suite: &SupportedCipherSuite) -> bool {
    let names = [standard_name(suite), openssl_name(suite)];
    let is_named = |name: &str| names.iter().any(|own| own == name);
    let mut is_allowed = false;
    for word in words {
        match word.split_at_checked(1) {
            Some(("!", name)) if is_named(name) => return false,
            Some(("-", name)) if is_named(name) => is_allowed = false,
            Some(("!" | "-" | "+" | "@", _)) => {}
            _ => is_allowed |= is_named(word) || is_keyword(word),
        }
    }
    is_allowed
}

/// The name of a suite has several parts.
fn is_keyword(word: &str) -> bool {
    !word.trim_start_matches('-').contains(['-', '_'])
}

/// rustls's names for the suites of TLS 1.3 differ from the standard ones.
fn standard_name(suite: &SupportedCipherSuite) -> String {
    format!("{:?}", suite.suite()).replace("TLS13", "TLS")
}

fn openssl_name(suite: &SupportedCipherSuite) -> String {
    let name = standard_name(suite).replace("TLS_", "").replace("WITH_", "").replace("AES_", "AES");
    name.replace("POLY1305_SHA256", "POLY1305").replace('_', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_javas_form_limits_tls_1_3() {
        let cases = [
            ("TLS_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 1, 1, ""),
            ("TLS_RSA_WITH_AES_128_CBC_SHA", 0, 0, ""),
            ("ECDHE-RSA-AES256-GCM-SHA384", 3, 1, ""),
            ("ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-RSA-AES128-GCM-SHA256:AES256-SHA", 3, 2, ""),
            ("AES256-SHA:!aNULL:@STRENGTH", 3, 0, "!aNULL @STRENGTH"),
            ("HIGH:!aNULL", 3, 6, "HIGH !aNULL"),
            ("!ECDHE-RSA-CHACHA20-POLY1305:ALL:-ECDHE-RSA-AES128-GCM-SHA256", 3, 4, "ALL"),
        ];
        for (text, of_tls_1_3, of_tls_1_2, keywords) in cases {
            let list = Vec::from_iter(text.split(',').map(String::from));
            let mut suites = crate::tls::provider().cipher_suites;
            assert_eq!(restrict_suites(&mut suites, &list).join(" "), keywords);
            assert_eq!(suites.iter().filter(|suite| suite.tls13().is_some()).count(), of_tls_1_3, "{text}");
            assert_eq!(suites.len(), of_tls_1_3 + of_tls_1_2, "{text}");
        }
    }
}
