//! Certificates, keys and their checks, beneath rustls. Brokers and web servers are held to the same ones.

mod explain;

pub(crate) use explain::{NAME_A_CERTIFICATE, explain};
