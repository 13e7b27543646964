//! The one error type. Each error names its cause and what to do about it.

use std::fmt::{self, Display};
use std::sync::Arc;

use oms_protocol::code::{self, Code};

pub(crate) use crate::printable::Printable;

/// What kind of thing went wrong, for programs that act on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is wrong.
    Config,
    /// No broker answers.
    Unreachable,
    /// A broker rejected this client's password or certificate, or could not prove who it is.
    Authentication,
    /// A topic or partition does not exist.
    UnknownTopic,
    /// A consumer group does not exist.
    UnknownGroup,
    /// A record is larger than a limit allows.
    RecordTooLarge,
    /// A broker refused a request, for a reason that a retry does not cure.
    Refused,
    /// A deadline passed.
    TimedOut,
    /// The cluster lost track of this client for a while, as after a failover. Starting over may succeed.
    Interrupted,
    /// Another process has taken over this one's identity.
    Fenced,
    /// A broker's reply or a stored batch cannot be read.
    Corrupt,
    /// Data handed to the engine cannot be read.
    Input,
    /// The host lacks something that the engine needs, or a file cannot be read or written.
    Host,
    /// The engine stopped before the work was done.
    Stopped,
}

/// Something that went wrong, with its remedy. Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    cause: String,
    remedy: String,
    is_in_doubt: bool,
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// `cause` and `remedy` are sentences without their full stops.
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Display, remedy: impl Display) -> Self {
        Self(Arc::new(Details { kind, cause: cause.to_string(), remedy: remedy.to_string(), is_in_doubt: false }))
    }

    pub(crate) fn config(cause: impl Display, remedy: impl Display) -> Self {
        Self::new(ErrorKind::Config, cause, remedy)
    }

    /// A broker answered `code` when we tried to do `attempt`.
    pub(crate) fn refused(attempt: impl Display, code: Code, message: Option<&str>) -> Self {
        let kind = match code {
            Code::MessageTooLarge | Code::RecordListTooLarge => ErrorKind::RecordTooLarge,
            Code::UnknownTopicOrPartition | Code::UnknownTopicId => ErrorKind::UnknownTopic,
            _ => ErrorKind::Refused,
        };
        let message = message.map(|text| text.trim_end_matches('.')).filter(|text| !text.is_empty());
        let message = message.map(|text| format!(" ({text})")).unwrap_or_default();
        let cause = format_args!("cannot {attempt}: the broker answered {}{message}", code::Name(code));
        Self::new(kind, cause, code::remedy(code))
    }

    pub(crate) fn unknown_topic(name: &str) -> Self {
        let remedy = "Check the name, or create the topic (the command line does so under --create-topics)";
        Self::new(ErrorKind::UnknownTopic, format_args!("topic '{name}' does not exist"), remedy)
    }

    pub(crate) fn corrupt_reply(what: impl Display, flaw: impl Display) -> Self {
        let remedy = "Check the broker's log, and any proxy between this host and the broker";
        Self::new(ErrorKind::Corrupt, format_args!("{what} is corrupt: {flaw}"), remedy)
    }

    /// Whether starting over may succeed without anyone's help.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.kind(), ErrorKind::Interrupted | ErrorKind::TimedOut)
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The same error, for something that may have taken effect all the same.
    pub(crate) fn in_doubt(&self) -> Self {
        Self(Arc::new(Details { is_in_doubt: true, ..(*self.0).clone() }))
    }

    /// Of a delivery or a commit: whether it may have taken effect all the same, as when a broker's reply was
    /// lost. Sending such a record again may duplicate it.
    pub fn is_in_doubt(&self) -> bool {
        self.0.is_in_doubt
    }

    /// What went wrong.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.0.remedy
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}. {}.", Printable(self.cause()), Printable(self.remedy()))
    }
}

impl std::error::Error for Error {}
