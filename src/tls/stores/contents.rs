//! What is asked of a store, and what comes out, in every format.

pub(super) const DAMAGED: &str = "it is damaged";
pub(super) const WRONG_PASSWORD: &str = "its password is wrong or missing, or it is damaged";
pub(super) const WRONG_KEY_PASSWORD: &str = "the password of its key is wrong or missing";
pub(super) const IS_PKCS7: &str = "it is PKCS#7, which 'openssl pkcs7 -print_certs' converts to PEM";

/// What a store is opened for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// Certificates alone.
    Trust,
    Identity {
        key_password: Option<&'a str>,
    },
}

/// All in DER. A key's own certificate comes before any other that has the same public key.
#[derive(Default)]
pub(crate) struct Store {
    pub certificates: Vec<Vec<u8>>,
    pub keys: Vec<Vec<u8>>,
}

impl Store {
    /// A store may hold other programs' keys too, under other passwords. So it is enough that one key opens.
    pub(super) fn new(
        certificates: Vec<Vec<u8>>,
        keys: Vec<Result<Vec<u8>, &'static str>>,
    ) -> Result<Self, &'static str> {
        match keys.first() {
            Some(Err(flaw)) if keys.iter().all(Result::is_err) => Err(flaw),
            _ => Ok(Self { certificates, keys: keys.into_iter().flatten().collect() }),
        }
    }
}
