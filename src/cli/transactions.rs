//! `oms-engine transactions`

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};

use super::Verdict;
use super::args::{ClusterArgs, parse_topic};
use super::group_changes::Consent;
use super::table::{Table, or_dash, print, print_json};
use super::terminal::say;
use crate::admin::{Admin, HeldPartition, OpenTransaction, TransactionState};
use crate::driver;
use crate::error::{Error, ErrorKind, Result};

/// List open transactions with what they hold back, and abort one that hangs
#[derive(Args)]
#[command(mut_args(|option| option.global(true)))]
pub(super) struct Transactions {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Only transactions that have written to this topic. May be repeated
    #[arg(short, long, value_parser = parse_topic)]
    topic: Vec<String>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// List open transactions, the oldest first (the default)
    List,
    /// List only those that no coordinator will ever end
    FindHanging,
    /// Abort a transaction. If it is ongoing, its producer is fenced
    Abort(Abort),
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true)))]
struct Abort {
    /// The transaction's id
    #[arg(value_name = "TRANSACTIONAL_ID", group = "which")]
    id: Option<String>,
    /// The same, named as in Kafka's tools
    #[arg(long, value_name = "ID", group = "which")]
    transactional_id: Option<String>,
    /// Its producer's number, for one that has no id
    #[arg(long, value_name = "N", group = "which")]
    producer_id: Option<i64>,
    /// The offset of its first record in --partition of --topic
    #[arg(long, value_name = "OFFSET", group = "which", requires = "partition")]
    start_offset: Option<i64>,
    /// The partition of --start-offset
    #[arg(long, value_name = "P", requires = "start_offset")]
    partition: Option<i32>,
    /// Take one whose state is Unknown for hanging. If its producer is alive, it may then commit only a part
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Transactions {
    pub fn run(self) -> Result<Verdict> {
        let admin = Admin::connect(&self.cluster.config()?)?;
        let mut open = admin.list_transactions(&Vec::from_iter(self.topic.iter().map(String::as_str)))?;
        match &self.action {
            None | Some(Action::List) => self.show(&open)?,
            Some(Action::FindHanging) => {
                open.retain(|it| matches!(it.state, TransactionState::Hanging | TransactionState::Unknown));
                self.show(&open)?;
            }
            Some(Action::Abort(abort)) => {
                let chosen = abort.choose(open, &self.topic)?;
                self.show(&chosen)?;
                chosen.iter().try_for_each(OpenTransaction::check_abortable)?;
                for transaction in chosen.iter().filter(|_| abort.consent.execute) {
                    admin.abort_transaction(transaction)?;
                    say(format_args!("aborted the transaction of producer {}", transaction.producer_id));
                }
                if !abort.consent.execute && chosen.iter().any(|it| it.state == TransactionState::Ongoing) {
                    say("its coordinator has it open, so its producer may be alive. Aborting it stops that producer");
                }
                abort.consent.note_withheld();
            }
        }
        Ok(Verdict::Good)
    }

    fn show(&self, open: &[OpenTransaction]) -> Result<()> {
        if self.json {
            return print_json(&Vec::from_iter(open.iter().map(as_json)));
        }
        if open.is_empty() {
            say("there are none");
            return Ok(());
        }
        let mut table = Table::new(&[
            "TRANSACTIONAL-ID",
            ">PRODUCER-ID",
            "STATE",
            ">AGE",
            ">TIMEOUT",
            "TOPIC",
            ">PARTITION",
            ">START-OFFSET",
            ">HELD-BACK",
        ]);
        for it in open {
            let id = or_dash(it.transactional_id.as_ref());
            let [age, timeout] = [Some(age(it)), it.timeout].map(|span| or_dash(span.map(briefly)));
            let state = format!("{:?}", it.state);
            for held in it.partitions.iter().map(Some).chain(it.partitions.is_empty().then_some(None)) {
                let topic = or_dash(held.map(|held| &held.topic));
                let partition = or_dash(held.map(|held| held.partition));
                let start = or_dash(held.and_then(|held| held.start_offset));
                let held_back = held.map_or(0, |held| held.held_back);
                table.row(&[&id, &it.producer_id, &state, &age, &timeout, &topic, &partition, &start, &held_back]);
            }
        }
        print(table)
    }
}

impl Abort {
    /// A producer may have two: one that is ongoing, and an earlier one that hangs. Then only the latter is meant.
    fn choose(&self, mut open: Vec<OpenTransaction>, topics: &[String]) -> Result<Vec<OpenTransaction>> {
        if self.start_offset.is_some() && topics.len() != 1 {
            return Err(Error::config("an offset names a transaction only within one topic", "Give one --topic"));
        }
        let id = self.id.as_ref().or(self.transactional_id.as_ref());
        let is_named = |held: &HeldPartition| {
            topics.contains(&held.topic)
                && Some(held.partition) == self.partition
                && held.start_offset == self.start_offset
        };
        open.retain(|it| {
            id.is_some() && it.transactional_id.as_ref() == id
                || Some(it.producer_id) == self.producer_id
                || it.partitions.iter().any(is_named)
        });
        for transaction in open.iter_mut().filter(|it| self.force && it.state == TransactionState::Unknown) {
            transaction.state = TransactionState::Hanging;
        }
        if open.iter().any(|it| it.state == TransactionState::Hanging) {
            open.retain(|it| it.state == TransactionState::Hanging);
        }
        if open.is_empty() {
            return Err(Error::new(
                ErrorKind::Refused,
                "no such transaction is open",
                "oms-engine transactions lists them",
            ));
        }
        Ok(open)
    }
}

fn age(transaction: &OpenTransaction) -> Duration {
    Duration::from_millis(driver::now().millis().saturating_sub(transaction.began_ms).max(0) as u64)
}

/// In its two largest units, such as `3h 20m`.
fn briefly(span: Duration) -> String {
    let whole = if span.as_secs() > 0 { Duration::from_secs(span.as_secs()) } else { span };
    Vec::from_iter(humantime::format_duration(whole).to_string().split(' ').take(2)).join(" ")
}

fn as_json(it: &OpenTransaction) -> Value {
    let partitions = it.partitions.iter().map(|held| {
        json!({ "topic": held.topic, "partition": held.partition, "start_offset": held.start_offset, "held_back": held.held_back })
    });
    json!({
        "transactional_id": it.transactional_id, "producer_id": it.producer_id, "producer_epoch": it.producer_epoch,
        "state": format!("{:?}", it.state), "began_ms": it.began_ms, "age_ms": age(it).as_millis() as u64,
        "timeout_ms": it.timeout.map(|timeout| timeout.as_millis() as u64), "held_back": it.held_back(),
        "partitions": Value::from_iter(partitions),
    })
}
