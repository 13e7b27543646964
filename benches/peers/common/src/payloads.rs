//! Records' keys and values, read before any clock starts.

use std::fs;
use std::iter::{Copied, Cycle};
use std::path::Path;
use std::slice::Iter;

use crate::{ProduceOptions, Result};

pub(crate) type Rotation = Copied<Cycle<Iter<'static, &'static [u8]>>>;

/// At least one value, and any number of keys. They are never freed, so a client may borrow them.
#[derive(Clone, Copy)]
pub struct Payloads {
    keys: &'static [&'static [u8]],
    values: &'static [&'static [u8]],
}

impl Payloads {
    pub(crate) fn read(options: &ProduceOptions) -> Result<Self> {
        let keys = options.keys.as_deref().map(read_list).transpose()?;
        Ok(Self { keys: keys.unwrap_or_default(), values: read_list(&options.payloads)? })
    }

    pub(crate) fn keys(self) -> Rotation {
        self.keys.iter().cycle().copied()
    }

    pub(crate) fn values(self) -> Rotation {
        self.values.iter().cycle().copied()
    }
}

fn read_list(path: &Path) -> Result<&'static [&'static [u8]]> {
    let mut rest: &[u8] = fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?.leak();
    let mut items = Vec::new();
    while items.is_empty() || !rest.is_empty() {
        let (item, after) = rest
            .split_first_chunk()
            .and_then(|(length, after)| after.split_at_checked(u32::from_be_bytes(*length) as usize))
            .ok_or_else(|| format!("{} is empty or cut short", path.display()))?;
        items.push(item);
        rest = after;
    }
    Ok(items.leak())
}
