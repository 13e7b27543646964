//! What is set and redacted in each message, and what tells a repeated message.

use ring::digest;

use super::rule::{Subject, bytes};
use crate::format::{Action, Message, Scalar, ShortText};

/// Made in their order, after a message's topics have been chosen.
#[derive(Debug, Clone, Default)]
pub(crate) struct Changes(pub(super) Vec<(Target, Action)>);

#[derive(Debug, Clone)]
pub(super) enum Target {
    Header(String),
    Body(String),
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One that cannot be made is noted in the message.
    #[inline]
    pub fn apply(&self, message: &mut Message<'_>) {
        for change in &self.0 {
            match change {
                (Target::Header(name), Action::Set(constant)) => message.set_kafka_header(name, &constant.text),
                (Target::Header(name), Action::Redact) => message.remove_kafka_header(name),
                (Target::Body(path), action) => message.edit(path, action),
            }
        }
    }
}

/// The subjects in which two messages must agree to be one.
#[derive(Debug, Clone)]
pub(crate) struct Identity(pub(super) Vec<Subject>);

impl Identity {
    /// A digest of the subjects' names and values, so that state holds no redacted value and fits no other subject. `None`
    /// if one is missing or no plain value. The form is stored: see docs/formats.md.
    pub fn of(&self, message: &Message<'_>) -> Option<[u8; 16]> {
        let mut digest = digest::Context::new(&digest::SHA256);
        for subject in &self.0 {
            let mut digits = itoa::Buffer::new();
            let spelled;
            let text = match subject.part.read(message)? {
                Scalar::Float(number) => {
                    spelled = ShortText::of(format_args!("{number:e}"));
                    spelled.as_str().as_bytes()
                }
                Scalar::Number(spelled) => spelled.as_bytes(),
                field => bytes(field, &mut digits).filter(|text| !text.is_empty())?,
            };
            for part in [subject.name.as_bytes(), text] {
                digest.update(&(part.len() as u32).to_be_bytes());
                digest.update(part);
            }
        }
        digest.finish().as_ref().first_chunk().copied()
    }
}
