//! From the secrets to what the kernel is told, and a trial of it before the command starts.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use landlock::ABI;
use serde::{Deserialize, Serialize};

use super::Secrets;
use crate::files;
use crate::scratch::ScratchFolder;

/// Starts the stage, with the plan and the command. With no command, it tries the plan and prints Landlock's ABI.
pub(super) const STAGE_ARGUMENT: &str = "--confine";
/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const BREACH_POLL: Duration = Duration::from_millis(100);

/// What a confined process is left with before each ABI, in words that follow "it".
const GAPS: [(ABI, &str); 4] = [
    (ABI::V1, "can write and use devices wherever its user can, but for the protected files"),
    (ABI::V6, "can stop or kill its user's other processes, and connect to abstract sockets"),
    (ABI::V6, "cannot send SIGUSR1 or a signal that dumps core, even to its own processes"),
    (ABI::V9, "can connect to Unix sockets, such as those of Docker and systemd, which start processes outside"),
];

/// What the stage is to enforce. No path in it leads through a link.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Plan {
    /// The process to die with. The gateway ends its tools in its own way.
    pub broker: Option<u32>,
    /// Writable folders, whose Unix sockets may be connected to.
    pub own: Vec<PathBuf>,
    /// Writable too, but other programs' sockets lie here.
    pub shared: Vec<PathBuf>,
    /// An empty folder for the mounts' use.
    pub staging: PathBuf,
    pub by_mounts: Protected,
    pub by_landlock: Protected,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Protected {
    pub hidden: BTreeSet<PathBuf>,
    pub read_only: BTreeSet<PathBuf>,
    /// The symbolic links on the way to those, which must go on leading there.
    pub links: BTreeSet<PathBuf>,
}

impl Protected {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().chain(&self.read_only).chain(&self.links)
    }

    fn append(&mut self, mut other: Self) {
        self.hidden.append(&mut other.hidden);
        self.read_only.append(&mut other.read_only);
        self.links.append(&mut other.links);
    }

    /// Leaves out what is hidden twice.
    fn prune(&mut self) {
        let hidden = self.hidden.clone();
        let is_exposed = |path: &Path| !path.ancestors().any(|folder| hidden.contains(folder));
        self.hidden.retain(|path| path.parent().is_none_or(is_exposed));
        self.read_only.retain(|path| is_exposed(path));
        self.links.retain(|path| is_exposed(path));
    }
}

/// A confinement that is known to work here.
pub struct Sandbox {
    plan: Plan,
    landlock: ABI,
    scratch: ScratchFolder,
    /// The device and inode beneath each mount, or `None` for a secret that was not there to cover.
    covered: Vec<(PathBuf, Option<(u64, u64)>)>,
    warnings: Vec<String>,
}

fn scratch_folder() -> Result<ScratchFolder> {
    let scratch = ScratchFolder::new("agnap")?;
    files::create_private_dir(&scratch.path().join("staging"))?;
    files::create_private_dir(&scratch.path().join("tmp"))?;
    Ok(scratch)
}

impl Sandbox {
    /// A sandbox for a session's command. Without `may_mount`, as inside another sandbox, it uses Landlock alone.
    pub fn new(secrets: &Secrets, writable: &[PathBuf], may_mount: bool) -> Result<Self> {
        let scratch = scratch_folder()?;
        let mut plan =
            Plan { broker: Some(std::process::id()), staging: scratch.path().join("staging"), ..Plan::default() };
        plan.own = vec![scratch.path().join("tmp"), env::current_dir()?];
        for path in writable {
            plan.own.push(path.canonicalize().with_context(|| format!("--writable {}", path.display()))?);
        }
        let shared = env::home_dir().into_iter().chain(["/tmp".into(), "/var/tmp".into(), env::temp_dir()]);
        plan.shared = shared.filter_map(|path| path.canonicalize().ok()).collect();
        plan.protect(secrets)?;
        let warnings = plan.check_tool_folders(secrets)?;
        let (plan, landlock) = (plan.choose_mechanism(secrets.task.as_deref(), may_mount))
            .context("the command cannot be confined here (--unconfined runs it all the same)")?;
        Ok(Self { covered: plan.covered(), plan, landlock, scratch, warnings })
    }

