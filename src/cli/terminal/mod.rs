//! What the verbs print and ask. Data goes to stdout and remarks to stderr, and no line can hide or move text.

pub mod describe;

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use serde::Serialize;

use crate::authority::visible;
use crate::client::ClientError;
use crate::protocol::ErrorCode;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `data` as JSON, or else the lines that say the same.
    pub fn print(self, data: &impl Serialize, lines: impl IntoIterator<Item = impl Display>) -> Result<()> {
        if self.json { json(data) } else { lines.into_iter().try_for_each(line) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct StdoutClosed;

/// Writes to stdout as it is.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    io::stdout().write_all(bytes).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => StdoutClosed.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

/// Prints one line of data. A line break inside it is spelled out like any other control character.
pub fn line(text: impl Display) -> Result<()> {
    bytes(format!("{}\n", visible(&text.to_string())).as_bytes())
}

/// Prints JSON in ASCII, which loses nothing and is safe on a terminal.
pub fn json(data: &impl Serialize) -> Result<()> {
    let mut ascii = String::new();
    for unit in serde_json::to_string_pretty(data)?.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}")?,
        }
    }
    ascii.push('\n');
    bytes(ascii.as_bytes())
}

/// Tells the person at the terminal one line.
pub fn remark(text: impl Display) {
    // With stderr gone there is nobody to tell.
    let _ = writeln!(io::stderr(), "{}", visible(&text.to_string()));
}

/// Whether there is a person at the terminal to ask.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The line that is typed after `text`.
pub fn prompt(text: &str) -> Result<String> {
    write!(io::stderr(), "{} ", visible(text))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_owned())
}

/// The yes or no of the person at the terminal, if there is one.
pub fn ask(question: &str) -> Result<Option<bool>> {
    let answer = is_interactive().then(|| prompt(&format!("{question} [y/N]"))).transpose()?;
    Ok(answer.map(|answer| matches!(answer.to_lowercase().as_str(), "y" | "yes")))
}

/// The name that a unit variant has in JSON.
pub fn name_of(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// Words as a shell must be given them.
pub fn shell_words(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@".contains(c));
    let quote =
        |word: &str| if is_plain(word) { word.to_owned() } else { shlex::try_quote(word).unwrap_or_default().into() };
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

pub fn report(error: &anyhow::Error) {
    let advice = error.downcast_ref().and_then(advice).map(|advice| format!("; {advice}")).unwrap_or_default();
    format!("error: {error:#}{advice}").lines().for_each(remark);
}

fn advice(error: &ClientError) -> Option<&'static str> {
    match (error, error.code()) {
        (ClientError::Transport { error, .. }, _) if error.is_connect() => {
            Some("check that it is running (`agnap serve`), and that this is its address")
        }
        (ClientError::Status { status, .. }, _) if !status.is_server_error() => {
            Some("check that the address is the server's public_url, without /gnap")
        }
        (_, Some(ErrorCode::NotFound)) => Some("check any id given, and that --server does not end in /gnap"),
        (_, Some(ErrorCode::InvalidOwner)) => Some("give the private half of an owner's `key` with --key"),
        (_, Some(ErrorCode::InvalidResourceServer)) => Some("check --id and --key against the server's configuration"),
        (_, Some(ErrorCode::InvalidContinuation | ErrorCode::InvalidRotation)) => {
            Some("if the grant has ended, get a new one with `agnap agent request --force`")
        }
        _ => None,
    }
}

/// Rows as lines, with the columns aligned.
pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let align = |row: &[String; N]| -> String {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(align).collect()
}

/// Draws a link as a QR code on stderr, if that is a terminal. One that is too long has been printed as text anyway.
pub fn show_qr_code(link: &str) {
    let mut stderr = io::stderr().lock();
    if stderr.is_terminal()
        && let Ok(code) = QrCode::with_error_correction_level(link, EcLevel::L)
    {
        // Black on white whatever the terminal's colours are, since not every camera reads a negative.
        for row in code.render::<Dense1x2>().build().lines() {
            let _ = writeln!(stderr, "\x1b[30;107m{row}\x1b[0m");
        }
    }
}
