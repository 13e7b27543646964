//! Cuts input into the texts of single records: lines, documents that are spread over lines, or the items of an array.
//!
//! It counts brackets and checks nothing. A broken document must not take the ones after it along, so one also ends
//! where a line plainly begins the next.

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Any bytes, a record to a line.
    Lines,
    /// JSON in which no record is an array, so that an array is a list of records.
    Objects,
    /// JSON in which an array on one line is a record. One that is spread over lines is a list of them.
    Values,
}

/// The text of one record, and its first and last line.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Piece<'a> {
    pub lines: [u64; 2],
    pub text: Result<&'a [u8], &'static str>,
}

pub(crate) struct Splitter {
    layout: Layout,
    bytes_max: usize,
    line: u64,
    /// How many bytes of white space the current line began with. `None` once something else has come.
    indent: Option<usize>,
    /// The line on which the array began whose items are being read.
    array_line: Option<u64>,
    open: Open,
}

/// The piece that is being read.
#[derive(Default)]
struct Open {
    text: Vec<u8>,
    is_too_long: bool,
    first_line: u64,
    last_line: u64,
    indent: usize,
    depth: usize,
    /// A bit for each open bracket, the innermost lowest: whether it is an array's.
    arrays: u128,
    quoting: Quoting,
    /// The last byte that was no white space.
    last: u8,
    /// Whether its first line is an opening bracket alone.
    is_laid_out: bool,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Quoting {
    #[default]
    Outside,
    Inside,
    AfterBackslash,
}

impl Splitter {
    pub fn new(layout: Layout, bytes_max: usize) -> Self {
        Self { layout, bytes_max, line: 1, indent: Some(0), array_line: None, open: Open::default() }
    }

    /// The last line that has ended.
    pub fn lines_read(&self) -> u64 {
        self.line - 1
    }

