//! Where messages are to go.

use std::path::PathBuf;

use clap::Args;

use super::text::read_text;
use crate::error::{Error, Result};
use crate::format::RecordFormat;
use crate::rules::{Rules, Scope};

#[derive(Args)]
#[command(next_help_heading = "Rules")]
pub(in crate::cli) struct RuleArgs {
    /// A rule, such as 'priority>=8:orders.high', 'key^=test:drop' or 'default:orders.{metadata.region}'.
    /// May be repeated; the first that matches decides
    #[arg(long = "route", value_name = "CONDITION:TOPIC")]
    rules: Vec<String>,
    /// A file of rules, one a line. They come after those of --route
    #[arg(long = "routes", value_name = "FILE")]
    file: Option<PathBuf>,
}

impl RuleArgs {
    /// `None` if the user gave none.
    pub fn rules(&self, input: &str, format: &RecordFormat) -> Result<Option<Rules>> {
        if self.rules.is_empty() && self.file.is_none() {
            return Ok(None);
        }
        let mut rules = Rules::default();
        let scope = Scope { input, format };
        for (number, rule) in (1..).zip(&self.rules) {
            rules.add(&format!("--route number {number}"), rule, &scope)?;
        }
        if let Some(path) = &self.file {
            rules.add(&path.display().to_string(), &read_text(path)?, &scope)?;
        }
        if rules.is_empty() {
            return Err(Error::config("the rules are empty", "Write at least one, such as default:TOPIC"));
        }
        Ok(Some(rules))
    }
}
