//! Remedies in the command line's words. The library's own name its methods, and never a flag.

use crate::error::{CREATE_THE_TOPIC, Error};

/// What the library says, and what stands for it here.
const PHRASES: [(&str, &str); 10] = [
    ("Set schema.registry.url", "Give --schema-registry URL, or set schema.registry.url"),
    ("SerializerBuilder::register", "--schema FILE --register-schema"),
    ("Read in a group", "Use --group"),
    ("Set bootstrap.servers", "Give -b HOST:PORT, or set bootstrap.servers"),
    (CREATE_THE_TOPIC, "Check the name, or create the topic (produce and route do so under --create-topics)"),
    ("Topology::start_over", "--start-over"),
    ("OMS_DRIVER=epoll", "--driver epoll"),
    ("instance name", "--instance"),
    ("group where the consumer or the topology is built", "group with --group"),
    ("instance where the consumer or the topology is built", "instance with --instance"),
];

pub(super) fn with_flags(error: &Error) -> Error {
    let mut remedy = error.remedy().to_owned();
    for (phrase, flag) in PHRASES {
        remedy = remedy.replace(phrase, flag);
    }
    error.clone().with_remedy(remedy)
}
