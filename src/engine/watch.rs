//! Finds the record that makes a processor hang.
//!
//! A shard's first router publishes nothing per record. Its successor, which is about to meet the same
//! records, notes each one before the call. If it hangs too, the next router knows where, and sends that
//! record to the error topic instead of the processor.

use std::sync::{Arc, Mutex};

use super::lock;
use crate::pipeline::{Probation, Spot};

/// What the routers of one slot pass on to each other.
#[derive(Debug, Clone, Default)]
pub(super) struct Watch(Arc<Mutex<Notes>>);

#[derive(Debug, Default)]
struct Notes {
    routers: u32,
    current: Option<Spot>,
    condemned: Vec<Spot>,
}

impl Watch {
    /// Called once for each router. The first is not on probation.
    pub fn take_over(&self) -> Option<Probation> {
        let mut notes = lock(&self.0);
        notes.routers += 1;
        let stuck_at = notes.current.take();
        notes.condemned.extend(stuck_at);
        let router = notes.routers;
        let watch = self.clone();
        let note = Box::new(move |spot| {
            let mut notes = lock(&watch.0);
            // An abandoned router may wake at any time.
            if notes.routers == router {
                notes.current = spot;
            }
        });
        (router > 1).then(|| Probation { condemned: notes.condemned.clone(), note })
    }
}
