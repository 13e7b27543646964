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

/// As many of `parts`, from the first on, as fit in `columns`.
fn fitted(parts: &[String], columns: usize) -> String {
    let mut line = String::new();
    for part in parts {
        let longer = format!("{line}{}{}", if line.is_empty() { "" } else { "  " }, Printable(part));
        if longer.chars().count() >= columns && !line.is_empty() {
            break;
        }
        line = longer;
    }
    line
}

/// Replaces the progress line. A terminal that is too narrow gets fewer of its parts.
pub(super) fn redraw(parts: &[String]) {
    let columns = rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
    let line = fitted(parts, if columns == 0 { usize::MAX } else { columns.into() });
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
            if is_live() { redraw(&[line]) } else { say(line) }
        }
    }
}

/// Prints a line that stays. A closed standard error is no reason to stop.
pub(super) fn say(line: impl fmt::Display) {
    let line = printable_lines(&line.to_string());
    let _ = io::stderr().write_all(format!("{}{line}\n", erase_progress()).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::fitted;

    #[test]
    fn a_narrow_terminal_gets_whole_parts() {
        let parts = ["3 s", "100 acknowledged", "90 routed"].map(String::from);
        assert_eq!(fitted(&parts, 80), "3 s  100 acknowledged  90 routed");
        assert_eq!(fitted(&parts, 30), "3 s  100 acknowledged");
        assert_eq!(fitted(&parts, 2), "3 s");
    }
}
