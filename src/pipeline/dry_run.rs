//! A router's stage without a producer: it notes where each record would go.

use std::cell::Cell;
use std::rc::Rc;

use oms_protocol::batch::NewRecord;
use oms_protocol::compression::Codec;
use oms_protocol::wire::Encode;
use serde::Serialize;

use super::outlet::{Output, Tally};
use super::provenance::failure_message;
use super::stage::Stage;
use super::{ByRules, Failure, Processor, RouterPlan, Verdict};
use crate::client::Client;
use crate::client::consumer::{Fetched, Flow};
use crate::client::metadata::TopicRef;
use crate::client::producer::{Placement, Refusal};
use crate::error::Result;
use crate::format::Message;

/// What would become of one record. `route --dry-run` prints it.
#[derive(Serialize)]
pub(crate) struct Fate {
    /// The input, if there are several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    partition: i32,
    offset: i64,
    rule: Option<String>,
    /// Null if it is dropped.
    pub to: Option<String>,
    /// The rule's other topics.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// The rule that has decided, and its topics but the last.
type Reasons = (Option<String>, Vec<String>);

pub(crate) struct DryRun {
    stage: Stage,
    deciding_rule: Rc<Cell<Reasons>>,
}

impl DryRun {
    pub fn new(client: &mut Client, plan: &RouterPlan, rules: ByRules) -> Result<Self> {
        let deciding_rule = Rc::default();
        let processor = NamingRules { rules, deciding_rule: Rc::clone(&deciding_rule) };
        Ok(Self { stage: Stage::new(client, plan, None, Box::new(processor))?, deciding_rule })
    }

    /// Gives `None` if the record has to be shown again in a later turn, as while a computed topic is looked up.
    pub fn judge(&mut self, client: &mut Client, fetched: &Fetched<'_>) -> Result<Option<Fate>> {
        let mut notes = Notes::default();
        if self.stage.pass(client, &mut notes, &mut Tally::default(), fetched)? == Flow::Later {
            return self.stage.schema_waits.take_newest().map_or(Ok(None), |awaited| Err(awaited.error()));
        }
        let (rule, also) = self.deciding_rule.take();
        Ok(Some(Fate {
            from: None,
            also: if notes.error.is_none() { also } else { Vec::new() },
            partition: fetched.partition.index,
            offset: fetched.record.offset,
            rule,
            to: notes.topic,
            error: notes.error,
        }))
    }
}

/// Rules that tell which of them decides.
struct NamingRules {
    rules: ByRules,
    deciding_rule: Rc<Cell<Reasons>>,
}

impl Processor for NamingRules {
    fn process<'a>(&'a mut self, message: &mut Message<'_>) -> Result<Verdict<'a>, Failure> {
        let rule = self.rules.rules.deciding(message).map(str::to_owned);
        let decided = self.rules.decide(message);
        self.deciding_rule.set((rule, decided.as_ref().map_or(Vec::new(), |(_, others)| others.to_vec())));
        decided.map(|(verdict, _)| verdict)
    }
}

/// What the stage has appended for one record.
#[derive(Default)]
struct Notes {
    topic: Option<String>,
    error: Option<String>,
}

impl Output for Notes {
    fn append(
        &mut self,
        client: &mut Client,
        topic: TopicRef,
        _: Placement,
        record: &NewRecord<'_, impl Encode>,
    ) -> Result<(), Refusal> {
        // A named topic that is missing would stop a real run at its start, and says nothing about this record.
        if !client.metadata.topic(topic).is_expected {
            let partitions = client.metadata.partition_count(topic, &mut client.context).map_err(Refusal::Never)?;
            partitions.ok_or(Refusal::Later)?;
        }
        let [_, added] = record.headers;
        self.topic = Some(client.metadata.name(topic).to_owned());
        self.error = failure_message(added).map(str::to_owned);
        Ok(())
    }

    fn set_spare_codec(&mut self, _: Codec) {}

    fn is_idle(&self) -> bool {
        true
    }
}
