//! All that a run has found, in the form of its JSON.

use serde::Serialize;

use crate::Result;
use crate::contender::ENGINE;
use crate::sample::Row;
use crate::target::Target;

#[derive(Serialize)]
pub struct Results {
    pub rounds: u16,
    pub processor: String,
    pub rows: Vec<Row>,
    pub targets: Vec<Target>,
    /// The works that have no figures, each with the reason.
    pub failures: Vec<String>,
}

impl Results {
    pub fn new(rounds: u16) -> Self {
        Self { rounds, processor: processor(), rows: Vec::new(), targets: Vec::new(), failures: Vec::new() }
    }

    pub fn default_driver(&self) -> Option<&str> {
        self.rows.iter().filter(|row| row.contender == ENGINE.name).find_map(|row| row.driver.as_deref())
    }

    pub fn json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)?)
    }
}

/// A virtual machine gives a vague name, so the family and the model follow. Checksums are faster with AVX-512.
fn processor() -> String {
    let description = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let mut fields = description.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    let name = field("model name").unwrap_or(std::env::consts::ARCH);
    let (Some(family), Some(model), Some(flags)) = (field("cpu family"), field("model"), field("flags")) else {
        return name.into();
    };
    let avx_512 = if flags.contains("avx512f") { "with" } else { "without" };
    format!("{name} (family {family}, model {model}, {avx_512} AVX-512)")
}
