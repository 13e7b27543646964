//! Finds the topics that rules with computed destinations may have written to.

use oms_protocol::batch::Record;

use crate::admin::Cluster;
use crate::config::Config;
use crate::error::Result;
use crate::format::{Decoder, Undecoded};
use crate::pipeline::{RouterPlan, check_output};
use crate::registry::{self, Caller};
use crate::rules::{Decision, Rules};

pub(super) struct Destinations {
    input: String,
    rules: Rules,
    decoder: Decoder,
}

impl Destinations {
    pub fn new(config: &Config, plan: &RouterPlan, rules: &Rules) -> Result<Self> {
        let format = registry::attach(&plan.format, config, Caller::Patient)?;
        let decoder = Decoder::new(&format, config.receive_bytes_max);
        Ok(Self { input: plan.input().topic.clone(), rules: rules.clone(), decoder })
    }

    /// Where the rules send a record of the input. It fails only if the record's schema cannot be had.
    pub fn of(&mut self, partition: i32, record: &Record<'_>) -> Result<Vec<String>> {
        let message = match self.decoder.decode(&self.input, partition, *record) {
            Ok(message) => message,
            Err(Undecoded::NotYet(awaited)) => return Err(awaited.error()),
            Err(_) => return Ok(Vec::new()),
        };
        let Ok(Decision::Send(names)) = self.rules.decide(&message) else { return Ok(Vec::new()) };
        Ok(names.iter().filter(|name| is_output(&self.input, name)).cloned().collect())
    }

    /// The cluster's topics whose names begin and end as a computed one does.
    pub fn candidates(&self, cluster: &mut Cluster) -> Result<Vec<String>> {
        let names = cluster.whole()?.topics.into_iter().map(|topic| topic.name);
        Ok(names.filter(|name| self.rules.may_compute(name) && is_output(&self.input, name)).collect())
    }
}

fn is_output(input: &str, name: &str) -> bool {
    name != input && check_output(name).is_ok()
}
