//! Certificates, keys and their checks, beneath rustls. Brokers and web servers are held to the same ones.
//!
//! rustls's own checks are those of the public web, and refuse much that private clusters use. The rule here is to take
//! what the Java client or librdkafka takes by default. Nothing here knows of settings or reads a file.

mod asn1;
mod certificate;
mod digest;
mod explain;
mod identity;
mod names;
mod private_key;
mod provider;
mod signature;
pub(crate) mod stores;
mod suites;
#[cfg(test)]
mod tests;
mod verifier;

pub(crate) use certificate::is_certificate;
pub(crate) use explain::{NAME_A_CERTIFICATE, explain};
pub(crate) use identity::{Identities, take_unmet_certificate_request};
pub(crate) use provider::provider;
pub(crate) use suites::restrict_suites;
pub(crate) use verifier::{Authorities, Verifier};
