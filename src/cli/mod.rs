//! The command line: a file per command, and what they share.
//!
//! Data goes to standard output, everything else to standard error.

mod advice;
mod args;
mod audit;
mod broker;
mod capacity;
mod command_line;
mod compare;
mod completions;
mod conclusion;
mod consume;
mod doctor;
mod dry_run;
mod examples;
mod flow;
mod group_changes;
mod groups;
mod input;
mod manual;
mod produce;
mod progress;
mod reload;
mod replay;
mod route;
mod routing;
mod run;
mod settings;
mod signals;
mod skew;
mod stdin;
mod table;
mod terminal;
mod topics;
mod transactions;
mod worker;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::{ErrorKind, Result};
use crate::printable::printable_lines;
use crate::report::note_command_line;

const EXAMPLES: &str = "\
Examples:
  oms-engine                                    the whole flow for 10 s, on the embedded broker
  oms-engine -b kafka:9092 --cores 0-15         the same on your cluster
  oms-engine produce -b kafka:9092 --topic orders --throughput 100000 --duration 1m
  oms-engine route -b kafka:9092 --from orders --group routers
  oms-engine consume -b kafka:9092 --topic orders.high --until-end

Exit codes: 0 all delivered and every verdict good; 1 anything failed, unknown, lost, duplicated or
unreachable; 2 wrong usage or configuration.";

/// A thread-per-core Kafka engine.
///
/// Without a command it runs the whole flow: generates messages, produces them, routes them by priority
/// exactly once, and verifies that each arrived once.
#[derive(Parser)]
#[command(name = "oms-engine", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flow: flow::Flow,
}

#[derive(Subcommand)]
enum Command {
    Produce(produce::Produce),
    Consume(consume::Consume),
    Route(route::Route),
    Replay(replay::Replay),
    Audit(audit::Audit),
    Topics(topics::Topics),
    Groups(groups::Groups),
    Transactions(transactions::Transactions),
    Skew(skew::Skew),
    Doctor(doctor::Doctor),
    Capacity(capacity::Capacity),
    Run(run::Run),
    Worker(worker::Worker),
    Compare(compare::Compare),
    Broker(broker::Broker),
    Config(settings::Settings),
    Completions(completions::Completions),
    Manual(manual::Manual),
}

/// Whether a command that ran to its end found all well.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Good,
    Bad,
}

fn command() -> clap::Command {
    Cli::command().mut_subcommands(examples::add)
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let mut root = command();
    let matches = root.try_get_matches_from_mut(std::env::args_os()).unwrap_or_else(|error| exit_with(&error));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| exit_with(&error));
    advice::note_command(matches.subcommand_name().and_then(|name| root.find_subcommand(name)).unwrap_or(&root));
    note_command_line(command_line::shown(&root, &matches, std::env::args_os().skip(1)));
    terminal::install_logger();
    match run(cli) {
        Ok(Verdict::Good) => ExitCode::SUCCESS,
        Ok(Verdict::Bad) => ExitCode::FAILURE,
        Err(error) => {
            tracing::error!("{}", advice::with_flags(&error));
            ExitCode::from(if error.kind() == ErrorKind::Config { 2 } else { 1 })
        }
    }
}

/// A complaint about an argument quotes it, and a script may have taken that argument from a broker.
fn exit_with(error: &clap::Error) -> ! {
    let text = error.to_string();
    if printable_lines(&text) == text {
        error.exit();
    }
    terminal::say(text.trim_end());
    std::process::exit(error.exit_code())
}

fn run(cli: Cli) -> Result<Verdict> {
    match cli.command {
        None => cli.flow.run(),
        Some(Command::Produce(command)) => command.run(),
        Some(Command::Consume(command)) => command.run(),
        Some(Command::Route(command)) => command.run(),
        Some(Command::Replay(command)) => command.run(),
        Some(Command::Audit(command)) => command.run(),
        Some(Command::Topics(command)) => command.run(),
        Some(Command::Groups(command)) => command.run(),
        Some(Command::Transactions(command)) => command.run(),
        Some(Command::Skew(command)) => command.run(),
        Some(Command::Doctor(command)) => command.run(),
        Some(Command::Capacity(command)) => command.run(),
        Some(Command::Run(command)) => command.run(),
        Some(Command::Worker(command)) => command.run(),
        Some(Command::Compare(command)) => command.run(),
        Some(Command::Broker(command)) => command.run(),
        Some(Command::Config(command)) => command.run(),
        Some(Command::Completions(command)) => command.run(),
        Some(Command::Manual(command)) => command.run(&self::command()),
    }
}
