//! The two ways of asking for a schema: from a shard, which never waits, and from a thread that may.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::client::{PAUSE_MAX, PAUSE_MIN};
use super::resolver::Resolver;
use crate::client::waits::Obstacle;
use crate::engine::lock;
use crate::format::registry::{Lookup, SchemaId, SchemaSource};

/// Each partition waits for one at most, and asks again until there is room.
const WANTED_MAX: usize = 4_096;
/// Whoever waits for a schema asks several times a second.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Blocking(pub Resolver);

impl SchemaSource for Blocking {
    fn look_up(&self, id: SchemaId) -> Lookup {
        let answer = self.0.remembered(id).map_or_else(|| self.0.client.patiently(|| self.0.resolve(id)), Ok);
        answer.unwrap_or_else(|failure| Lookup::Pending(Some(failure.obstacle())))
    }
}

/// Serves all shards from one thread, which lives only while a schema is wanted.
#[derive(Debug)]
pub(super) struct Background(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    resolver: Resolver,
    queue: Mutex<Queue>,
    news: Condvar,
}

#[derive(Debug, Default)]
struct Queue {
    wanted: BTreeMap<SchemaId, Wanted>,
    has_thread: bool,
}

#[derive(Debug)]
struct Wanted {
    asked_at: Instant,
    try_at: Instant,
    pause: Duration,
    obstacle: Option<Obstacle>,
}

impl Background {
    pub fn new(resolver: Resolver) -> Self {
        Self(Arc::new(Shared { resolver, queue: Mutex::default(), news: Condvar::new() }))
    }
}

impl SchemaSource for Background {
    fn look_up(&self, id: SchemaId) -> Lookup {
        // The thread stores an answer before it takes the id off the queue, so under this lock none is missed.
        let mut queue = lock(&self.0.queue);
        if let Some(answer) = self.0.resolver.remembered(id) {
            return answer;
        }
        let now = Instant::now();
        if let Some(wanted) = queue.wanted.get_mut(&id) {
            wanted.asked_at = now;
            return Lookup::Pending(wanted.obstacle.clone());
        }
        if !queue.has_thread {
            let shared = self.0.clone();
            if let Err(error) = std::thread::Builder::new().name("oms-registry".into()).spawn(move || shared.serve()) {
                let answer = format_args!("no thread can be started to ask it: {error}");
                return Lookup::Pending(Some(Obstacle::new(answer, "Raise the limit on threads")));
            }
            queue.has_thread = true;
        }
        if queue.wanted.len() < WANTED_MAX {
            queue.wanted.insert(id, Wanted { asked_at: now, try_at: now, pause: PAUSE_MIN, obstacle: None });
            self.0.news.notify_one();
        }
        Lookup::Pending(None)
    }
}

impl Shared {
    fn serve(&self) {
        while let Some(id) = self.next_due() {
            // A parser's panic on an odd schema must not leave the others unserved.
            let answer = std::panic::catch_unwind(|| self.resolver.resolve(id).map_err(|failure| failure.obstacle()));
            let answer = answer.unwrap_or_else(|_| Err(Obstacle::new("its schema cannot be parsed", "Report this")));
            let mut queue = lock(&self.queue);
            match (answer, queue.wanted.get_mut(&id)) {
                (Err(obstacle), Some(wanted)) => {
                    wanted.obstacle = Some(obstacle);
                    wanted.try_at = Instant::now() + wanted.pause;
                    wanted.pause = PAUSE_MAX.min(2 * wanted.pause);
                }
                _ => _ = queue.wanted.remove(&id),
            }
        }
    }

    fn next_due(&self) -> Option<SchemaId> {
        let mut queue = lock(&self.queue);
        loop {
            queue.wanted.retain(|_, wanted| wanted.asked_at.elapsed() < FORGOTTEN_AFTER);
            let Some((id, wanted)) = queue.wanted.iter().min_by_key(|(_, wanted)| wanted.try_at) else {
                queue.has_thread = false;
                return None;
            };
            let Some(pause) = wanted.try_at.checked_duration_since(Instant::now()) else { return Some(*id) };
            queue = self.news.wait_timeout(queue, pause).unwrap_or_else(|poisoned| poisoned.into_inner()).0;
        }
    }
}
