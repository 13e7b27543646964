//! Small files that people write by hand.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, Result};

const BYTES_MAX: usize = 4 << 20;

pub(super) fn read_text(path: &Path) -> Result<String> {
    let wrong = |flaw: &dyn std::fmt::Display, remedy| {
        Error::config(format_args!("cannot read '{}': {flaw}", path.display()), remedy)
    };
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(BYTES_MAX as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::unreadable_file(format_args!("'{}'", path.display()), error))? > BYTES_MAX {
        return Err(wrong(&"it is larger than 4 MiB", "Check the path"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| wrong(&"it is not in UTF-8", "Save it as UTF-8"))
}
