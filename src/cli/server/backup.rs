//! `agnap backup` and `agnap restore`.

use std::fs::{self, File};
use std::io::{BufReader, BufWriter};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use crate::cli::options::ConfigOption;
use crate::cli::terminal::{Format, remark};
use crate::server::{self, Config};

#[derive(clap::Args)]
pub struct Backup {
    /// A new file, which only you will be able to read
    file: PathBuf,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    format: Format,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        let (config, path) = (self.config.load()?, self.file.display());
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file =
            options.write(true).create_new(true).open(&self.file).with_context(|| format!("cannot create {path}"))?;
        let (rows, taken_at) = write(&config, file).await.inspect_err(|_| drop(fs::remove_file(&self.file)))?;
        self.format.print(&json!({"rows": rows, "taken_at": taken_at}), [format!("Wrote {rows} rows to {path}.")])
    }
}

async fn write(config: &Config, file: File) -> Result<(u64, String)> {
    let mut out = BufWriter::new(file);
    let summary = server::back_up(config, &mut out).await?;
    out.into_inner()?.sync_all()?;
    Ok((summary.rows, summary.taken_at))
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `agnap backup` wrote
    file: PathBuf,
    /// Keep grants, sessions and budgets. Only if no server has run since the backup, as in a move to PostgreSQL
    #[arg(long)]
    nothing_lost: bool,
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    format: Format,
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let file = File::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let summary = server::restore(&self.config.load()?, BufReader::new(file), self.nothing_lost).await?;
        let (rows, taken_at) = (summary.rows, summary.taken_at);
        let said = format!("Restored {rows} rows, as of {taken_at}.");
        self.format.print(&json!({"rows": rows, "taken_at": taken_at}), [said])?;
        if !self.nothing_lost {
            remark(
                "What was revoked or spent since then is not known. So when the server starts, it ends every grant and",
            );
            remark("session, suspends every rule, and counts the ceilings of rules and resource servers as reached.");
            remark("Owners and their passwords are as they were then: check them with `agnap accounts list`.");
        }
        Ok(())
    }
}
