//! The secrets that this user can read, and so can an agent that runs unconfined as this user.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::Findings;
use crate::agent::sandbox::{SECRET_ARGUMENT_ADVICE, Sandbox, Secrets};
use crate::cli::setup::import::{ClientConfig, imported_from, known_client_configs};
use crate::cli::terminal::shell_words;

pub(super) fn check(server: Option<&Path>, gateway: Option<&Path>, findings: &mut Findings) {
    let (mut secrets, before) = (Secrets::default(), findings.0.len());
    // A configuration that cannot be read has been reported already.
    _ = secrets.add_local();
    server.into_iter().chain(gateway).for_each(|config| _ = secrets.add_config(config));
    crate::cli::options::settings_folder().map(|folder| secrets.hide(&folder.join(crate::defaults::ATTESTOR_KEY)));

    secrets.secret_arguments().for_each(|cause| findings.warn("secrets", cause, SECRET_ARGUMENT_ADVICE));

    let is_readable = |path: &&PathBuf| File::open(path).is_ok() || fs::read_dir(path).is_ok();
    // `agnap run` hides these too, but they hold no secret unless a database's password.
    let is_setting = |path: &Path| match path.extension().and_then(|extension| extension.to_str()) {
        Some("toml") => {
            !fs::read_to_string(path).is_ok_and(|text| text.lines().any(|line| line.starts_with("database")))
        }
        _ => [".pins.json", ".imports.json"].iter().any(|end| path.to_string_lossy().ends_with(end)),
    };
    let readable: Vec<_> = secrets.hidden.iter().filter(is_readable).filter(|path| !is_setting(path)).collect();
    let variables = secrets.variables.iter().filter(|name| env::var_os(name).is_some()).map(|name| format!("${name}"));
    let names: Vec<_> = readable.iter().map(|path| path.display().to_string()).chain(variables).collect();
    if !names.is_empty() {
        let cause = format!("this user can read these, and so can an agent with a shell:\n  {}", names.join("\n  "));
        findings.warn("secrets", cause, "start agents with `agnap run`, or run agnap as a user of its own");
    }
    #[cfg(unix)]
    for path in readable {
        use std::os::unix::fs::PermissionsExt;
        if fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o044 != 0) {
            let command = shell_words(["chmod", "go=", &path.to_string_lossy()]);
            findings.warn("secrets", format!("{} is open to other users too", path.display()), command);
        }
    }

    let imported = gateway.map(imported_from).unwrap_or_default();
    let sources =
        known_client_configs().into_iter().chain(imported.iter().filter_map(|path| ClientConfig::read(path).ok()));
    for (path, names) in sources.map(|source| (source.path.clone(), source.secret_names())).collect::<BTreeMap<_, _>>()
    {
        let advice = match imported.contains(&path) {
            true => {
                "replace those servers with the entry for `agnap mcp`; `agnap run` does not hide this file".to_owned()
            }
            false => shell_words(["agnap", "init", "--from", &path.to_string_lossy()]),
        };
        if !names.is_empty() {
            let cause = format!("the MCP configuration {} holds {}", path.display(), names.join(", "));
            findings.warn("secrets", cause, advice);
        }
    }
    if findings.0.len() == before {
        findings.pass("secrets", "this user can read none that agnap knows of");
    }
}

/// Reports what confinement comes to on this system, and the tools that go without it.
pub(super) fn check_confinement(gateway: Option<&Path>, findings: &mut Findings) {
    let advice = "run agnap as a user of its own, or use a newer Linux with Landlock enabled";
    match Sandbox::new(&Secrets::default(), &[], true).map(|sandbox| sandbox.gaps()) {
        Ok(None) => findings.pass("confinement", "this kernel has all that it takes"),
        Ok(Some(gaps)) => findings.warn("confinement", format!("on this kernel a confined process {gaps}"), advice),
        Err(cause) => findings.warn("confinement", format_args!("{cause:#}"), advice),
    }
    let mut secrets = Secrets::default();
    // A configuration that cannot be read has been reported already.
    gateway.inspect(|config| _ = secrets.add_config(config));
    for name in &secrets.unconfined_tools {
        let cause = format!("`{name}` has `confine = false`, so it can read agnap's keys and credentials");
        findings.warn(
            "confinement",
            cause,
            "remove that setting if it can run confined, or serve it as another user by `url`",
        );
    }
}
