//! What an audit is to check.

use crate::admin::Selection;
use crate::format::RecordFormat;
use crate::rules::Rules;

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
    /// The router's rules, and how it reads. Without them, a record that a rule dropped counts as lost.
    pub rules: Option<(Rules, RecordFormat)>,
}
