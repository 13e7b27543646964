//! Memory for the text of fields that must be spelled out, which a message lends through a shared reference.

use std::cell::{Cell, OnceCell};
use std::fmt::Write;

use super::value::{Encoded, Scalar};

const FIRST_SLOTS: usize = 8;
const KEPT_BYTES_MAX: usize = 64 << 10;

/// Its strings are reused from message to message, and never move while they are lent.
#[derive(Default)]
pub(super) struct Spellings {
    is_in_use: Cell<bool>,
    first: OnceCell<Box<Chunk>>,
    scratch: Cell<String>,
}

struct Chunk {
    slots: Box<[Slot]>,
    /// Twice as large.
    next: OnceCell<Box<Chunk>>,
}

#[derive(Default)]
struct Slot {
    /// Where the field is, so that reading it again takes no more memory. And its text.
    lent: OnceCell<((u64, usize), String)>,
    spare: Cell<String>,
}

impl Spellings {
    /// `scalar`, with what is encoded as text.
    #[inline]
    pub fn spell<'a>(&'a self, scalar: Scalar<'a>) -> Scalar<'a> {
        if let Scalar::Encoded(encoded) = scalar { Scalar::Text(self.text(encoded)) } else { scalar }
    }

    /// Like [`spell`](Self::spell), for one of very many values: its memory serves the next.
    pub fn glance<T>(&self, scalar: Option<Scalar<'_>>, look: impl FnOnce(Option<Scalar<'_>>) -> T) -> T {
        let Some(Scalar::Encoded(encoded)) = scalar else { return look(scalar) };
        let mut text = self.scratch.take();
        write!(text, "{encoded}").expect("a string takes any text");
        let seen = look(Some(Scalar::Text(&text)));
        text.clear();
        text.shrink_to(KEPT_BYTES_MAX);
        self.scratch.set(text);
        seen
    }

    fn text(&self, encoded: Encoded<'_>) -> &str {
        let place = match encoded {
            Encoded::Escaped(text) => (text.as_ptr() as u64, text.len()),
            Encoded::Decimal(bytes, _) => (bytes.as_ptr() as u64, bytes.len()),
            Encoded::Uuid(bytes) => (bytes.as_ptr() as u64, bytes.len()),
            Encoded::Unsigned(number) => (number, 0),
        };
        self.is_in_use.set(true);
        let mut link = &self.first;
        let mut len = FIRST_SLOTS;
        loop {
            let chunk = link.get_or_init(|| {
                Box::new(Chunk { slots: (0..len).map(|_| Slot::default()).collect(), next: OnceCell::new() })
            });
            for slot in &chunk.slots {
                let (found, text) = slot.lent.get_or_init(|| {
                    let mut text = slot.spare.take();
                    write!(text, "{encoded}").expect("a string takes any text");
                    (place, text)
                });
                if *found == place {
                    return text;
                }
            }
            link = &chunk.next;
            len *= 2;
        }
    }

    /// Call whenever the bytes that fields are views of may have changed.
    #[inline]
    pub fn clear(&mut self) {
        if self.is_in_use.get() {
            self.take_back();
        }
    }

    fn take_back(&mut self) {
        self.is_in_use.set(false);
        let mut link = &mut self.first;
        while let Some(chunk) = link.get_mut() {
            for slot in &mut chunk.slots {
                let Some((_, mut text)) = slot.lent.take() else { return };
                text.clear();
                text.shrink_to(KEPT_BYTES_MAX);
                slot.spare.set(text);
            }
            link = &mut chunk.next;
        }
    }
}
