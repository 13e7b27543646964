//! `api CRATE.json` prints what a crate promises to programs, from rustdoc's description of it.
//!
//! That is every signature and trait implementation, and all the parts of what can be matched on, constructed or
//! implemented in full.

use std::collections::BTreeSet;
use std::error::Error;

use rustdoc_types::{Attribute, Crate, Id, Item, ItemEnum, StructKind, VariantKind};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: api CRATE.json")?;
    promises(&path)?.iter().for_each(|promise| println!("{promise}"));
    Ok(())
}

fn promises(path: &str) -> Result<BTreeSet<String>, Box<dyn Error>> {
    let described: Crate = serde_json::from_slice(&std::fs::read(path)?)?;
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let mut promises = BTreeSet::new();
    for listed in api.items() {
        let parts = described.index.get(&listed.id()).and_then(|item| fixed_parts(&described, item));
        promises.extend(parts.map(|parts| format!("{listed} has only {parts:?}")));
        promises.insert(listed.to_string());
    }
    // No stable program can name these.
    promises.retain(|line| !["Freeze", "UnsafeUnpin", "StructuralPartialEq"].iter().any(|name| line.contains(name)));
    // That a type lacks a trait is no promise.
    promises.retain(|line| !(line.starts_with("impl") && line.contains(" !")));
    Ok(promises)
}

/// The variants, fields or required members of an item to which none can be added.
fn fixed_parts<'a>(described: &'a Crate, item: &Item) -> Option<BTreeSet<&'a str>> {
    let is_required = |id: &Id| match &described.index[id].inner {
        ItemEnum::Function(function) => !function.has_body,
        _ => true,
    };
    let parts = match &item.inner {
        _ if item.attrs.contains(&Attribute::NonExhaustive) => return None,
        ItemEnum::Enum(declared) => declared.variants.clone(),
        ItemEnum::Trait(declared) => declared.items.iter().copied().filter(is_required).collect(),
        ItemEnum::Struct(declared) => match &declared.kind {
            StructKind::Plain { fields, has_stripped_fields: false } => fields.clone(),
            StructKind::Tuple(fields) => fields.iter().copied().collect::<Option<_>>()?,
            StructKind::Unit => Vec::new(),
            StructKind::Plain { .. } => return None,
        },
        ItemEnum::Variant(declared) => match &declared.kind {
            VariantKind::Struct { fields, .. } => fields.clone(),
            VariantKind::Plain | VariantKind::Tuple(_) => return None,
        },
        _ => return None,
    };
    Some(parts.iter().filter_map(|id| described.index[id].name.as_deref()).collect())
}
