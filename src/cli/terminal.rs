//! Standard error: log lines, and a progress line that stays below them on a terminal.
//!
//! All of it is made printable here, so that no caller can forget to.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::printable::{Printable, printable_lines};
use crate::report::units::grouped;

const ERASE_LINE: &str = "\r\x1b[K";

static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

pub(super) fn install_logger() {
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    let lines = tracing_subscriber::fmt::layer().event_format(Plain).with_writer(io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// `warning: text`, as compilers write it.
struct Plain;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Plain {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let label = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        writeln!(out, "{}{label}{}", erase_progress(), Printable(&message))
    }
}

fn erase_progress() -> &'static str {
    if SHOWS_PROGRESS.swap(false, Ordering::Relaxed) { ERASE_LINE } else { "" }
}

pub(super) fn is_live() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Replaces the progress line. A terminal that is too narrow cuts it instead of wrapping.
pub(super) fn redraw(line: &str) {
    let line = Printable(line);
    let _ = io::stderr().write_all(format!("{ERASE_LINE}\x1b[?7l{line}\x1b[?7h").as_bytes());
    SHOWS_PROGRESS.store(true, Ordering::Relaxed);
}

/// Shows every two seconds how many records have been read.
pub(super) fn reading_progress() -> impl FnMut(u64) {
    let mut shown_at = Instant::now();
    move |records| {
        if shown_at.elapsed() >= Duration::from_secs(2) {
            shown_at = Instant::now();
            let line = format!("{} records read", grouped(records));
            if is_live() { redraw(&line) } else { say(line) }
        }
    }
}

/// Prints a line that stays. A closed standard error is no reason to stop.
pub(super) fn say(line: impl fmt::Display) {
    let line = printable_lines(&line.to_string());
    let _ = io::stderr().write_all(format!("{}{line}\n", erase_progress()).as_bytes());
}
