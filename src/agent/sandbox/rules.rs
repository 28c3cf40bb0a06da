//! The Landlock domain. Being in one also forbids mounting, and tracing or inspecting any process outside it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, BitFlags, LandlockStatus, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};

use super::plan::Plan;

/// The first ABI that governs Unix sockets with a path. Of an older one, all that it has is used.
const WANTED: ABI = ABI::V9;
/// The devices that stay open. All else in /dev is closed, since root could read a secret off the disk.
const DEVICES: [&str; 9] = ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// Enters the domain, and returns the ABI that is enforced, which may be none.
pub(super) fn restrict(plan: &Plan) -> Result<ABI> {
    let mut rules =
        Ruleset::default().handle_access(AccessFs::from_all(WANTED))?.scope(Scope::from_all(WANTED))?.create()?;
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
    Ok(match rules.restrict_self()?.landlock {
        LandlockStatus::Available { effective_abi, .. } => effective_abi,
        LandlockStatus::NotEnabled | LandlockStatus::NotImplemented => ABI::Unsupported,
    })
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
