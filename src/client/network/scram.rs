//! The client's side of SCRAM (RFC 5802), as Kafka has it: no channel binding, and no SASLprep.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::rand::{self, SystemRandom};
use ring::{digest, hmac, pbkdf2};

use crate::config::{Credentials, Mechanism};

/// Fewer would make a password cheap to guess from our proof. Far more would stall the shard; Kafka's most is 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=65_536;
/// No channel binding, and no other identity to act as.
const GS2_HEADER: &str = "n,,";

/// The salted password is slow to derive by design, and the same for every connection, so it is kept.
pub(super) struct SaltedPassword {
    salt: Vec<u8>,
    iterations: NonZeroU32,
    key: hmac::Key,
}

/// Our first message has been made.
pub(super) struct Opening {
    nonce: String,
    bare_message: String,
}

/// Our proof has been made. This is the broker's, if it knows the password too.
pub(super) struct ExpectedProof(String);

pub(super) fn fresh_nonce() -> Option<String> {
    Some(hex::encode(rand::generate::<[u8; 24]>(&SystemRandom::new()).ok()?.expose()))
}

impl Opening {
    pub fn new(username: &str, nonce: String) -> (Self, String) {
        let bare_message = format!("n={},r={nonce}", username.replace('=', "=3D").replace(',', "=2C"));
        let message = format!("{GS2_HEADER}{bare_message}");
        (Self { nonce, bare_message }, message)
    }

    /// The reply to the broker's challenge, or what is wrong with the challenge.
    pub fn answer(
        &self,
        challenge: &[u8],
        credentials: &Credentials,
        cache: &mut Option<SaltedPassword>,
    ) -> Result<(ExpectedProof, String), &'static str> {
        let malformed = "its SCRAM challenge is malformed";
        let challenge = str::from_utf8(challenge).map_err(|_| malformed)?;
        let (nonce, salt, iterations) = parse_challenge(challenge).ok_or(malformed)?;
        if !nonce.starts_with(&self.nonce) {
            return Err("its SCRAM nonce does not begin with ours");
        }
        if !ITERATIONS.contains(&iterations.get()) {
            return Err("its SCRAM iteration count is not from 4,096 to 65,536");
        }
        cache.take_if(|cached| cached.salt != salt || cached.iterations != iterations);
        let salted = &cache.get_or_insert_with(|| SaltedPassword::derive(credentials, salt, iterations)).key;

        let unproven = format!("c={},r={nonce}", BASE64_STANDARD.encode(GS2_HEADER));
        let transcript = format!("{},{challenge},{unproven}", self.bare_message);
        let sign = |key: &[u8]| hmac::sign(&hmac::Key::new(salted.algorithm(), key), transcript.as_bytes());
        let client_key = hmac::sign(salted, b"Client Key");
        let signature = sign(digest::digest(salted.algorithm().digest_algorithm(), client_key.as_ref()).as_ref());
        let proof = Vec::from_iter(client_key.as_ref().iter().zip(signature.as_ref()).map(|(key, mask)| key ^ mask));
        let expected = format!("v={}", BASE64_STANDARD.encode(sign(hmac::sign(salted, b"Server Key").as_ref())));
        Ok((ExpectedProof(expected), format!("{unproven},p={}", BASE64_STANDARD.encode(proof))))
    }
}

fn parse_challenge(challenge: &str) -> Option<(&str, Vec<u8>, NonZeroU32)> {
    let mut attributes = challenge.split(',');
    let mut next = |name| attributes.next()?.strip_prefix(name);
    Some((next("r=")?, BASE64_STANDARD.decode(next("s=")?).ok()?, next("i=")?.parse().ok()?))
}

impl SaltedPassword {
    fn derive(credentials: &Credentials, salt: Vec<u8>, iterations: NonZeroU32) -> Self {
        let (derivation, signing) = match credentials.mechanism {
            Mechanism::ScramSha512 => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
            _ => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
        };
        let mut salted = vec![0; signing.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, iterations, &salt, credentials.password.reveal().as_bytes(), &mut salted);
        Self { salt, iterations, key: hmac::Key::new(signing, &salted) }
    }
}

impl ExpectedProof {
    /// Each exchange has a proof of its own and one try, so the comparison's timing tells nothing of use.
    pub fn is_in(&self, message: &[u8]) -> bool {
        message.split(|byte| *byte == b',').next() == Some(self.0.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const CHALLENGE: &str = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";

    fn answer(challenge: &str) -> Result<(ExpectedProof, String), &'static str> {
        let settings = [
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.mechanism", "SCRAM-SHA-256"),
            ("sasl.username", "user"),
            ("sasl.password", "pencil"),
        ];
        let config = settings.into_iter().try_fold(Config::default(), |config, (key, value)| config.set(key, value));
        let Ok(Some(crate::config::Sasl::Password(credentials))) = config.unwrap().sasl() else {
            panic!("no password")
        };
        Opening::new("user", NONCE.into()).0.answer(challenge.as_bytes(), &credentials, &mut None)
    }

    #[test]
    fn the_exchange_of_rfc_7677_is_reproduced_and_another_proof_is_refused() {
        let (expected, message) = answer(CHALLENGE).unwrap();
        let proof = "p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
        assert_eq!(message, format!("c=biws,r={NONCE}%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,{proof}"));
        assert!(expected.is_in(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="));
        assert!(!expected.is_in(b"v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=") && !expected.is_in(b""));
    }

    #[test]
    fn a_challenge_that_is_foreign_weak_endless_or_malformed_gets_no_proof() {
        let changes = [
            ("r=rO", "r=XO", "nonce"),
            ("i=4096", "i=4095", "iteration"),
            ("i=4096", "i=4000000000", "iteration"),
            (",s=", ",t=", "malformed"),
        ];
        for (from, to, flaw) in changes {
            assert!(answer(&CHALLENGE.replace(from, to)).is_err_and(|found| found.contains(flaw)), "{to}");
        }
    }
}
