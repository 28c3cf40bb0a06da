//! `agnap audit`: checking an exported log without trusting whoever stored it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use super::options::{self, ServerOption};
use super::terminal::{self, Format};
use crate::protocol::audit::{CHANGE_LOG, Checkpoint, CheckpointLine, Verifier};
use crate::protocol::{Jwks, Timestamp};
use crate::{client, files};

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Check that an export from `agnap owner audit` is whole, unedited and signed by the server
    Verify(Verify),
}

#[derive(clap::Args)]
pub struct Verify {
    /// The export, or - for standard input
    export: PathBuf,
    /// The server's public keys; with a file, nothing is fetched [default: those that --server publishes]
    #[arg(long, env = "AGNAP_JWKS", value_name = "FILE|URL")]
    jwks: Option<String>,
    /// An earlier export, or just its checkpoint, that this one must extend
    #[arg(long, value_name = "FILE")]
    earlier: Option<PathBuf>,
    #[command(flatten)]
    server: ServerOption,
    #[command(flatten)]
    format: Format,
}

impl Verify {
    pub async fn run(self) -> Result<()> {
        let keys = self.keys().await.context("cannot get the server's keys (see --jwks)")?;
        let read = |path: &Path| last_checkpoint(path, &keys).with_context(|| path.display().to_string());
        let earlier = self.earlier.as_deref().map(read).transpose()?;
        let extends =
            earlier.as_ref().map(|earlier| format!("It extends the earlier log of {} entries.", earlier.entries));
        let checkpoint = verify(&self.export, &keys, earlier).with_context(|| self.export.display().to_string())?;
        let Checkpoint { entries, root_ref, iss, iat, .. } = &checkpoint;
        let at = Timestamp::from_seconds(*iat);
        let subject =
            if root_ref == CHANGE_LOG { "of the log of changes".into() } else { format!("for grant {root_ref}") };
        let intact = format!("Intact: {entries} entries {subject}, signed by {iss} at {at}.");
        self.format.print(&checkpoint, [intact].into_iter().chain(extends))
    }

    async fn keys(&self) -> Result<Jwks> {
        let url = match &self.jwks {
            Some(url) if url.contains("://") => url.clone(),
            Some(path) => return serde_json::from_value(files::read_json(path.as_ref())?).context(path.clone()),
            None => client::discover(options::grant_endpoint(&self.server.server)?).await?.jwks_uri,
        };
        Ok(client::fetch_jwks(url.parse().context(url)?).await?)
    }
}

/// Prints whole lines of an export: escaped on a terminal, and otherwise byte for byte, as the chain hashes them.
pub fn print_export(lines: &str) -> Result<()> {
    if io::stdout().is_terminal() {
        lines.lines().try_for_each(terminal::line)
    } else {
        terminal::bytes(lines.as_bytes())
    }
}

pub async fn print_download(mut export: client::Download) -> Result<()> {
    if io::stdout().is_terminal() {
        return print_export(&String::from_utf8(export.read_all().await?.body)?);
    }
    while let Some(chunk) = export.chunk().await? {
        terminal::bytes(&chunk)?;
    }
    Ok(())
}

fn verify(export: &Path, keys: &Jwks, earlier: Option<Checkpoint>) -> Result<Checkpoint> {
    let mut verifier = Verifier::new(keys, earlier);
    for line in lines(export)? {
        verifier.push(&line?)?;
    }
    Ok(verifier.finish()?)
}

/// The checkpoint on a file's last line: as an export has it, or as the bare JWS.
fn last_checkpoint(path: &Path, keys: &Jwks) -> Result<Checkpoint> {
    let mut last = String::new();
    for line in lines(path)? {
        let line = line?;
        if !line.trim().is_empty() {
            last = line;
        }
    }
    let compact = match serde_json::from_str::<CheckpointLine>(&last) {
        Ok(line) => line.checkpoint,
        Err(_) if last.starts_with("eyJ") => last,
        Err(_) => return Err(anyhow!("its last line is not a checkpoint; give a whole export, or that line of one")),
    };
    Ok(Checkpoint::verify(compact.trim(), keys)?)
}

/// Lines without their endings, or the byte order mark that an editor may have put before the first.
fn lines(path: &Path) -> Result<impl Iterator<Item = io::Result<String>>> {
    let reader: Box<dyn BufRead> =
        if path == "-" { Box::new(io::stdin().lock()) } else { Box::new(BufReader::new(File::open(path)?)) };
    Ok(reader.lines().enumerate().map(|(index, line)| match line {
        Ok(first) if index == 0 => Ok(first.trim_start_matches('\u{feff}').to_owned()),
        line => line,
    }))
}
