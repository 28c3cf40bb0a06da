//! What confinement comes to on this system.

use std::path::Path;

use super::Findings;
use crate::agent::sandbox::{Sandbox, Secrets};

const CHECK: &str = "confinement";
const OTHER_USER: &str = "run agnap as a user of its own, or use a newer Linux with Landlock enabled";

pub(super) fn check(gateway: Option<&Path>, findings: &mut Findings) {
    match Sandbox::new(&Secrets::default(), &[], true).map(|sandbox| sandbox.gaps()) {
        Ok(None) => findings.pass(CHECK, "this kernel has all that it takes"),
        Ok(Some(gaps)) => findings.warn(CHECK, format!("on this kernel a confined process {gaps}"), OTHER_USER),
        Err(cause) => findings.warn(CHECK, format_args!("{cause:#}"), OTHER_USER),
    }
    let mut secrets = Secrets::default();
    // A configuration that cannot be read has been reported already.
    gateway.inspect(|config| _ = secrets.add_config(config));
    for name in secrets.unconfined_tools() {
        let cause = format!("`{name}` has `confine = false`, so it can read agnap's keys and credentials");
        findings.warn(CHECK, cause, "remove that setting if it can run confined, or serve it as another user by `url`");
    }
}