    pub fn feed(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(Piece<'_>)) {
        while let Some((byte, rest)) = bytes.split_first() {
            bytes = rest;
            if *byte == b'\n' {
                self.end_line(emit);
                continue;
            }
            self.take(*byte, emit);
            if self.open.quoting == Quoting::Inside {
                let plain_len = bytes.iter().position(|byte| matches!(byte, b'"' | b'\\' | b'\n'));
                let (plain, rest) = bytes.split_at(plain_len.unwrap_or(bytes.len()));
                self.append(plain);
                bytes = rest;
            }
        }
    }

    /// Call at the end of the input.
    pub fn finish(&mut self, emit: &mut impl FnMut(Piece<'_>)) {
        self.close(emit);
        if let Some(first_line) = self.array_line.take() {
            emit(Piece { lines: [first_line; 2], text: Err("the array that begins here is never closed") });
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        self.open.is_too_long |= self.open.text.len() + bytes.len() > self.bytes_max;
        if !self.open.is_too_long {
            self.open.text.extend_from_slice(bytes);
        }
    }

    fn take(&mut self, byte: u8, emit: &mut impl FnMut(Piece<'_>)) {
        if byte.is_ascii_whitespace() && self.open.quoting == Quoting::Outside {
            self.indent = self.indent.map(|indent| indent + 1);
            if !self.open.text.is_empty() {
                self.append(&[byte]);
            }
            return;
        }
        let indent = self.indent.take();
        let is_awaited = self.open.awaits_value();
        if byte == b'{' && indent.is_some_and(|indent| indent <= self.open.indent) && !is_awaited {
            self.close(emit);
        }
        let is_outermost = self.open.depth == 0 && self.open.quoting == Quoting::Outside;
        if is_outermost && self.array_line.is_some() && matches!(byte, b',' | b']') {
            self.array_line.take_if(|_| byte == b']');
            return self.close(emit);
        }
        if self.open.text.is_empty() {
            if byte == b'[' && self.layout == Layout::Objects && self.array_line.is_none() {
                self.array_line = Some(self.line);
                return;
            }
            self.open.first_line = self.line;
            self.open.indent = indent.unwrap_or(0);
        }
        self.append(&[byte]);
        self.open.last_line = self.line;
        self.open.last = byte;
        // Files that were joined may have one on any line.
        if self.open.text == BYTE_ORDER_MARK {
            self.open.text.clear();
        } else if self.layout != Layout::Lines {
            self.open.count(byte);
        }
    }

    fn end_line(&mut self, emit: &mut impl FnMut(Piece<'_>)) {
        let is_first = self.open.first_line == self.line;
        // No string goes on in the next line.
        let is_broken = std::mem::take(&mut self.open.quoting) != Quoting::Outside;
        let opens_array = self.open.text.starts_with(b"[") && self.array_line.is_none() && !self.open.is_too_long;
        if self.open.depth == 0 || is_first && is_broken || !matches!(self.open.text.first(), Some(b'{' | b'[')) {
            self.close(emit);
        } else if is_first && opens_array {
            let text = std::mem::take(&mut self.open).text;
            self.array_line = Some(self.line);
            self.feed(&text[1..], emit);
            return self.end_line(emit);
        } else {
            self.open.is_laid_out |= is_first && self.open.text.trim_ascii().len() == 1;
            self.append(b"\n");
        }
        self.line += 1;
        self.indent = Some(0);
    }

    fn close(&mut self, emit: &mut impl FnMut(Piece<'_>)) {
        let Open { mut text, is_too_long, first_line, last_line, .. } = std::mem::take(&mut self.open);
        let lines = [first_line, last_line];
        if is_too_long {
            emit(Piece { lines, text: Err("it is too long for any record within max.request.size") });
        } else if !text.is_empty() {
            emit(Piece { lines, text: Ok(text.trim_ascii()) });
        }
        text.clear();
        self.open.text = text;
    }
}

impl Open {
    /// Whether a brace at the start of a line goes on with this document, rather than begin the next.
    fn awaits_value(&self) -> bool {
        match self.last {
            b'[' | b',' => self.arrays & 1 == 1,
            b':' => self.is_laid_out,
            _ => false,
        }
    }

    fn count(&mut self, byte: u8) {
        match (self.quoting, byte) {
            (Quoting::Outside, b'{' | b'[') => {
                self.depth += 1;
                self.arrays = self.arrays << 1 | u128::from(byte == b'[');
            }
            (Quoting::Outside, b'}' | b']') => {
                self.depth = self.depth.saturating_sub(1);
                self.arrays >>= 1;
            }
            (Quoting::Outside, b'"') | (Quoting::AfterBackslash, _) => self.quoting = Quoting::Inside,
            (Quoting::Inside, b'"') => self.quoting = Quoting::Outside,
            (Quoting::Inside, b'\\') => self.quoting = Quoting::AfterBackslash,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each piece as `FIRST-LAST TEXT`, without white space. Feeding the input byte by byte must give the same.
    fn split(layout: Layout, input: &str) -> String {
        let [whole, trickled] = [input.len(), 1].map(|size| {
            let mut pieces = Vec::new();
            let mut emit = |Piece { lines: [first, last], text }: Piece<'_>| {
                let text = text.map_or("!".into(), |text| String::from_utf8_lossy(text).replace([' ', '\r', '\n'], ""));
                pieces.push(format!("{first}-{last} {text}"));
            };
            let mut splitter = Splitter::new(layout, 40);
            input.as_bytes().chunks(size).for_each(|bytes| splitter.feed(bytes, &mut emit));
            splitter.finish(&mut emit);
            pieces.join("; ")
        });
        assert_eq!(whole, trickled);
        whole
    }

    #[test]
    fn documents_and_arrays_are_cut_however_they_are_laid_out() {
        for (layout, input, expected) in [
            (Layout::Objects, "\u{feff}{\"a\":\"]\\\"{\"}\r\n\n{}", r#"1-1 {"a":"]\"{"}; 3-3 {}"#),
            (Layout::Objects, "{\n  \"a\": [\n    {}\n  ]\n}\n{\n}\n", r#"1-5 {"a":[{}]}; 6-7 {}"#),
            (Layout::Objects, "{\n\"a\": [\n{},\n{}\n]\n}\n", r#"1-6 {"a":[{},{}]}"#),
            (Layout::Objects, "[{\"a\":[1,2]}, {}]\n[]\n{}", r#"1-1 {"a":[1,2]}; 1-1 {}; 3-3 {}"#),
            (Layout::Objects, "\u{feff}[\n  {\n    \"a\": 1\n  },\n  {}\n]\n", r#"2-4 {"a":1}; 5-5 {}"#),
            (Layout::Objects, "{\"a\":[\n{},\n{}\n]}\n", r#"1-4 {"a":[{},{}]}"#),
            (Layout::Values, "[1, 2]\n3\n", "1-1 [1,2]; 2-2 3"),
            (Layout::Values, "[{\"a\":\n 1},\n [2,\n 3]]\n", r#"1-2 {"a":1}; 3-4 [2,3]"#),
            (Layout::Lines, "{\n[a, \"b\n c \n", r#"1-1 {; 2-2 [a,"b; 3-3 c"#),
        ] {
            assert_eq!(split(layout, input), expected, "{input}");
        }
    }

    #[test]
    fn a_broken_document_takes_no_other_along() {
        let long = format!("{{\"a\":\"{}\"}}\n{{}}", "x".repeat(50));
        for (input, expected) in [
            ("{\n{}\n", "1-1 {; 2-2 {}"),
            ("{\"a\":\n{}\n", r#"1-1 {"a":; 2-2 {}"#),
            ("{\"a\":\"b\n{}\n", r#"1-1 {"a":"b; 2-2 {}"#),
            ("{\n \"a\": [\n  {}\n}\n{}\n", r#"1-4 {"a":[{}}; 5-5 {}"#),
            ("oops {\n{}\n", "1-1 oops{; 2-2 {}"),
            ("[{},\n{}\n", "1-1 {}; 2-2 {}; 1-1 !"),
            (&long, "1-1 !; 2-2 {}"),
        ] {
            assert_eq!(split(Layout::Objects, input), expected, "{input}");
        }
    }
}
