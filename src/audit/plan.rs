//! What an audit is to check.

use crate::admin::Selection;
use crate::format::RecordFormat;
use crate::rules::{Identity, Rules};

#[derive(Clone)]
pub(crate) struct AuditPlan {
    pub input: String,
    pub selection: Selection,
    pub outputs: Vec<String>,
    /// Those of the outputs that the user listed.
    pub named_outputs: Vec<String>,
    /// With the routers' group, a record that is missing at the very end of a partition can be told lost too, and other
    /// groups' dead letters are left out.
    pub group: Option<String>,
    /// Whether the router is known to pass on keys, values and headers as they are.
    pub is_unchanged: bool,
    pub memory_bytes_max: usize,
    /// The router's rules. Without them, a record that a rule dropped counts as lost.
    pub rules: Option<Rules>,
    pub format: RecordFormat,
    /// Rules that make copies are audited for one of their topics at a time. The others' records count as dropped.
    pub only_route: Option<String>,
    /// What the router drops repeats by.
    pub identity: Option<Identity>,
    /// Whether another input's record can make one of these a repeat.
    pub shares_state: bool,
}