    /// A sandbox for one of the gateway's tools, which may write wherever its user can but for the protected files.
    pub fn for_tool(secrets: &Secrets, cwd: &Path) -> Result<Self> {
        let scratch = scratch_folder()?;
        let own = vec!["/".into(), resolve(cwd).0];
        let mut plan = Plan { own, staging: scratch.path().join("staging"), ..Plan::default() };
        // Landlock would close the folders above a missing file. `is_intact` tells when it appears.
        let mut present = secrets.clone();
        let is_missing = |path: &PathBuf| !path.exists() && !secrets.replaced.contains(path);
        let missing: Vec<_> = present.hidden.extract_if(.., is_missing).collect();
        present.read_only.retain(|path| path.exists());
        plan.protect(&present)?;
        let (plan, landlock) = plan.choose_mechanism(None, true)?;
        let mut covered = plan.covered();
        covered.extend(missing.into_iter().map(|path| (resolve(&path).0, None)));
        // The gateway replaces the pin file as it runs, and that holds no secret.
        covered.retain(|(path, _)| !path.file_name().is_some_and(|name| name.to_string_lossy().contains(".pins.")));
        Ok(Self { plan, landlock, scratch, covered, warnings: Vec::new() })
    }

    /// What the user should know before the command starts.
    pub fn notes(&self) -> Vec<String> {
        let Plan { by_mounts, by_landlock, .. } = &self.plan;
        let hidden = listed(by_mounts.hidden.iter().chain(&by_landlock.hidden).collect());
        let hidden = hidden.map(|paths| format!("Hidden from the command: {paths}"));
        let closed = self.closed_folders().map(|folders| {
            format!("The command cannot make or remove files directly in {folders}: a protected file lies beneath.")
        });
        let gaps = self.gaps().map(|gaps| format!("On this kernel the command {gaps}."));
        hidden.into_iter().chain(closed).chain(gaps).chain(self.warnings.iter().cloned()).collect()
    }

    /// How this kernel's confinement differs from the newest one's, in words that follow "it".
    pub fn gaps(&self) -> Option<String> {
        let mut gaps: Vec<_> = GAPS.iter().filter(|(closed_by, _)| self.landlock < *closed_by).map(|it| it.1).collect();
        gaps.extend((self.landlock == ABI::V1).then_some("cannot rename or link a file into another folder"));
        (!gaps.is_empty()).then(|| gaps.join("; it "))
    }

    pub fn closed_folders(&self) -> Option<String> {
        let Plan { by_landlock, own, shared, .. } = &self.plan;
        let is_closed = |folder: &&PathBuf| by_landlock.paths().any(|path| path.starts_with(folder));
        listed(own.iter().chain(shared).filter(is_closed).collect())
    }

    /// The command to which to add the program and its arguments.
    pub fn command(&self) -> Result<Command> {
        let mut command = self.plan.stage()?;
        command.env("TMPDIR", self.scratch.path().join("tmp"));
        Ok(command)
    }

    /// Completes if a file is replaced from outside, which takes away the mount that covered it.
    pub async fn breach(&self) -> &Path {
        loop {
            tokio::time::sleep(BREACH_POLL).await;
            if let Some(path) = self.uncovered() {
                return path;
            }
        }
    }

    pub fn is_intact(&self) -> bool {
        self.uncovered().is_none()
    }

    fn uncovered(&self) -> Option<&Path> {
        let changed = self.covered.iter().find(|(path, was)| identity(path).is_some_and(|is| Some(is) != *was));
        changed.map(|(path, _)| path.as_path())
    }
}

