//! Reading what each file of src/ imports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

/// A module or an item, by its path from the crate's root.
pub type Name = Vec<String>;

/// The code of each file, without its comments and its unit tests.
pub struct Sources(pub BTreeMap<Name, String>);

/// Each path in the tree of a `use`, without its alias.
fn flatten(tree: &str) -> Vec<Name> {
    let segments = |path: &str| -> Name {
        let path = path.split(" as ").next().unwrap();
        path.split("::").map(|part| part.trim().to_owned()).filter(|part| !part.is_empty()).collect()
    };
    let Some((prefix, group)) = tree.split_once('{') else { return vec![segments(tree)] };
    let mut nesting = 0;
    let members = group.rsplit_once('}').unwrap().0.split(|letter| {
        nesting += i32::from(letter == '{') - i32::from(letter == '}');
        nesting == 0 && letter == ','
    });
    let members = members.filter(|member| !member.trim().is_empty()).flat_map(flatten);
    members.map(|member| segments(prefix).into_iter().chain(member).filter(|part| part != "self").collect()).collect()
}

impl Sources {
    pub fn read(root: &Path) -> Self {
        let (mut sources, mut paths) = (BTreeMap::new(), vec![root.to_owned()]);
        while let Some(path) = paths.pop() {
            if let Ok(entries) = path.read_dir() {
                paths.extend(entries.map(|entry| entry.unwrap().path()));
                continue;
            }
            let name = path.strip_prefix(root).unwrap().with_extension("");
            let name = name.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod");
            let source = std::fs::read_to_string(&path).unwrap();
            let lines = source.lines().take_while(|line| *line != "mod tests {");
            let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
            sources.insert(name.collect::<Name>(), code.join("\n"));
        }
        sources.retain(|name, _| *name != ["lib"] && *name != ["main"]);
        Self(sources)
    }

    /// The full name of a path that `module` spells. `None` for one outside the crate.
    fn resolve(&self, module: &[String], path: Name) -> Option<Name> {
        let ups = path.iter().take_while(|part| *part == "super").count();
        match path[0].as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([module, &path[1..]].concat()),
            "super" => Some([&module[..module.len() - ups], &path[ups..]].concat()),
            _ => self.0.contains_key(&[module, &path[..1]].concat()).then(|| [module, &path].concat()),
        }
    }

    /// The paths in the `use` declarations of a module: those that re-export, or the others.
    fn uses(&self, module: &Name, re_exports: bool) -> Vec<Name> {
        static USE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^ *(pub[(a-z)]* )?use ([^;]+);").unwrap());
        let declarations = USE.captures_iter(&self.0[module]).filter(|found| found.get(1).is_some() == re_exports);
        declarations.flat_map(|found| flatten(&found[2])).filter_map(|path| self.resolve(module, path)).collect()
    }

    /// The file that defines an item, behind any re-exports.
    fn home(&self, item: &Name) -> Option<Name> {
        let module = (1..=item.len()).rev().map(|length| item[..length].to_vec()).find(|it| self.0.contains_key(it))?;
        let Some(name) = item.get(module.len()) else { return Some(module) };
        let re_export = self.uses(&module, true).into_iter().find_map(|path| match path.split_last()? {
            (last, _) if last == name => self.home(&[&path, &item[module.len() + 1..]].concat()),
            (last, glob) if last == "*" => {
                let defines = |kind| {
                    self.0[glob]
                        .split(kind)
                        .skip(1)
                        .any(|rest| rest.split(|it: char| !it.is_alphanumeric() && it != '_').next() == Some(name))
                };
                ["struct ", "enum ", "fn ", "type ", "const "].into_iter().any(defines).then(|| glob.to_vec())
            }
            _ => None,
        });
        re_export.or(Some(module))
    }

    /// For each file, the files whose items it uses.
    pub fn imports(&self) -> BTreeMap<&Name, BTreeSet<Name>> {
        let spelled = Regex::new(r"(?-u:\b)use [^;]*;|[A-Za-z_0-9]+(::[A-Za-z_0-9]+)+").unwrap();
        let of_file = |(module, code): (&Name, &String)| {
            let (modules, mut items): (Vec<_>, Vec<_>) =
                self.uses(module, false).into_iter().partition(|path| self.0.contains_key(path));
            for path in spelled.find_iter(code).map(|found| found.as_str()).filter(|it| !it.starts_with("use ")) {
                let path = flatten(path).remove(0);
                let imported = modules.iter().find(|imported| imported.last() == path.first());
                items.extend(imported.map(|it| [it, &path[1..]].concat()).or_else(|| self.resolve(module, path)));
            }
            items.iter().filter_map(|item| self.home(item)).filter(|home| home != module).collect()
        };
        self.0.iter().map(|file| (file.0, of_file(file))).collect()
    }
}

#[test]
fn every_form_of_path_is_seen() {
    let user =
        "use crate::a::B;\nuse crate::{c, d::{E, f}};\nuse super::g::H;\nfn i() { c::j(f); crate::k::l(); std::m() }";
    let files = [
        ("a", "pub use n::B;"),
        ("a/n", ""),
        ("c", ""),
        ("d", "pub use o::*;"),
        ("d/o", "pub struct E;"),
        ("k", ""),
        ("x/g", ""),
        ("x/y", user),
    ];
    let name = |path: &str| path.split('/').map(str::to_owned).collect::<Name>();
    let sources = Sources(files.into_iter().map(|(path, code)| (name(path), code.to_owned())).collect());
    assert_eq!(sources.imports()[&name("x/y")], ["a/n", "c", "d", "d/o", "k", "x/g"].map(name).into());
}
