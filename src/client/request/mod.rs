//! How a request finds its broker, and is sent again.
//!
//! A [`RetriedRequest`] goes to one [`Destination`]: any broker, the controller, a broker by its id, or a coordinator.
//! A request about partitions goes to their leaders, which may be others by the next attempt. So [`LeaderRequests`]
//! splits it by leader each time, and says for each partition whether to ask again.
//!
//! Metadata, Produce and Fetch have machines of their own, since they never end.

mod brokers;
mod codes;
mod coordinator;
mod leaders;
mod list_offsets;
mod retried;

pub(crate) use brokers::{AnyBroker, BrokerById, Controller};
pub(crate) use codes::Retriable;
pub(crate) use coordinator::Coordinator;
pub(crate) use leaders::{LeaderQuery, LeaderRequests, Outcome, Question, no_answer, no_leader};
pub(crate) use list_offsets::{EARLIEST, LATEST, ListOffsets};
pub(crate) use retried::{Answer, Destination, RetriedRequest};
