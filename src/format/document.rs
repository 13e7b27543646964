//! A key or a body that has been checked, in whichever language.

use super::avro::{Avro, NotAvro, Plan};
use super::json::{self, Json, NotJson};
use super::protobuf::{self, MessageId, NotProtobuf, Protobuf};
use super::value::{Scalar, Value};

#[derive(Clone, Copy)]
pub(crate) enum Document<'a> {
    /// With its text.
    Json(Json<'a>, &'a [u8]),
    Avro(Avro<'a>, &'a Plan),
    Protobuf(Protobuf<'a>, &'a protobuf::Schema, MessageId),
}

/// Has `$work` done with the value of a document, whose type differs by language.
macro_rules! with_value {
    ($document:expr, $value:ident => $work:expr) => {
        match $document {
            Document::Json($value, ..) => $work,
            Document::Avro($value, ..) => $work,
            Document::Protobuf($value, ..) => $work,
        }
    };
}

impl<'a> Document<'a> {
    /// What a null key or value reads as.
    pub const NULL: Self = Self::Json(Value::Scalar(Scalar::Null), b"null");

    pub fn json(bytes: &'a [u8], index: &'a mut json::Index) -> Result<Self, NotJson> {
        Ok(Self::Json(index.check(bytes)?, bytes))
    }

    pub fn avro(bytes: &'a [u8], plan: &'a Plan) -> Result<Self, NotAvro> {
        Ok(Self::Avro(plan.check(bytes)?, plan))
    }

    pub fn protobuf(
        bytes: &'a [u8],
        schema: &'a protobuf::Schema,
        message: MessageId,
        merged: Option<&'a mut Vec<u8>>,
    ) -> Result<Self, NotProtobuf> {
        Ok(Self::Protobuf(schema.check(message, bytes, merged)?, schema, message))
    }

    /// Other bytes, if they follow the same schema.
    pub fn replaced(self, bytes: &'a [u8]) -> Option<Self> {
        match self {
            Self::Json(..) => json::check(bytes).ok().map(|value| Self::Json(value, bytes)),
            Self::Avro(_, plan) => Self::avro(bytes, plan).ok(),
            Self::Protobuf(_, schema, message) => Self::protobuf(bytes, schema, message, None).ok(),
        }
    }

    pub fn whole(self) -> Scalar<'a> {
        with_value!(self, value => value.scalar())
    }

    #[inline]
    pub fn find(self, path: &str) -> Option<Scalar<'a>> {
        with_value!(self, value => value.find(path).map(Value::scalar))
    }

    /// One entry of one field. Dots in either name are part of it.
    pub fn entry(self, field: &str, key: &str) -> Option<Scalar<'a>> {
        with_value!(self, value => value.child(field)?.child(key).map(Value::scalar))
    }
}
