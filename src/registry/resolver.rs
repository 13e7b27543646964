//! From an id to a schema that is ready for reading, with what is remembered of the answers.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::client::{Client, Failure};
use crate::client::waits::Obstacle;
use crate::engine::lock;
use crate::format::Schemas;
use crate::format::registry::{Cache, Found, Lookup, SchemaId};

/// An id that is unknown now may be registered later.
const REFUSAL_KEPT_FOR: Duration = Duration::from_secs(10);
const REFUSALS_MAX: usize = 4_096;
/// A replica hears of a new schema late, so an unknown id is asked for again after this long.
const GRACE: Duration = Duration::from_secs(1);
/// A topic of junk names a new id in every record. Graces that end in vain take a twentieth of the time at most.
const GRACE_INTERVAL: Duration = Duration::from_secs(20);

pub(super) struct Resolver {
    /// A panic leaves nothing of it half changed that a later call would trust.
    pub client: AssertUnwindSafe<Client>,
    /// They may name a reader's schema.
    schemas: Schemas,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    found: Cache,
    refused: BTreeMap<SchemaId, (Arc<str>, Instant)>,
    last_vain_grace: Option<Instant>,
}

impl Resolver {
    pub fn new(client: Client, schemas: Schemas) -> Self {
        Self { client: AssertUnwindSafe(client), schemas, memory: Mutex::default() }
    }

    pub fn remembered(&self, id: SchemaId) -> Option<Lookup> {
        let memory = lock(&self.memory);
        let refusal = || memory.refused.get(&id).filter(|(_, since)| since.elapsed() < REFUSAL_KEPT_FOR);
        memory
            .found
            .get(id)
            .cloned()
            .map(Lookup::Found)
            .or_else(|| refusal().map(|(why, _)| Lookup::Refused(why.clone())))
    }

    /// Asks the registry. It fails only in ways that say nothing about `id`.
    pub fn resolve(&self, id: SchemaId) -> Result<Lookup, Failure> {
        let mut answer = self.client.by_id(id);
        if let Err(Failure::Absent(_)) = answer
            && lock(&self.memory).last_vain_grace.is_none_or(|time| time.elapsed() >= GRACE_INTERVAL)
        {
            std::thread::sleep(GRACE);
            answer = self.client.by_id(id);
            if let Err(Failure::Absent(_)) = answer {
                lock(&self.memory).last_vain_grace = Some(Instant::now());
            }
        }
        let compiled = answer.and_then(|registered| {
            // The parsers are other people's, and anyone who may register a schema chooses their input.
            let compile = AssertUnwindSafe(|| registered.definition.compile(self.schemas.reader_schema()));
            let compiled = std::panic::catch_unwind(compile).unwrap_or_else(|_| Err("its parser has failed".into()));
            let schema = compiled.map_err(Failure::Unusable)?;
            Ok(Found { schema: Arc::new(schema), bytes: registered.definition.bytes() })
        });
        let why: Arc<str> = match compiled {
            Ok(found) => {
                lock(&self.memory).found.insert(id, found.clone());
                return Ok(Lookup::Found(found));
            }
            Err(Failure::Absent(_)) => "the registry does not know it".into(),
            Err(Failure::Unusable(flaw)) => format!("that cannot be used: {flaw}").into(),
            Err(other) => return Err(other),
        };
        let refused = &mut lock(&self.memory).refused;
        if refused.len() >= REFUSALS_MAX {
            refused.clear();
        }
        refused.insert(id, (why.clone(), Instant::now()));
        Ok(Lookup::Refused(why))
    }
}

impl Failure {
    pub(super) fn obstacle(self) -> Obstacle {
        match self {
            Self::Denied(obstacle) | Self::Unavailable(obstacle) => obstacle,
            Self::Absent(answer) | Self::Unusable(answer) => Obstacle::new(answer, "Check the subject and its schema"),
        }
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Resolver")
    }
}
