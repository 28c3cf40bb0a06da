//! The process between the broker and the command: it confines itself, then becomes the command.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::plan::Plan;
use super::{mounts, rules};

/// Followed by the plan and the command. With no command, it only tries the plan.
pub(super) const STAGE_ARGUMENT: &str = "--confine";
/// A filter sees calls of the x32 ABI as x86-64's, under these numbers.
const X32_IOCTL: i64 = 0x4000_0000 | 514;
const X32_PRLIMIT: i64 = 0x4000_0000 | 302;

/// Does nothing unless this process was started as the stage. It must run before any thread is: only a process with
/// one thread can enter a user namespace.
pub fn run_stage() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == STAGE_ARGUMENT)?;
    if let Err(error) = confine(&arguments.next().unwrap_or_default()) {
        eprintln!("{error:#}");
        return Some(ExitCode::from(125));
    }
    let Some(program) = arguments.next() else { return Some(ExitCode::SUCCESS) };
    let error = Command::new(&program).args(arguments).exec();
    eprintln!("error: cannot run {program:?}: {error}");
    Some(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }))
}

fn confine(plan: &OsString) -> Result<()> {
    let plan: Plan = serde_json::from_slice(plan.as_encoded_bytes())?;
    if plan.by_mounts.paths().next().is_some() {
        mounts::cover(&plan.by_mounts, &plan.staging)?;
    }
    // Root's capabilities reach past Landlock: they read other processes' environments, and load kernel code.
    // With no_new_privs, no program that is run gets them back.
    set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    rules::restrict(&plan).context("Landlock, as of Linux 6.12, is not available")?;
    filter_calls().context("seccomp is not available")?;

    if let Some(broker) = plan.broker {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(parent_id() == broker, "the broker has ended");
    }
    Ok(())
}

/// Two ways out that Landlock leaves: typing into the terminal that the user's shell reads, and setting a limit on
/// another process that gets it killed.
#[allow(clippy::useless_conversion, reason = "these constants' types differ between targets")]
fn filter_calls() -> Result<()> {
    let is = |argument, value| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value);
    let is_set = |argument, length| SeccompCondition::new(argument, length, SeccompCmpOp::Ne, 0);
    let typing =
        [libc::TIOCSTI, libc::TIOCLINUX].map(|request| Ok(SeccompRule::new(vec![is(1, request.try_into()?)?])?));
    let limiting = SeccompRule::new(vec![is_set(0, SeccompCmpArgLen::Dword)?, is_set(2, SeccompCmpArgLen::Qword)?])?;
    let typing: Vec<_> = typing.into_iter().collect::<Result<_>>()?;
    let mut refused = BTreeMap::from([
        (libc::SYS_ioctl.into(), typing.clone()),
        (libc::SYS_prlimit64.into(), vec![limiting.clone()]),
    ]);
    if cfg!(target_arch = "x86_64") {
        refused.extend([(X32_IOCTL, typing), (X32_PRLIMIT, vec![limiting])]);
    }
    let refuse = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    let filter = SeccompFilter::new(refused, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
