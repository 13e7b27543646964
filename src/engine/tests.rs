//! Real shard threads, with jobs that misbehave.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{JobSet, Layout, Run, allowed_cores};
use crate::EmbeddedBroker;
use crate::client::Client;
use crate::config::Config;
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::shard::{Job, Orders, Status};
use crate::stats::{Count, Meter};

struct Scripted<F>(F);

impl<F: FnMut(&mut Client) -> Status> Job for Scripted<F> {
    fn turn(&mut self, client: &mut Client, _orders: &Orders) -> Result<Status> {
        Ok(self.0(client))
    }

    fn abandon(&mut self, _client: &mut Client, _reason: &Error) {}
}

/// Runs one shard until its job has finished. `turn` is told whether the job is a successor.
fn run(driver: Driver, turn: fn(&mut Client, bool) -> Status) -> Arc<JobSet> {
    let broker = EmbeddedBroker::builder().start().unwrap();
    let config = Config::new(&broker.address().to_string()).unwrap().set("stall.timeout.ms", "120000").unwrap();
    let job_set = JobSet::new(Meter::PRODUCING, config.clone(), move |_, shard| {
        let is_successor = shard.is_successor;
        Ok(Box::new(Scripted(move |client: &mut Client| turn(client, is_successor))))
    });
    let layout = Layout { cores: vec![allowed_cores().0[0]], driver, metrics: None };
    let _run = Run::start(layout, &config, vec![job_set.clone()]).unwrap();
    let began = Instant::now();
    while !job_set.is_finished() {
        assert!(began.elapsed() < Duration::from_secs(60), "the job never finished");
        std::thread::sleep(Duration::from_millis(10));
    }
    job_set
}

/// All that this host allows.
fn drivers() -> impl Iterator<Item = Driver> {
    [Driver::IoUring, Driver::Glommio, Driver::Epoll].into_iter().flat_map(|wish| Driver::choose(Some(wish), 1))
}

#[test]
fn a_shard_that_panics_is_replaced_and_its_records_in_progress_are_unknown() {
    for driver in drivers() {
        let job_set = run(driver, |client, is_successor| {
            let stats = &mut client.context.stats;
            if is_successor {
                return Status::Finished;
            }
            assert!(stats[Count::Submitted] == 0, "this job panics in its second turn");
            stats[Count::Submitted] = 10;
            stats[Count::Acknowledged] = 7;
            Status::Running
        });
        let counts = [Count::ShardRestarts, Count::Acknowledged, Count::Unknown].map(|count| job_set.count(count));
        assert_eq!((counts, job_set.failure()), ([1, 7, 3], None), "{driver}");
    }
}

#[test]
fn a_shard_that_never_sleeps_still_gets_its_replies() {
    for driver in drivers() {
        let job_set = run(driver, |client, _| {
            client.context.clock.again();
            if client.metadata.brokers().is_empty() { Status::Running } else { Status::Finished }
        });
        assert_eq!((job_set.count(Count::ShardRestarts), job_set.failure()), (0, None), "{driver}");
    }
}
