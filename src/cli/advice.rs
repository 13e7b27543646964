//! Remedies in the command line's words. The library's own name its methods, and never a flag.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use crate::error::{CREATE_THE_TOPIC, Error};

/// The long names of the running command's options.
static FLAGS: OnceLock<BTreeSet<String>> = OnceLock::new();

/// What the library says, an option, and what stands for those words in a command that has the option. The first
/// row that applies counts.
const PHRASES: [(&str, &str, &str); 12] = [
    ("Set schema.registry.url", "schema-registry", "Give --schema-registry URL, or set schema.registry.url"),
    ("SerializerBuilder::register", "register-schema", "--schema FILE --register-schema"),
    ("Read in a group", "group", "Use --group"),
    ("Set bootstrap.servers", "bootstrap-server", "Give -b HOST:PORT, or set bootstrap.servers"),
    (CREATE_THE_TOPIC, "create-topics", "Check the name, or give --create-topics"),
    (CREATE_THE_TOPIC, "bootstrap-server", "Check the name, or create the topic with oms-engine topics create"),
    ("Topology::start_over", "start-over", "--start-over"),
    ("take it for hanging", "bootstrap-server", "give --force"),
    ("OMS_DRIVER=epoll", "driver", "--driver epoll"),
    ("instance name", "instance", "--instance"),
    ("group where the consumer or the topology is built", "group", "group with --group"),
    ("instance where the consumer or the topology is built", "instance", "instance with --instance"),
];

/// `command` is the one that runs.
pub(super) fn note_command(command: &clap::Command) {
    FLAGS.get_or_init(|| command.get_arguments().filter_map(clap::Arg::get_long).map(str::to_owned).collect());
}

pub(super) fn with_flags(error: &Error) -> Error {
    let mut remedy = error.remedy().to_owned();
    for (phrase, flag, words) in PHRASES {
        if FLAGS.get().is_some_and(|flags| flags.contains(flag)) {
            remedy = remedy.replace(phrase, words);
        }
    }
    error.clone().with_remedy(remedy)
}
