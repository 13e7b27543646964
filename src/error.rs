//! The one error type. Each error names its cause and what to do about it.

use std::fmt::{self, Display};
use std::io;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use oms_protocol::code::{self, Code};

pub(crate) use crate::printable::Printable;

pub(crate) const CREATE_THE_TOPIC: &str = "Check the name, or create the topic";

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
    /// The producer has no room for a record just now.
    QueueFull,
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
    broker_code: Option<Code>,
    topic: Option<String>,
    partition: Option<i32>,
    offset: Option<i64>,
    source: Source,
}

/// The error beneath, if there is one. It is only ever read, so no panic can leave it half changed.
#[derive(Debug, Clone, Default)]
struct Source(Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>);

/// Its words are part of the cause, which is compared.
impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

/// A partition by the name of its topic. It displays as Kafka does: `orders-3`.
#[derive(Debug, Clone)]
pub(crate) struct PartitionLabel {
    pub topic: String,
    pub index: i32,
}

impl Display for PartitionLabel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.topic, self.index)
    }
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// `cause` and `remedy` are sentences without their full stops.
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Display, remedy: impl Display) -> Self {
        Self(Arc::new(Details {
            kind,
            cause: cause.to_string(),
            remedy: remedy.to_string(),
            is_in_doubt: false,
            broker_code: None,
            topic: None,
            partition: None,
            offset: None,
            source: Source::default(),
        }))
    }

    fn changed(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.changed(|details| details.kind = kind)
    }

    pub(crate) fn with_cause(self, cause: impl Display) -> Self {
        self.changed(|details| details.cause = cause.to_string())
    }

    pub(crate) fn with_remedy(self, remedy: impl Display) -> Self {
        self.changed(|details| details.remedy = remedy.to_string())
    }

    pub(crate) fn with_code(self, code: impl Into<Option<Code>>) -> Self {
        self.changed(|details| details.broker_code = code.into())
    }

    pub(crate) fn with_source(self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.changed(|details| details.source = Source(Some(Arc::new(AssertUnwindSafe(source.into())))))
    }

    pub(crate) fn in_topic(self, topic: &str) -> Self {
        self.changed(|details| details.topic = Some(topic.to_owned()))
    }

    pub(crate) fn in_partition(self, label: &PartitionLabel) -> Self {
        self.in_topic(&label.topic).changed(|details| details.partition = Some(label.index))
    }

    pub(crate) fn at_offset(self, label: &PartitionLabel, offset: i64) -> Self {
        self.in_partition(label).changed(|details| details.offset = Some(offset))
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
        Self::new(kind, cause, code::remedy(code)).with_code(code)
    }

    pub(crate) fn unknown_topic(name: &str) -> Self {
        let error = Self::new(ErrorKind::UnknownTopic, format_args!("topic '{name}' does not exist"), CREATE_THE_TOPIC);
        error.with_code(Code::UnknownTopicOrPartition).in_topic(name)
    }

    pub(crate) fn corrupt_reply(what: impl Display, flaw: impl Display) -> Self {
        let remedy = "Check the broker's log, and any proxy between this host and the broker";
        Self::new(ErrorKind::Corrupt, format_args!("{what} is corrupt: {flaw}"), remedy)
    }

    /// `what` names a file that the user has given.
    pub(crate) fn unreadable_file(what: impl Display, error: io::Error) -> Self {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => "Let this user read the file, and enter the folders above it",
            io::ErrorKind::IsADirectory => "Name a file",
            io::ErrorKind::InvalidData => "Save it as UTF-8",
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename => "Check the path",
            _ => "Check the file, and the disk that it is on",
        };
        Self::config(format_args!("cannot read {what}: {error}"), remedy).with_source(error)
    }

    pub(crate) fn unknown_partition(topic: &str, index: i32, count: usize) -> Self {
        let cause = format_args!("topic '{topic}' has no partition {index}");
        Self::config(cause, format_args!("Name partitions below {count}")).in_topic(topic)
    }

    pub(crate) fn unwritable_report(kind: ErrorKind, path: &Path, error: io::Error) -> Self {
        let cause = format!("cannot write the report '{}': {error}", path.display());
        Self::new(kind, cause, "Check the folder, and its permissions and space").with_source(error)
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
        self.clone().changed(|details| details.is_in_doubt = true)
    }

    /// Of a delivery or a commit: whether it may have taken effect all the same, as when a broker's reply was
    /// lost. Sending such a record again may duplicate it.
    pub fn is_in_doubt(&self) -> bool {
        self.0.is_in_doubt
    }

    /// Whether the same call may succeed later without any change, as after a failover or an outage. If the error
    /// [is in doubt](Self::is_in_doubt), the first may have taken effect too.
    pub fn is_retriable(&self) -> bool {
        self.is_passing() || matches!(self.kind(), ErrorKind::Unreachable | ErrorKind::QueueFull)
    }

    /// The error code of Kafka's protocol that a broker answered with. After a timeout, it is that of the last answer.
    pub fn broker_code(&self) -> Option<i16> {
        self.0.broker_code.map(|code| code.code())
    }

    /// The topic, if the error is about one.
    pub fn topic(&self) -> Option<&str> {
        self.0.topic.as_deref()
    }

    /// The partition of [`topic`](Self::topic), if the error is about one.
    pub fn partition(&self) -> Option<i32> {
        self.0.partition
    }

    /// The offset in [`partition`](Self::partition), if the error is about a record, a batch or a position there.
    pub fn offset(&self) -> Option<i64> {
        self.0.offset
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0.source.0.as_ref()?.0)
    }
}
