//! Producing in transactions.

mod any;
mod machine;
mod producer;

pub(crate) use any::AnyProducer;
pub(crate) use machine::Ending;
pub(crate) use producer::{Claim, TransactionalProducer};