fn listed(paths: BTreeSet<&PathBuf>) -> Option<String> {
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

impl Plan {
    /// The plan with mounts if they work here, else with Landlock alone.
    fn choose_mechanism(mut self, task: Option<&Path>, may_mount: bool) -> Result<(Self, ABI)> {
        let mut mounting = self.clone();
        mounting.by_mounts.read_only.extend(task.map(|task| resolve(task).0));
        mounting.by_mounts.prune();
        let log = |error: &anyhow::Error| tracing::debug!(%error, "mounts are not to be had");
        if may_mount && let Ok(landlock) = mounting.trial_run().inspect_err(log) {
            return Ok((mounting, landlock));
        }
        self.by_landlock.append(std::mem::take(&mut self.by_mounts));
        self.by_landlock.prune();
        self.trial_run().map(|landlock| (self, landlock))
    }

    fn covered(&self) -> Vec<(PathBuf, Option<(u64, u64)>)> {
        self.by_mounts.paths().map(|path| (path.clone(), identity(path))).collect()
    }

    /// Warns of writable folders where tools start: a launcher such as `npx` takes settings and packages from there.
    fn check_tool_folders(&self, secrets: &Secrets) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for given in &secrets.tool_folders {
            let folder = resolve(given).0;
            let is_hidden = self.by_mounts.hidden.iter().any(|hidden| folder.starts_with(hidden));
            if is_hidden || !self.own.iter().chain(&self.shared).any(|writable| folder.starts_with(writable)) {
                continue;
            }
            let risk = format!(
                "gateway's tools start in {}, where the command could plant code for them, such as .npmrc or node_modules",
                folder.display()
            );
            ensure!(
                !secrets.folders.iter().any(|config| resolve(config).0 == folder),
                "the {risk}. Keep the configuration in a folder of its own, and start `agnap run` outside that folder"
            );
            warnings.push(format!("The {risk}."));
        }
        Ok(warnings)
    }

    fn protect(&mut self, secrets: &Secrets) -> Result<()> {
        let binary = env::current_exe()?;
        let programs: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let settings = env::home_dir().map(|home| home.join(".config"));
        let others = programs.iter().chain(&settings).chain([&binary]).filter_map(|path| path.canonicalize().ok());
        let needed: Vec<_> = self.own.iter().chain(&self.shared).cloned().chain(others).collect();
        // Never a folder such as /etc.
        let can_be_hidden = |folder: &&PathBuf| {
            let folder = resolve(folder).0;
            folder.components().count() > 2 && !needed.iter().any(|path| path.starts_with(&folder))
        };
        let folders: Vec<_> = secrets.folders.iter().filter(can_be_hidden).collect();
        let is_in_hidden_folder = |path: &Path| folders.iter().any(|folder| path.starts_with(resolve(folder).0));

        let hidden = secrets.hidden.iter().chain(folders.iter().copied()).map(|path| (path, true));
        for (given, is_hidden) in
            hidden.chain(secrets.read_only.iter().chain(binary.exists().then_some(&binary)).map(|path| (path, false)))
        {
            let (path, links) = resolve(given);
            if is_hidden {
                if let Some(needed) = self.own.iter().find(|own| own.starts_with(&path)) {
                    bail!("{} must be hidden, and the command needs {}", path.display(), needed.display());
                }
                refuse_hard_links(&path)?;
            }
            // A mount needs a file to cover, and goes when that file is replaced.
            let is_steady = path.exists() && !secrets.replaced.contains(given) || is_in_hidden_folder(&path);
            let protected = if is_steady { &mut self.by_mounts } else { &mut self.by_landlock };
            protected.links.extend(links);
            if is_hidden { &mut protected.hidden } else { &mut protected.read_only }.insert(path);
        }
        self.by_mounts.prune();
        let hidden = &self.by_mounts.hidden;
        self.by_landlock.hidden.retain(|path| !hidden.iter().any(|folder| path.starts_with(folder)));
        Ok(())
    }

    fn stage(&self) -> Result<Command> {
        let mut command = Command::new("/proc/self/exe");
        command.arg(STAGE_ARGUMENT).arg(serde_json::to_string(self)?);
        Ok(command)
    }

    fn trial_run(&self) -> Result<ABI> {
        let trial = self.stage()?.stdin(Stdio::null()).output()?;
        ensure!(trial.status.success(), "{}", String::from_utf8_lossy(&trial.stderr).trim());
        Ok(str::from_utf8(&trial.stdout)?.trim().parse::<i32>()?.into())
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Refuses a secret with a second name, since mounts and Landlock go by path. A folder is looked into one level deep.
fn refuse_hard_links(secret: &Path) -> Result<()> {
    let inside = fs::read_dir(secret).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in inside.chain([secret.to_owned()]) {
        ensure!(
            !path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.nlink() > 1),
            "{} has another hard link, through which the command could read it; `find / -xdev -samefile` finds it",
            path.display()
        );
    }
    Ok(())
}

/// Where an absolute path leads, whether or not anything is there, and the links on the way.
fn resolve(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    fn walk(path: &Path, reached: &mut PathBuf, links: &mut Vec<PathBuf>) {
        for component in path.components() {
            match component {
                Component::CurDir => continue,
                Component::ParentDir => drop(reached.pop()),
                component => reached.push(component),
            }
            if let Some(target) = fs::read_link(&*reached).ok().filter(|_| links.len() < MAX_LINKS) {
                links.push(reached.clone());
                reached.pop();
                walk(&target, reached, links);
            }
        }
    }
    let (mut reached, mut links) = Default::default();
    walk(path, &mut reached, &mut links);
    (reached, links)
}
