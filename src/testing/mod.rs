//! Tests of your own topology, with no broker, thread or clock. This needs the feature `testing`.
//!
//! Both tools run the product's own router against a cluster in memory, on virtual time. A [`Driver`] pipes records
//! through it. A [`Simulation`] does so through aborts, crashes and rebalances, which a seed chooses and replays.
//!
//! A call is awaited in real time, one at a time, and then takes a seeded span of virtual time. So give a topology under
//! test a stand-in for what it calls.
//!
//! ```
//! use oms_engine::testing::{Driver, Simulation};
//! use oms_engine::{Format, Record, Topology};
//!
//! let counter = Topology::source("clicks", "counters").format(Format::Raw).state("counts").output("totals");
//! let counter = counter
//!     .process_with(|click, context| {
//!         let user = click.key().unwrap_or_default();
//!         let count = context.get(user).map_or(0, |count| count[0]) + 1;
//!         context.put(user, [count]);
//!         context.emit(Record::new("totals", &[count]).key(user));
//!         Ok(())
//!     })
//!     .sink("clicks.counted");
//! let click = Record::new("clicks", "").key("ann");
//!
//! let mut driver = Driver::new(&counter)?;
//! driver.pipe(click)?;
//! assert_eq!(driver.pipe(click)?.topic("totals")[0].value.as_deref(), Some(&[2][..]));
//!
//! let committed = Simulation::new(&counter).seed(7).run([click; 50])?;
//! assert!(committed.topic("totals").iter().map(|total| total.value.as_ref().unwrap()[0]).eq(1..=50));
//! # Ok::<(), oms_engine::Error>(())
//! ```

mod bench;
mod committed;
mod driver;
mod scheduler;
mod simulation;
mod store;
#[cfg(test)]
mod tests;

pub use committed::{Committed, CommittedRecord};
pub use driver::Driver;
pub use simulation::Simulation;
