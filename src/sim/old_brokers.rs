//! Brokers that do not verify a transaction's writes, as before Kafka 3.6.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;
use oms_protocol::code::Code;

use super::jobs::{GROUP, INPUT, OUTPUTS, create_routed_topics, spawn_load, spawn_router};
use super::{World, checker};
use crate::broker::Release;
use crate::pipeline::PriorityRoutes;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_batch_that_arrives_after_its_abort_does_not_join_the_next_transaction() {
    // The first error ends the transaction at once, and the second when the batch expires.
    for retry_error in [Code::UnknownServerError, Code::NotEnoughReplicas] {
        for release in [Release::V2_5, Release::V2_8, Release::V3_5] {
            let mut world = World::new(7, 1, |_| ());
            world.cluster.behave_as(release);
            create_routed_topics(&mut world, 1);
            let load = spawn_load(&mut world, "", 10..=10, 0, 10.0);
            world.run_for(SECOND);
            world.kill(load);

            world.hold_request(ApiKey::Produce, "a", retry_error);
            let settings = "request.timeout.ms=1000 delivery.timeout.ms=2500";
            let router = spawn_router(&mut world, settings, "a", PriorityRoutes::new(INPUT));
            world.run_for(10 * SECOND);
            assert_eq!(world.late_requests(), 1);
            assert!(!world.has_ended(router) && !world.cluster.committed_offsets(GROUP).is_empty());
            checker::check_routing(&world.cluster, 1, 1, |_| OUTPUTS.into());
        }
    }
}
