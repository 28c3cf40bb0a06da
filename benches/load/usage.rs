//! CPU time and memory, from Linux's `/proc`. See proc_pid_stat(5) and proc_pid_status(5).

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// `USER_HZ` is 100 on every architecture that Rust supports.
const TICK: Duration = Duration::from_millis(10);

struct Stat {
    id: u32,
    parent: u32,
    own_ticks: u32,
    /// Of the children that have ended.
    reaped_ticks: u32,
}

impl Stat {
    fn read(id: u32) -> Option<Self> {
        let line = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        // The name, field 2, may hold spaces and parentheses.
        let fields: Vec<&str> = line.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u32>().ok();
        Some(Self { id, parent: field(4)?, own_ticks: field(14)? + field(15)?, reaped_ticks: field(16)? + field(17)? })
    }
}

/// User and system time of these processes and all their descendants, living or ended.
pub fn tree_cpu(roots: &[u32]) -> Result<Duration> {
    let all: Vec<Stat> = fs::read_dir("/proc")?
        .filter_map(|entry| Stat::read(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .collect();
    let mut unvisited: Vec<&Stat> = all.iter().filter(|stat| roots.contains(&stat.id)).collect();
    let mut ticks = 0;
    while let Some(stat) = unvisited.pop() {
        ticks += stat.own_ticks + stat.reaped_ticks;
        unvisited.extend(all.iter().filter(|child| child.parent == stat.id));
    }
    Ok(TICK * ticks)
}

pub fn own_cpu() -> Result<Duration> {
    Ok(TICK * Stat::read(std::process::id()).context("could not read this process's CPU time")?.own_ticks)
}

pub fn resident_kib(id: u32) -> Result<u64> {
    status_kib(id, "VmRSS")
}

pub fn peak_resident_kib(id: u32) -> Result<u64> {
    status_kib(id, "VmHWM")
}

fn status_kib(id: u32, name: &str) -> Result<u64> {
    Ok(named_value(&format!("/proc/{id}/status"), name)?.trim_end_matches(" kB").parse()?)
}

/// The value on a `name: value` line.
pub fn named_value(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("could not read {path}"))?;
    let line = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(line.with_context(|| format!("{path} has no {name}"))?.1.trim().to_owned())
}
