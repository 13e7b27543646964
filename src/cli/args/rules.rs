//! Where messages are to go.

use std::path::PathBuf;

use clap::Args;

use super::text::read_text;
use super::values::parse_topic;
use crate::error::{Error, Result};
use crate::rules::{Changes, Identity, Rules, Scope};

#[derive(Args, Clone)]
#[command(next_help_heading = "Rules")]
pub(in crate::cli) struct RuleArgs {
    /// A rule, such as 'priority>=8:orders.high', 'key^=test:drop' or 'default:orders.{metadata.region}'.
    /// May be repeated; the first that matches decides
    #[arg(long = "route", value_name = "CONDITION:TOPIC")]
    rules: Vec<String>,
    /// A file of rules, one a line. They come after those of --route. SIGHUP has a router read it again
    #[arg(long = "routes", value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Set a part of each routed message, such as header.source=web or body.checked=true. May be repeated
    #[arg(long, value_name = "PART=VALUE")]
    set: Vec<String>,
    /// Remove a header, or empty a field, of each routed message, such as body.cards.*.number. Dead letters keep theirs
    #[arg(long, value_name = "PART,...")]
    redact: Vec<String>,
    /// Drop a message that agrees in these parts, such as body.id, with an earlier one of its partition
    #[arg(long, value_name = "PART,...")]
    dedupe_by: Option<String>,
    /// The topic for what cannot be routed [default: T.errors]
    #[arg(long, value_name = "TOPIC", value_parser = parse_topic)]
    pub errors_to: Option<String>,
}

impl RuleArgs {
    /// `None` if the user gave none.
    pub fn rules(&self, scope: &Scope<'_>) -> Result<Option<Rules>> {
        if self.rules.is_empty() && self.file.is_none() {
            return Ok(None);
        }
        let mut rules = Rules::default();
        for (number, rule) in (1..).zip(&self.rules) {
            rules.add(&format!("--route number {number}"), rule, scope)?;
        }
        if let Some(path) = &self.file {
            rules.add(&path.display().to_string(), &read_text(path)?, scope)?;
        }
        if rules.is_empty() {
            return Err(Error::config("the rules are empty", "Write at least one, such as default:TOPIC"));
        }
        Ok(Some(rules))
    }

    /// Redactions come last, so that nothing can undo one.
    pub fn changes(&self, scope: &Scope<'_>) -> Result<Changes> {
        let mut changes = Changes::default();
        self.set.iter().try_for_each(|setting| changes.add_setting("--set", setting, scope))?;
        self.redact.iter().try_for_each(|parts| changes.add_redactions("--redact", parts, scope))?;
        Ok(changes)
    }

    pub fn identity(&self, scope: &Scope<'_>) -> Result<Option<Identity>> {
        self.dedupe_by.as_ref().map(|parts| Identity::parse("--dedupe-by", parts, scope)).transpose()
    }
}
