//! The process between the broker and the command: it confines itself, then becomes the command.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use landlock::ABI;
use rustix::process::{Signal, geteuid, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::plan::{Plan, STAGE_ARGUMENT};
use super::{mounts, rules, seccomp};

/// Does nothing unless this process was started as the stage. It must run before any thread is: only a process with
/// one thread can enter a user namespace.
pub fn run_stage() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == STAGE_ARGUMENT)?;
    let Ok(landlock) = confine(&arguments.next().unwrap_or_default()).inspect_err(|error| eprintln!("{error:#}"))
    else {
        return Some(ExitCode::from(125));
    };
    let Some(program) = arguments.next() else {
        println!("{}", landlock as i32);
        return Some(ExitCode::SUCCESS);
    };
    let error = Command::new(&program).args(arguments).exec();
    eprintln!("error: cannot run {program:?}: {error}");
    Some(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }))
}

fn confine(plan: &OsString) -> Result<ABI> {
    let plan: Plan = serde_json::from_slice(plan.as_encoded_bytes())?;
    let has_mounts = plan.by_mounts.paths().next().is_some();
    let has_user_namespace = has_mounts && mounts::cover(&plan.by_mounts, &plan.staging)?;
    // Root's capabilities reach past Landlock: they read other processes' environments, and load kernel code.
    // With no_new_privs, no program that is run gets them back.
    set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    let landlock = rules::restrict(&plan).context("Landlock cannot be used")?;
    // A user namespace, too, locks the mounts and keeps other processes' memory and files out of reach. But root
    // owns the disks.
    let mounts_suffice = has_user_namespace && !geteuid().is_root() && plan.by_landlock.paths().next().is_none();
    ensure!(
        landlock != ABI::Unsupported || mounts_suffice,
        "this kernel has no Landlock, and mounts alone cannot hide the secrets here"
    );
    seccomp::filter(landlock).context("seccomp is not available")?;

    if let Some(broker) = plan.broker {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(parent_id() == broker, "the broker has ended");
    }
    Ok(landlock)
}
