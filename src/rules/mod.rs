//! Routing without code. docs/routing.md has the language.

mod changes;
mod filter;
mod index;
mod parse;
mod rule;
mod set;
#[cfg(test)]
mod tests;

pub(crate) use changes::{Changes, Identity};
pub(crate) use filter::{Condition, Filter};
pub(crate) use parse::Scope;
pub(crate) use set::{Decision, Rules};
