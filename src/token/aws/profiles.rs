//! AWS's shared files, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::keys::variable;
use crate::error::Result;
use crate::token::wire::read_text;

#[derive(Default)]
pub(super) struct Section(BTreeMap<String, String>);

impl Section {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// By their headings in the form of `config`: `profile NAME` or `sso-session NAME`.
#[derive(Default)]
pub(super) struct Profiles(BTreeMap<String, Section>);

impl Profiles {
    pub fn read() -> Result<Self> {
        let mut profiles = Self::default();
        let files = [("AWS_CONFIG_FILE", "config", ""), ("AWS_SHARED_CREDENTIALS_FILE", "credentials", "profile ")];
        for (override_name, file, prefix) in files {
            let path = variable(override_name).map_or_else(|| folder().join(file), PathBuf::from);
            if path.exists() {
                profiles.add(&read_text(&path, "AWS's file")?, prefix);
            }
        }
        Ok(profiles)
    }

    /// `prefix` is what the headings of this file leave out.
    fn add(&mut self, text: &str, prefix: &str) {
        let mut heading = String::new();
        for line in text.lines() {
            let line =
                [" #", " ;", "\t#", "\t;"].iter().fold(line, |line, mark| line.split(mark).next().unwrap_or(line));
            let line = line.trim();
            if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                let name = Vec::from_iter(name.split_whitespace()).join(" ");
                heading = if name == "default" { "profile default".into() } else { format!("{prefix}{name}") };
            } else if let Some((key, value)) = line.split_once('=').filter(|_| !line.starts_with(['#', ';'])) {
                let section = self.0.entry(heading.clone()).or_default();
                section.0.insert(key.trim().to_ascii_lowercase(), value.trim().to_owned());
            }
        }
    }

    pub fn profile(&self, name: &str) -> Option<&Section> {
        self.0.get(&format!("profile {name}"))
    }

    pub fn sso_session(&self, name: &str) -> Option<&Section> {
        self.0.get(&format!("sso-session {name}"))
    }
}

pub(super) fn folder() -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".aws")
}
