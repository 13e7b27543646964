//! The shape of the source: which file may import which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module's path from the crate's root, or the path of something that is imported.
type Names = Vec<String>;

struct Module {
    /// Without comments and the tests at its end.
    code: String,
    imports: Vec<Import>,
}

struct Import {
    path: Names,
    is_reexport: bool,
}

fn modules() -> BTreeMap<Names, Module> {
    let mut modules = BTreeMap::new();
    read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules
}

fn read_folder(folder: &Path, parent: &[String], modules: &mut BTreeMap<Names, Module>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let name = if stem == "mod" || stem == "lib" { parent.to_vec() } else { [parent, &[stem]].concat() };
        if path.is_dir() {
            read_folder(&path, &name, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            modules.insert(name, read_module(&std::fs::read_to_string(path).unwrap()));
        }
    }
}

fn read_module(text: &str) -> Module {
    let lines = text.lines().take_while(|line| *line != "mod tests {").filter(|line| !line.trim().starts_with("//"));
    let code = format!("\n{}", Vec::from_iter(lines).join("\n"));
    let mut imports = Vec::new();
    for start in ["\nuse ", "\npub use ", "\npub(crate) use ", "\npub(super) use "] {
        for rest in code.split(start).skip(1) {
            let tree = rest.split_once(';').unwrap().0;
            let (stem, leaves) = tree.split_once('{').unwrap_or(("", tree));
            for leaf in leaves.split([',', '}']).filter_map(|leaf| leaf.split_whitespace().next()) {
                let path =
                    format!("{stem}{leaf}").split("::").filter(|name| *name != "self").map(String::from).collect();
                imports.push(Import { path, is_reexport: start != "\nuse " });
            }
        }
    }
    Module { code, imports }
}

/// The module that defines what `from` imports as `path`, unless that is another crate's.
fn definer(modules: &BTreeMap<Names, Module>, from: &[String], path: &[String]) -> Option<Names> {
    let mut at = from.to_vec();
    for (position, name) in path.iter().enumerate() {
        let child = [&at[..], std::slice::from_ref(name)].concat();
        match name.as_str() {
            "crate" => at.clear(),
            "super" => _ = at.pop(),
            _ if modules.contains_key(&child) => at = child,
            _ if position == 0 => return None,
            _ => {
                let Some(import) = modules[&at].imports.iter().find(|it| it.path.last() == Some(name)) else { break };
                return definer(modules, &at, &import.path);
            }
        }
    }
    Some(at)
}

#[test]
fn no_two_files_import_each_other() {
    let modules = modules();
    let mut edges = BTreeSet::new();
    for (name, module) in &modules {
        for import in module.imports.iter().filter(|import| !import.is_reexport) {
            edges.extend(definer(&modules, name, &import.path).map(|other| (name.join("::"), other.join("::"))));
        }
    }
    assert!(edges.contains(&("admin::cluster".into(), "client::request::retried".into())), "imports go unseen");
    let mutual = Vec::from_iter(edges.iter().filter(|(a, b)| a < b && edges.contains(&(b.clone(), a.clone()))));
    assert!(mutual.is_empty(), "these import each other: {mutual:?}");
}

#[test]
fn state_machines_have_no_clock_socket_thread_lock_or_file() {
    let machines = ["broker", "client", "control", "format", "pipeline", "rules", "shard", "workload"];
    let effects =
        ["Instant", "SystemTime", "TcpStream", "thread::", "Mutex", "OnceLock", "mpsc", "fs::", "driver::", "engine::"];
    let mut checked = 0;
    for (name, module) in modules() {
        if name.first().is_some_and(|top| machines.contains(&top.as_str())) && !name.contains(&"tests".into()) {
            let effect = effects.iter().find(|effect| module.code.contains(**effect));
            assert_eq!(effect, None, "in {}", name.join("::"));
            checked += 1;
        }
    }
    assert!(checked > machines.len());
}
