//! Tokens for OAUTHBEARER and for registries: fetched ahead of time on a thread of their own, and shared by every
//! client of the process that has the same settings.
//!
//! A fetch fails with the kind `Unreachable` if the same attempt may succeed later, and with another if it was refused.
//! No error holds a token, a secret or a command's output.

mod aws;
mod command;
mod endpoint;
mod fetch;
mod jwt;
mod source;
mod value;
mod wire;

pub(crate) use source::{Availability, Token, TokenSource};
pub use value::OAuthToken;
pub(crate) use value::{Callback, check_extension};
