//! The modules of src/ use each other only as the tables here allow.

mod imports;

use std::collections::BTreeSet;
use std::path::Path;

use imports::{Name, Sources};

/// Modules that do no I/O and hold no state, which any module below may use.
const PURE: &str = "argument_names authority backoff proof protocol public_url random rate_limit";

/// Each top-level module, and the others that it may use.
const LAYERS: &[(&str, &[&str])] = &[
    ("argument_names authority defaults public_url", &[]),
    ("backoff clock rate_limit", &["protocol"]),
    ("random", &["clock proof"]),
    ("scratch", &["files random"]),
    ("proof", &["random"]),
    ("protocol", &["authority proof random"]),
    ("files domain", &[PURE]),
    ("net", &[PURE, "clock files"]),
    ("store", &[PURE, "clock files domain net"]),
    ("service", &[PURE, "clock files domain net store"]),
    ("server", &[PURE, "clock files domain net store service"]),
    ("client", &[PURE, "clock files net"]),
    ("mcp", &[PURE, "client"]),
    ("gateway", &[PURE, "clock files net client mcp"]),
    ("agent", &[PURE, "clock defaults files scratch net client mcp"]),
    ("cli", &[PURE, "clock defaults files scratch domain net store service server client mcp gateway agent"]),
];

/// Words that only the modules which start with one of these paths may hold.
const CONFINED: &[(&str, &[&str])] = &[
    ("sqlx::", &["store"]),
    ("rusqlite::", &["store"]),
    ("Lifecycle::from_stored", &["store/format"]),
    // Faces run no transactions.
    ("Txn", &["domain", "store", "service"]),
    // Use cases know no wire format.
    ("axum::", &["server", "gateway/faces", "gateway/mod", "net", "agent/endpoint", "cli"]),
    ("ErrorCode", &["protocol", "server/error", "gateway/connectors/mcp", "client", "agent", "cli"]),
    ("GrantRequest", &["protocol", "server/gnap", "client", "agent", "cli"]),
    ("GrantResponse", &["protocol", "server/gnap", "client", "agent", "cli"]),
];

/// Files that may use each other, since what they define is recursive.
const CIRCLES: &[&[&str]] = &[
    // An amount of money can be written as a range or as fields, and each may contain the other.
    &["authority/constraint/fields", "authority/constraint/range"],
    // Reading a pattern draws on a budget, which keeps the patterns that were read.
    &["authority/pattern", "authority/read"],
];

fn sources() -> Sources {
    Sources::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

#[test]
fn no_module_crosses_the_layers() {
    let (sources, mut crossings) = (sources(), Vec::new());
    let lists = |names: &str, name: &str| names.split(' ').any(|listed| listed == name);
    for (file, used) in sources.imports() {
        let row = LAYERS.iter().find(|(modules, _)| lists(modules, &file[0]));
        let (_, allowed) = row.unwrap_or_else(|| panic!("`LAYERS` has no row for `{}`", file[0]));
        let crosses = |other: &&Name| other[0] != file[0] && !allowed.iter().any(|names| lists(names, &other[0]));
        crossings
            .extend(used.iter().filter(crosses).map(|other| format!("{} uses {}", file.join("/"), other.join("/"))));
    }
    for (word, places) in CONFINED {
        let holders = sources.0.iter().filter(|(_, code)| code.contains(word)).map(|(file, _)| file.join("/") + "/mod");
        let strays = holders.filter(|file| !places.iter().any(|place| file.starts_with(place)));
        crossings.extend(strays.map(|file| format!("{file} holds `{word}`")));
    }
    assert!(crossings.is_empty(), "{crossings:#?}");
}

/// A file may use what the folders above it define, and an `error` file may name the types that return its errors.
#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = sources();
    let imports = sources.imports();
    let reached_from = |start: &Name| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![start.clone()]);
        while let Some(file) = next.pop() {
            let counts = |used: &&Name| !file.starts_with(used) && file.last().unwrap() != "error";
            next.extend(imports[&file].iter().filter(counts).filter(|used| reached.insert(*used)).cloned());
        }
        reached
    };
    let in_circles = imports.keys().filter(|file| reached_from(file).contains(**file)).map(|file| file.join("/"));
    assert_eq!(Vec::from_iter(in_circles), CIRCLES.concat());
}

#[test]
fn the_manual_names_every_module() {
    let manual = include_str!("../../../../docs/architecture.md");
    let modules = LAYERS.iter().flat_map(|(modules, _)| modules.split(' '));
    assert_eq!(Vec::from_iter(modules.filter(|module| !manual.contains(&format!("`{module}`")))), [""; 0]);
}
