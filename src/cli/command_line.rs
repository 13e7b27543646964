//! The command as reports repeat it: quoted for a shell, and without secrets.
//!
//! An option is known to take secrets by the name of its value, `KEY=VALUE`, `FIELD=VALUE` or `URL`, so a new one is
//! covered too.

use std::ffi::OsString;

use clap::{ArgMatches, Command};

use crate::config::Config;

const CHARACTERS_MAX: usize = 8_192;

/// `arguments` are without the program's name, and `matches` are what `root` made of them.
pub(super) fn shown(root: &Command, matches: &ArgMatches, arguments: impl Iterator<Item = OsString>) -> String {
    let mut sensitive = sensitive_values(root, matches);
    // One value may end with another, and must not be taken for it.
    sensitive.sort_by_key(|(given, _)| std::cmp::Reverse(given.len()));
    let words = arguments.map(|word| {
        let word = word.to_string_lossy();
        // A value is a word, or the end of one that begins with its option.
        let masked = sensitive.iter().find_map(|(given, shown)| {
            let option = word.strip_suffix(given).filter(|option| option.is_empty() || option.starts_with('-'))?;
            Some(format!("{option}{shown}"))
        });
        quoted(masked.as_deref().unwrap_or(&word))
    });
    let line = Vec::from_iter([root.get_name().to_owned()].into_iter().chain(words)).join(" ");
    match line.char_indices().nth(CHARACTERS_MAX) {
        Some((end, _)) => format!("{} ...", &line[..end]),
        None => line,
    }
}

/// Each as it was given, and as it may be shown.
fn sensitive_values(command: &Command, matches: &ArgMatches) -> Vec<(String, String)> {
    let mut values = Vec::new();
    for option in command.get_arguments() {
        let show = match option.get_value_names().and_then(<[_]>::first).map(|name| name.as_str()) {
            Some("KEY=VALUE") => Config::shown_setting,
            Some("FIELD=VALUE") => shown_field,
            Some("URL") => Config::shown_urls,
            _ => continue,
        };
        let given = matches.try_get_raw(option.get_id().as_str()).ok().flatten().into_iter().flatten();
        let given = given.map(|value| value.to_string_lossy()).filter(|value| !value.is_empty());
        values.extend(given.map(|value| (value.to_string(), show(&value))));
    }
    if let Some((name, matches)) = matches.subcommand() {
        values.extend(command.find_subcommand(name).into_iter().flat_map(|inner| sensitive_values(inner, matches)));
    }
    values
}

/// A scenario's field may hold whole lists of settings. A value that is one plain word holds none.
fn shown_field(given: &str) -> String {
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "_.,:/<>".contains(c));
    match given.split_once('=').filter(|(field, _)| field.chars().all(|c| c.is_ascii_alphabetic())) {
        Some((field, value)) if is_word(value) && !field.to_ascii_lowercase().contains("config") => given.to_owned(),
        Some((field, "")) => format!("{field}="),
        Some((field, _)) => format!("{field}=[hidden]"),
        None => "[hidden]".into(),
    }
}

fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/=@%+".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::super::command;

    fn shown(arguments: &[&str]) -> String {
        let mut root = command();
        let matches = root.try_get_matches_from_mut(["oms-engine"].iter().chain(arguments)).unwrap();
        super::shown(&root, &matches, arguments.iter().map(Into::into))
    }

    #[test]
    fn a_command_can_be_pasted_into_a_shell() {
        let line =
            shown(&["produce", "-t", "orders", "-X", "linger.ms=10", "--slo", "p99<20ms", "--report", "it's.json"]);
        assert_eq!(line, r"oms-engine produce -t orders -X linger.ms=10 --slo 'p99<20ms' --report 'it'\''s.json'");
    }

    #[test]
    fn a_scenarios_settings_are_not_shown() {
        for given in
            ["producerConfig=ssl.key.password=hunter2", "commonConfig=sasl.password:hunter2", "sasl.password=hunter2"]
        {
            let line = shown(&["run", "a.yaml", "--set", given, "--set", "producerRate=5:1s"]);
            assert!(!line.contains("hunter2") && line.ends_with("[hidden]' --set producerRate=5:1s"), "{line}");
        }
    }

    #[test]
    fn no_way_to_write_a_secret_shows_it() {
        for options in [
            &["-X", "sasl.password=hunter2"][..],
            &["-Xsasl.password=hunter2"],
            &["-X=sasl.password=hunter2"],
            &["--command-property=ssl.key.pem=hunter2"],
            &["-X", "sasl.jaas.config=Plain required password=\"hunter2\";"],
            &["-X", "sasl.pasword=hunter2"],
            &["-X", "sasl.passwordhunter2=="],
            &["-X", "hunter2"],
            &["-X", "client.id=a sasl.password=hunter2"],
            &["-X", "ssl.key.location=LS0tLS1CRUdJThunter2"],
            &["-X", "schema.registry.basic.auth.user.info=me:hunter2"],
            &["-X", "schema.registry.url=https://me:hunter2@registry"],
            &["-X", "acks=1", "-Xsasl.password=hunter2acks=1"],
            &["--schema-registry", "https://me:hunter2@registry"],
            &["--schema-registry=https://registry/?key=hunter2"],
        ] {
            let line = shown(&[&["produce", "-t", "orders"], options].concat());
            assert!(!line.contains("hunter2") && line.contains("[hidden]"), "{line}");
        }
        assert_eq!(shown(&["-X", "sasl.password=hunter2"]), "oms-engine -X 'sasl.password=[hidden]'");
    }
}
