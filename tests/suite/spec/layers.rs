//! The modules of src/ use each other only as the table in docs/architecture.md says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

const ARCHITECTURE: &str = include_str!("../../../docs/architecture.md");

fn names_in(cell: &str) -> BTreeSet<&str> {
    cell.split('`').skip(1).step_by(2).collect()
}

/// What each module may use. The fifth row is that of the helpers.
fn layers() -> BTreeMap<&'static str, BTreeSet<&'static str>> {
    let table = ARCHITECTURE.lines().skip_while(|line| !line.starts_with("| `src/`")).skip(2);
    let rows: Vec<Vec<_>> =
        table.take_while(|line| line.starts_with('|')).map(|row| row.split('|').collect()).collect();
    let modules = |rows: &[Vec<&'static str>]| rows.iter().flat_map(|row| names_in(row[1])).collect::<Vec<_>>();
    let phrases = [("the first three", &rows[..3]), ("the helpers", &rows[4..5]), ("anything", &rows[..])];
    let mut layers = BTreeMap::new();
    for row in &rows {
        let mut uses = names_in(row[3]);
        uses.extend(phrases.iter().filter(|(phrase, _)| row[3].contains(phrase)).flat_map(|(_, rows)| modules(rows)));
        layers.extend(names_in(row[1]).into_iter().map(|module| (module, uses.clone())));
    }
    layers
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The first name of each path that starts at the crate's root, which is `depth` times `super` above this code.
fn modules_used(source: &str, depth: usize) -> BTreeSet<String> {
    // A module of tests lies one deeper, and may use more.
    let lines = source.lines().take_while(|line| *line != "mod tests {");
    let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
    let root = Regex::new(&format!(r"(?:\bcrate::|\b(?:super::){{{depth}}})(\w+|\{{[^;]*\}})")).unwrap();
    let mut used = BTreeSet::new();
    for path in root.captures_iter(&code) {
        let mut nesting = 0;
        let members = path[1].split(|letter| {
            nesting += i32::from(letter == '{') - i32::from(letter == '}');
            nesting == 1 && matches!(letter, '{' | ',') || nesting == 0 && letter == '}'
        });
        used.extend(members.filter_map(|member| member.trim().split("::").next().map(str::to_owned)));
    }
    used.remove("");
    used
}

#[test]
fn every_form_of_path_is_seen() {
    let source = "use crate::a::B;\nuse crate::{c, d::{E, f}};\nuse super::super::g;\nuse super::h;\n// crate::i\nlet j = crate::k::l();";
    assert_eq!(Vec::from_iter(modules_used(source, 2)), ["a", "c", "d", "g", "k"]);
}

#[test]
fn no_module_crosses_the_layers() {
    let (layers, src) = (layers(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let mut crossings = Vec::new();
    for file in files_below(&src).iter().filter(|file| file.extension().is_some_and(|ending| ending == "rs")) {
        let name = file.strip_prefix(&src).unwrap().with_extension("");
        let path: Vec<_> = name.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        let (module, source) = (path[0], std::fs::read_to_string(file).unwrap());
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let allowed = layers.get(module).unwrap_or_else(|| panic!("the table has no row for `{module}`"));
        let mut used = modules_used(&source, path.len());
        used.retain(|other| other != module && !allowed.contains(other.as_str()));
        let drivers = ["sqlx::", "rusqlite::"].into_iter().filter(|_| module != "store");
        used.extend(drivers.filter(|driver| source.contains(driver)).map(str::to_owned));
        crossings.extend(used.iter().map(|other| format!("{} uses `{other}`", file.display())));
    }
    assert!(crossings.is_empty(), "{crossings:#?}");
}
