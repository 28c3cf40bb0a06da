//! What /proc says of processes and their sockets. See proc(5). On a system without /proc, nothing is found.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

const EXIT_POLL: Duration = Duration::from_millis(500);
const LISTENING: &str = "0A";

pub(super) struct Process {
    pub id: u32,
    pub parent: u32,
    pub is_zombie: bool,
}

fn entry(id: u32, name: &str) -> PathBuf {
    format!("/proc/{id}/{name}").into()
}

fn process(id: u32) -> Option<Process> {
    let stat = fs::read(entry(id, "stat")).ok()?;
    // The name before these fields may hold any bytes, brackets included.
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some(Process { id, is_zombie: fields.next()? == "Z", parent: fields.next()?.parse().ok()? })
}

fn ids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// All processes that descend from this process, parents first.
pub(super) fn descendants() -> Vec<Process> {
    let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
    for process in ids().filter_map(process) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&std::process::id()).unwrap_or_default();
    let mut next = 0;
    while let Some(id) = found.get(next).map(|process| process.id) {
        found.extend(children.remove(&id).unwrap_or_default());
        next += 1;
    }
    found
}

/// `id` and its ancestors.
fn lineage(id: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(id), |id| Some(process(*id)?.parent)).take_while(|id| *id != 0)
}

/// The descendant of this process that made a connection, and its ancestors.
pub(super) fn lineage_of_peer(from: SocketAddr, to: SocketAddr) -> Vec<u32> {
    let (from, to) = (spelled(from), spelled(to));
    let Some(socket) = sockets(|local, remote, _| local.ends_with(&from) && remote.ends_with(&to)).next() else {
        return Vec::new();
    };
    let holder = descendants().into_iter().rev().find(|process| holds(process.id, std::slice::from_ref(&socket)));
    holder.map(|holder| lineage(holder.id).collect()).unwrap_or_default()
}

/// The processes that listen on a TCP port, of those that this user may inspect.
pub(super) fn listeners(port: u16) -> Vec<u32> {
    let port = format!(":{port:04X}");
    let sockets: Vec<_> = sockets(|local, _, state| state == LISTENING && local.ends_with(&port)).collect();
    ids().filter(|id| holds(*id, &sockets)).collect()
}

/// An address as /proc/net/tcp has it, and as a mapped address ends in /proc/net/tcp6.
fn spelled(address: SocketAddr) -> String {
    match address.ip() {
        IpAddr::V4(ip) => format!("{:08X}:{:04X}", u32::from_ne_bytes(ip.octets()), address.port()),
        IpAddr::V6(_) => address.to_string(),
    }
}

/// What a descriptor links to, for each open socket that is `wanted` by its local and remote address and its state.
fn sockets(wanted: impl Fn(&str, &str, &str) -> bool) -> impl Iterator<Item = PathBuf> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|table| File::open(table).ok());
    tables.flat_map(|table| BufReader::new(table).lines().map_while(Result::ok)).filter_map(move |line| {
        let mut fields = line.split_whitespace().skip(1);
        let is_wanted = wanted(fields.next()?, fields.next()?, fields.next()?);
        fields.nth(5).filter(|inode| is_wanted && *inode != "0").map(|inode| format!("socket:[{inode}]").into())
    })
}

fn holds(id: u32, sockets: &[PathBuf]) -> bool {
    let mut descriptors = fs::read_dir(entry(id, "fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| sockets.contains(&target)))
}

/// The strings in `cmdline` or `environ`.
pub(super) fn strings(id: u32, name: &str) -> Vec<String> {
    let bytes = fs::read(entry(id, name)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

pub(super) fn environment(id: u32) -> HashMap<String, String> {
    let split = |pair: &String| pair.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    strings(id, "environ").iter().filter_map(split).collect()
}

/// Where `cwd` or `exe` leads.
pub(super) fn link(id: u32, name: &str) -> Option<PathBuf> {
    fs::read_link(entry(id, name)).ok()
}

/// The value that the nearest ancestor was started with.
pub(super) fn inherited_variable(name: &str) -> Option<String> {
    lineage(std::process::id()).find_map(|id| environment(id).remove(name))
}

pub(super) async fn exit_of(id: u32) {
    while process(id).is_some_and(|process| !process.is_zombie) {
        tokio::time::sleep(EXIT_POLL).await;
    }
}
