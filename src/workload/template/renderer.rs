//! Makes a template's records, one at a time, in memory that is set aside once.

use std::sync::Arc;

use oms_protocol::batch::{HeaderBuffer, Headers, NewRecord};

use super::compiled::Template;
use super::draw::{Draws, Law, Number, Stream};
use super::program::{Form, Op, Program};
use crate::time::Time;
use crate::workload::Keys;

pub(crate) struct Renderer {
    template: Arc<Template>,
    /// The template's, or else that of the load's own keys.
    key_program: Option<Program>,
    key: Box<[u8]>,
    value: Box<[u8]>,
    header: Box<[u8]>,
    headers: HeaderBuffer,
}

impl Renderer {
    /// Records get `keys` unless the template has a key.
    pub fn new(template: Arc<Template>, keys: Keys) -> Self {
        let key_program = template.key.clone().or_else(|| numbered_keys(keys));
        // Filling the buffer once with the longest headers makes it as large as it will ever need to be.
        let mut headers = HeaderBuffer::default();
        for (name, program) in &template.headers {
            headers.push(name.as_bytes(), Some(&program.buffer()));
        }
        for (name, id) in template.id_headers.iter().flatten() {
            headers.push(name.as_bytes(), Some(id));
        }
        let longest_header = template.headers.iter().map(|(_, program)| program).max_by_key(|it| it.bytes_max());
        Self {
            key: key_program.as_ref().map(Program::buffer).unwrap_or_default(),
            value: template.value.buffer(),
            header: longest_header.map(Program::buffer).unwrap_or_default(),
            headers,
            key_program,
            template,
        }
    }

    /// The same arguments give the same record. `number` is what its counters show.
    #[inline]
    pub fn record(&mut self, seed: u64, number: u64, due: Time) -> NewRecord<'_> {
        let draws = Draws::new(seed, number, due);
        let key = self.key_program.as_ref().and_then(|program| program.write(&draws, &mut self.key));
        let value = self.template.value.write(&draws, &mut self.value);
        self.headers.clear();
        for (name, program) in &self.template.headers {
            self.headers.push(name.as_bytes(), program.write(&draws, &mut self.header));
        }
        for (header, part) in self.template.id_headers.iter().zip([key, value]) {
            if let (Some((name, id)), Some(_)) = (header, part) {
                self.headers.push(name.as_bytes(), Some(id));
            }
        }
        NewRecord { timestamp_ms: due.millis(), key, value, headers: [self.headers.headers(), Headers::NONE] }
    }
}

/// `key-0` and on, as records without a template have them.
fn numbered_keys(ranks: Keys) -> Option<Program> {
    let rank = Number::new(Law::Ranked { least: 0, most: i64::MAX, ranks }, Stream::default().child("key"));
    (!matches!(ranks, Keys::None)).then(|| Program::constant("key-").then(Op::Number(rank, Form::Digits).into()))
}
