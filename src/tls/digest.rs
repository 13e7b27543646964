//! The hash functions that certificates and stores name.

/// There is no MD5: certificates that are signed with it can be forged, and no other client takes them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Digest {
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
    Sha512To224,
    Sha512To256,
    Sha3Of224,
    Sha3Of256,
    Sha3Of384,
    Sha3Of512,
}

/// Calls a function that is generic over the hash, with the type that a [`Digest`] stands for.
macro_rules! with_digest {
    ($digest:expr, $function:ident($($argument:expr),*)) => {
        match $digest {
            Digest::Sha1 => $function::<sha1::Sha1>($($argument),*),
            Digest::Sha224 => $function::<sha2::Sha224>($($argument),*),
            Digest::Sha256 => $function::<sha2::Sha256>($($argument),*),
            Digest::Sha384 => $function::<sha2::Sha384>($($argument),*),
            Digest::Sha512 => $function::<sha2::Sha512>($($argument),*),
            Digest::Sha512To224 => $function::<sha2::Sha512_224>($($argument),*),
            Digest::Sha512To256 => $function::<sha2::Sha512_256>($($argument),*),
            Digest::Sha3Of224 => $function::<sha3::Sha3_224>($($argument),*),
            Digest::Sha3Of256 => $function::<sha3::Sha3_256>($($argument),*),
            Digest::Sha3Of384 => $function::<sha3::Sha3_384>($($argument),*),
            Digest::Sha3Of512 => $function::<sha3::Sha3_512>($($argument),*),
        }
    };
}
pub(super) use with_digest;

impl Digest {
    pub fn from_oid(oid: &str) -> Option<Self> {
        Some(match oid {
            "1.3.14.3.2.26" => Self::Sha1,
            "2.16.840.1.101.3.4.2.1" => Self::Sha256,
            "2.16.840.1.101.3.4.2.2" => Self::Sha384,
            "2.16.840.1.101.3.4.2.3" => Self::Sha512,
            "2.16.840.1.101.3.4.2.4" => Self::Sha224,
            "2.16.840.1.101.3.4.2.5" => Self::Sha512To224,
            "2.16.840.1.101.3.4.2.6" => Self::Sha512To256,
            "2.16.840.1.101.3.4.2.7" => Self::Sha3Of224,
            "2.16.840.1.101.3.4.2.8" => Self::Sha3Of256,
            "2.16.840.1.101.3.4.2.9" => Self::Sha3Of384,
            "2.16.840.1.101.3.4.2.10" => Self::Sha3Of512,
            _ => return None,
        })
    }

    pub fn of(self, message: &[u8]) -> Vec<u8> {
        fn hash<D: sha2::Digest>(message: &[u8]) -> Vec<u8> {
            D::digest(message).to_vec()
        }
        with_digest!(self, hash(message))
    }

    /// RFC 2104, for a key no longer than a block.
    pub fn hmac(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        let padded = key.iter().chain(std::iter::repeat(&0)).take(self.block_bytes());
        let keyed = |mask: u8, rest: &[u8]| {
            self.of(&Vec::from_iter(padded.clone().map(|byte| byte ^ mask).chain(rest.iter().copied())))
        };
        keyed(0x5c, &keyed(0x36, message))
    }

    pub fn output_bytes(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha224 | Self::Sha512To224 | Self::Sha3Of224 => 28,
            Self::Sha256 | Self::Sha512To256 | Self::Sha3Of256 => 32,
            Self::Sha384 | Self::Sha3Of384 => 48,
            Self::Sha512 | Self::Sha3Of512 => 64,
        }
    }

    /// How much it takes in at a time.
    pub fn block_bytes(self) -> usize {
        match self {
            Self::Sha1 | Self::Sha224 | Self::Sha256 => 64,
            Self::Sha384 | Self::Sha512 | Self::Sha512To224 | Self::Sha512To256 => 128,
            Self::Sha3Of224 | Self::Sha3Of256 | Self::Sha3Of384 | Self::Sha3Of512 => 200 - 2 * self.output_bytes(),
        }
    }
}
