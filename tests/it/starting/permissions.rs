//! A router needs no ACL for its checks.

use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;

use super::{TO_HIGH, write};
use crate::support::admin::{ask, text};
use crate::support::{Kafka, Running, Topic, engine_command, one_core, wait_until};

const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const TRANSACTIONAL_ID: i8 = 5;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const READ: i8 = 3;
const WRITE: i8 = 4;
const ALLOW: i8 = 3;

#[test]
#[ignore = "needs Apache Kafka"]
fn a_router_starts_with_the_least_acls_and_says_what_it_could_not_check() {
    let kafka = Kafka::shared();
    let folder = kafka.script("secrets").exits(0).stdout.trim().to_owned();
    // An ACL on transactional ids names a prefix, or each id in the form without a suffix.
    for (pattern, id) in [(PREFIXED, "-"), (LITERAL, "-host-1-0")] {
        let topic = Topic::routed(&kafka.bootstrap, 1);
        write(&topic, &["a"]);
        write(&topic.outputs[0], &["other"]);
        let acls = [
            (TRANSACTIONAL_ID, pattern, id, WRITE),
            (TOPIC, PREFIXED, ".", WRITE),
            (TOPIC, LITERAL, "-forbidden", READ),
            (GROUP, LITERAL, "", READ),
            (TOPIC, LITERAL, "", READ),
        ];
        let creations = acls.map(|(resource, pattern, suffix, operation)| {
            AclCreation::default()
                .with_resource_type(resource)
                .with_resource_pattern_type(pattern)
                .with_resource_name(text(&format!("{topic}{suffix}")))
                .with_principal(text("User:bob"))
                .with_host(text("*"))
                .with_operation(operation)
                .with_permission_type(ALLOW)
        });
        let reply = ask(&topic.brokers, 2, &CreateAclsRequest::default().with_creations(creations.into())).unwrap();
        assert!(reply.results.iter().all(|result| result.error_code == 0));

        let as_bob = |arguments: &str| {
            let mut command = engine_command();
            command.current_dir(&folder);
            let login = "--command-config plain.properties -X sasl.username=bob -X sasl.password=bob-secret";
            Running::start(command, &format!("{} {login} {}", arguments.replace("{t}", &topic.name), one_core()))
        };
        wait_until("the last ACL is in force", || as_bob("consume --topic {t} --until-end").finish().code == Some(0));
        let run =
            as_bob(&format!("{TO_HIGH} --from {{t}} --group {{t}} --instance host-1 --report {{report}}")).exits(0);
        run.says("are not checked").says("may be new or have lost its offsets").reports([("routed", 1)]);

        // An output that it may see and may not write to is no fault of a record.
        write(&topic, &[r#""n""#]);
        let forbidden = Topic::named(&format!("{topic}-forbidden"), &topic.brokers, 1, "");
        let route = format!("route --until-end --format raw --route default:{forbidden} --from {{t}} --group {{t}}");
        as_bob(&format!("{route} --instance host-1")).exits(1).says("TOPIC_AUTHORIZATION_FAILED");
        // Nor is a computed one, whether it may be seen or not.
        let hidden = Topic::named(&format!("{topic}-hidden"), &topic.brokers, 1, "");
        for output in [&forbidden, &hidden] {
            // The record's value supplies the last letter.
            let output = output.name.strip_suffix('n').unwrap();
            let route =
                format!("route --until-end --format json --route default:{output}{{body}} --from {{t}} --group {{t}}");
            as_bob(&format!("{route} --instance host-1")).exits(1).says("TOPIC_AUTHORIZATION_FAILED");
        }
        assert_eq!(topic.outputs[3].size(), 0);
    }
}
