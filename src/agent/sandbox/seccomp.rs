//! The system calls that are refused, since Landlock does not govern them or this kernel's Landlock is too old to.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};

use anyhow::Result;
use landlock::ABI;
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};

/// SIGUSR1 opens the debugger of a Node.js process, and the others dump core.
const REVEALING_SIGNALS: [c_int; 11] = {
    use libc::*;
    [SIGUSR1, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS, SIGXCPU, SIGXFSZ]
};
/// The libc crate lacks it.
const F_SETSIG: u64 = 10;

/// A call is refused if any of its rules matches, or if it has none.
type Refused = Vec<(c_long, Vec<SeccompRule>)>;

pub(super) fn filter(landlock: ABI) -> Result<()> {
    let mut refused = typing_and_limits()?;
    if landlock < ABI::V6 {
        refused.extend(revealing_signals()?);
    }
    if landlock < ABI::V3 {
        refused.extend(truncation()?);
        // A filter cannot see the flags that these open a file with. Programs do without them on ENOSYS.
        apply(vec![(libc::SYS_openat2, Vec::new()), (libc::SYS_io_uring_setup, Vec::new())], libc::ENOSYS)?;
    }
    apply(refused, libc::EPERM)
}

/// Typing into the terminal that the user's shell reads, and setting a limit on another process that gets it killed.
#[allow(clippy::useless_conversion, reason = "these constants' types differ between targets")]
fn typing_and_limits() -> Result<Refused> {
    let typing =
        [libc::TIOCSTI, libc::TIOCLINUX].map(|request| Ok(SeccompRule::new(vec![is(1, request.try_into()?)?])?));
    let limiting = vec![SeccompCondition::new(0, Dword, Ne, 0)?, SeccompCondition::new(2, Qword, Ne, 0)?];
    Ok(vec![
        (libc::SYS_ioctl, typing.into_iter().collect::<Result<_>>()?),
        (libc::SYS_prlimit64, vec![SeccompRule::new(limiting)?]),
    ])
}

/// The ways to send such a signal. A filter cannot tell whose process it is for, so they are refused for all.
fn revealing_signals() -> Result<Refused> {
    let rules = |argument, also: &[SeccompCondition]| -> Result<Vec<_>> {
        let rule = |signal: c_int| Ok(SeccompRule::new([also, &[is(argument, signal.try_into()?)?]].concat())?);
        REVEALING_SIGNALS.into_iter().map(rule).collect()
    };
    Ok(vec![
        (libc::SYS_kill, rules(1, &[])?),
        (libc::SYS_tkill, rules(1, &[])?),
        (libc::SYS_tgkill, rules(2, &[])?),
        (libc::SYS_rt_sigqueueinfo, rules(1, &[])?),
        (libc::SYS_rt_tgsigqueueinfo, rules(2, &[])?),
        (libc::SYS_pidfd_send_signal, rules(1, &[])?),
        (libc::SYS_fcntl, rules(2, &[is(1, F_SETSIG)?])?),
    ])
}

/// The ways to empty a file without opening it for writing.
fn truncation() -> Result<Refused> {
    let rules = |argument| -> Result<Vec<_>> {
        let mask = MaskedEq((libc::O_ACCMODE | libc::O_TRUNC).try_into()?);
        let rule = |mode: c_int| {
            let flags = SeccompCondition::new(argument, Dword, mask.clone(), (mode | libc::O_TRUNC).try_into()?)?;
            Ok(SeccompRule::new(vec![flags])?)
        };
        // The mode with both bits set opens for neither reading nor writing.
        [libc::O_RDONLY, libc::O_WRONLY | libc::O_RDWR].into_iter().map(rule).collect()
    };
    Ok(vec![
        (libc::SYS_truncate, Vec::new()),
        (libc::SYS_openat, rules(2)?),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_open, rules(1)?),
    ])
}

fn is(argument: u8, value: u64) -> Result<SeccompCondition> {
    Ok(SeccompCondition::new(argument, Dword, Eq, value)?)
}

#[allow(clippy::useless_conversion, reason = "`c_long` differs between targets")]
fn apply(refused: Refused, error: c_int) -> Result<()> {
    let mut rules = BTreeMap::new();
    for (call, when) in refused {
        rules.extend(x32_number(call).map(|call| (call.into(), when.clone())));
        rules.insert(call.into(), when);
    }
    let refuse = SeccompAction::Errno(error.unsigned_abs());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// The number of a call in the x32 ABI, which a filter sees as x86-64.
fn x32_number(call: c_long) -> Option<c_long> {
    let number = match call {
        libc::SYS_ioctl => 514,
        libc::SYS_rt_sigqueueinfo => 524,
        libc::SYS_rt_tgsigqueueinfo => 536,
        shared => shared,
    };
    cfg!(target_arch = "x86_64").then_some(0x4000_0000 | number)
}
