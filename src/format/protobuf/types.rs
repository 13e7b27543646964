//! A schema as tables of messages and enums that refer to each other by their places.

use protox::prost_reflect::MessageDescriptor;

pub(crate) type MessageId = usize;

/// As in Protobuf's own libraries.
pub(super) const DEPTH_MAX: usize = 100;

#[derive(Debug)]
pub(crate) struct Schema {
    pub messages: Vec<MessageType>,
    pub enums: Vec<Vec<(i32, String)>>,
    /// The messages at the top of the file, in its order.
    pub(super) outermost: Vec<MessageId>,
}

#[derive(Debug)]
pub(crate) struct MessageType {
    pub descriptor: MessageDescriptor,
    /// By rising number.
    pub fields: Vec<FieldType>,
    /// The messages declared inside it, as message indexes count them.
    pub nested: Vec<MessageId>,
    pub checks_utf8: bool,
}

#[derive(Debug)]
pub(crate) struct FieldType {
    pub name: String,
    pub json_name: String,
    pub number: u32,
    pub kind: Kind,
    pub label: Label,
    pub oneof: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Label {
    /// Left out, it reads as zero or empty.
    Implicit,
    /// Left out, it reads as null.
    Optional,
    Required,
    Repeated {
        is_packed: bool,
    },
    /// Its kind is a message of a key and a value.
    Map,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
    Enum(usize),
    Message(MessageId),
    Group(MessageId),
}

impl MessageType {
    #[inline]
    pub fn place_of_number(&self, number: u32) -> Option<usize> {
        // Most messages number their fields from 1, without gaps.
        let guess = (number as usize).wrapping_sub(1);
        if self.fields.get(guess).is_some_and(|field| field.number == number) {
            return Some(guess);
        }
        self.fields.binary_search_by_key(&number, |field| field.number).ok()
    }

    /// By its name in the schema, or else by the one in Protobuf's JSON.
    pub fn place_of_name(&self, name: &str) -> Option<usize> {
        let by_json_name = || self.fields.iter().position(|field| field.json_name == name);
        self.fields.iter().position(|field| field.name == name).or_else(by_json_name)
    }
}

impl Schema {
    /// The message that a registry's indexes lead to, from the top of the file inwards.
    pub fn message_at(&self, indexes: impl IntoIterator<Item = usize>) -> Option<MessageId> {
        let mut found: Option<MessageId> = None;
        for index in indexes {
            found = Some(*found.map_or(&self.outermost, |outer| &self.messages[outer].nested).get(index)?);
        }
        found
    }

    /// The message called `name`, with or without its package, and its indexes. Without a name, the first.
    pub fn message_named(&self, name: Option<&str>) -> Result<(MessageId, Vec<usize>), String> {
        let mut all = Vec::from_iter(self.outermost.iter().enumerate().map(|(index, id)| (*id, vec![index])));
        let mut next = 0;
        while let Some((outer, path)) = all.get(next).cloned() {
            let nested = self.messages[outer].nested.iter().enumerate();
            all.extend(nested.map(|(index, id)| (*id, [&path[..], &[index]].concat())));
            next += 1;
        }
        let full_name = |id: MessageId| self.messages[id].descriptor.full_name();
        let ending = name.map(|name| format!(".{}", name.trim_start_matches('.')));
        let is_named = |id| ending.as_ref().is_none_or(|ending| format!(".{}", full_name(id)).ends_with(ending));
        all.iter().find(|(id, _)| is_named(*id)).cloned().ok_or_else(|| match name {
            Some(name) => {
                let known = Vec::from_iter(all.iter().map(|(id, _)| full_name(*id)));
                format!("it has no message {name}, only {}", known.join(", "))
            }
            None => "it has no message".into(),
        })
    }

    pub fn field_names(&self, id: MessageId) -> impl Iterator<Item = &str> {
        self.messages[id].fields.iter().flat_map(|field| [&*field.name, &*field.json_name])
    }
}
