//! Moments of a run that its time charts point out.

use std::time::Duration;

use serde::{Serialize, Serializer};

use super::html::Table;

/// A cluster that flaps for a day must not make a report of gigabytes.
const MARKS_MAX: usize = 10_000;
const LABEL_CHARACTERS_MAX: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MarkKind {
    Phase,
    LeaderChange,
    IsrChange,
}

impl MarkKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Phase => "phase",
            Self::LeaderChange => "leader change",
            Self::IsrChange => "ISR change",
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Mark {
    /// Since the load began.
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub at: Duration,
    pub kind: MarkKind,
    pub label: String,
}

fn as_seconds<S: Serializer>(at: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(at.as_millis() as f64 / 1e3)
}

#[derive(Default, Serialize)]
pub(crate) struct Marks {
    /// In order of time.
    #[serde(rename = "marks", skip_serializing_if = "Vec::is_empty")]
    pub(super) kept: Vec<Mark>,
    #[serde(rename = "marks_left_out", skip_serializing_if = "is_zero")]
    left_out: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Marks {
    /// Those beyond the limit are only counted.
    pub fn add(&mut self, at: Duration, kind: MarkKind, label: &str) {
        if self.kept.len() == MARKS_MAX {
            self.left_out += 1;
            return;
        }
        let label = label.chars().take(LABEL_CHARACTERS_MAX).collect();
        self.kept.insert(self.kept.partition_point(|mark| mark.at <= at), Mark { at, kind, label });
    }

    pub(super) fn table(&self) -> Option<Table> {
        let row =
            |mark: &Mark| vec![format!("{:.1}", mark.at.as_secs_f64()), mark.kind.name().into(), mark.label.clone()];
        let table = Table::new("Events", &[">seconds", "kind", "what"], self.kept.iter().map(row));
        (!self.kept.is_empty()).then_some(table)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn marks_are_kept_in_order_and_within_their_limit() {
        let mut marks = Marks::default();
        marks.add(Duration::from_millis(2_500), MarkKind::LeaderChange, "orders-3: 1 to 2");
        marks.add(Duration::ZERO, MarkKind::Phase, "warm-up");
        let first = json!({ "seconds": 0.0, "kind": "phase", "label": "warm-up" });
        let second = json!({ "seconds": 2.5, "kind": "leader_change", "label": "orders-3: 1 to 2" });
        assert_eq!(json!(marks), json!({ "marks": [first, second] }));
        (0..MARKS_MAX).for_each(|_| marks.add(Duration::from_secs(3), MarkKind::IsrChange, ""));
        assert_eq!((marks.kept.len(), marks.left_out), (MARKS_MAX, 2));
    }
}
