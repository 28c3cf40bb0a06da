//! The Landlock domain. Being in one also forbids mounting, and tracing or inspecting any process outside it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};

use super::plan::Plan;

/// The first that keeps signals and abstract sockets inside the domain.
const REQUIRED: ABI = ABI::V6;
/// The first that governs Unix sockets with a path.
const WANTED: ABI = ABI::V9;
/// All else in /dev is closed, since root could read a secret off the disk.
const DEVICES: [&str; 9] = ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

pub(super) fn restrict(plan: &Plan) -> Result<()> {
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(REQUIRED))?
        .scope(Scope::from_all(REQUIRED))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(WANTED))?
        .create()?;
    let root = Path::new("/");
    let hidden: Vec<&Path> = plan.by_landlock.hidden.iter().map(AsRef::as_ref).collect();
    allow(&mut rules, root, AccessFs::ReadDir.into(), &[])?;
    allow(&mut rules, root, AccessFs::from_read(WANTED), &[hidden.as_slice(), &[Path::new("/dev")]].concat())?;

    let own = AccessFs::from_all(WANTED) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let shared = own & !AccessFs::ResolveUnix;
    let devices = DEVICES.map(|name| Path::new("/dev").join(name));
    let writable = plan.shared.iter().chain(&devices).map(|path| (path, shared));
    for (path, access) in writable.chain(plan.own.iter().map(|path| (path, own))) {
        let kernel = KERNEL_FOLDERS.iter().map(Path::new).filter(|_| path == root);
        let protected: Vec<&Path> = plan.by_landlock.paths().map(AsRef::as_ref).chain(kernel).collect();
        allow(&mut rules, path, access, &protected)?;
    }
    rules.restrict_self()?;
    Ok(())
}

/// Allows `access` to `path` and all beneath it, but for the exceptions and the folders on the way to them.
fn allow(rules: &mut RulesetCreated, path: &Path, access: BitFlags<AccessFs>, except: &[&Path]) -> Result<()> {
    // A link is judged by where it leads.
    if except.iter().any(|exception| path.starts_with(exception)) || path.is_symlink() {
        return Ok(());
    }
    if except.iter().any(|exception| exception.starts_with(path)) {
        let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
        return entries.try_for_each(|entry| allow(rules, &entry.path(), access, except));
    }
    // What cannot be opened now stays closed. For a file, the rights that only folders have are dropped.
    if let Ok(opened) = PathFd::new(path) {
        rules.add_rule(PathBeneath::new(opened, access))?;
    }
    Ok(())
}
