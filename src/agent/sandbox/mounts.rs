//! Covering protected paths in a mount namespace of the command's own. See mount_namespaces(7).

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, StatVfsMountFlags, statvfs};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_bind_recursive, mount_change,
    mount_remount, move_mount, open_tree,
};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use super::plan::Protected;

/// Covers the paths, and returns whether it took a user namespace too.
pub(super) fn cover(protected: &Protected, staging: &Path) -> Result<bool> {
    let has_user_namespace = enter_namespace().context("no mount namespace")?;
    // Nothing that is mounted here may show outside.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    mount("tmpfs", staging, "tmpfs", MountFlags::empty(), None)?;
    let [file, folder, copy] = ["file", "folder", "copy"].map(|name| staging.join(name));
    fs::write(&file, "")?;
    fs::create_dir(&folder)?;
    fs::create_dir(&copy)?;
    for blank in [&file, &folder] {
        fs::set_permissions(blank, fs::Permissions::from_mode(0o000))?;
    }
    mount_remount(staging, MountFlags::RDONLY, "")?;
    let blank_out = |path: &Path| bind(if path.symlink_metadata()?.is_dir() { &folder } else { &file }, path);

    // The command could move a folder or link above a protected path aside, and put its own in that place. But a
    // mount point cannot be renamed or removed, even if the mount is on a copy of the tree that nobody can reach.
    mount_bind_recursive("/", &copy)?;
    let above = protected.paths().flat_map(|path| path.ancestors().skip(1)).filter(|path| path.parent().is_some());
    let fixed: BTreeSet<&Path> = above.chain(protected.links.iter().map(AsRef::as_ref)).collect();
    for path in fixed.into_iter().rev() {
        blank_out(&copy.join(path.strip_prefix("/")?)).with_context(|| path.display().to_string())?;
    }

    for path in &protected.read_only {
        bind_read_only(path).with_context(|| path.display().to_string())?;
    }
    for path in &protected.hidden {
        blank_out(path).with_context(|| path.display().to_string())?;
    }
    blank_out(staging)?;
    Ok(has_user_namespace)
}

#[expect(deprecated, reason = "it is unsound only with the flag FILES")]
fn enter_namespace() -> Result<bool> {
    if rustix::thread::unshare(UnshareFlags::NEWNS).is_ok() {
        return Ok(false);
    }
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    rustix::thread::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    Ok(true)
}

/// A bind mount that, unlike mount(2), does not follow a link at `target`.
fn bind(source: &Path, target: &Path) -> Result<()> {
    let tree = open_tree(CWD, source, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    Ok(move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn bind_read_only(path: &Path) -> Result<()> {
    bind(path, path)?;
    // In a user namespace a remount may clear no flag.
    let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    flags.set(MountFlags::NOEXEC, statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOEXEC));
    Ok(mount_remount(path, flags, "")?)
}
