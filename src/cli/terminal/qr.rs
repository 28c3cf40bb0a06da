//! A link as a QR code, for a phone's camera.

use std::io::{self, IsTerminal, Write};

use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};

/// Draws it on stderr, if that is a terminal. A link too long for a code has been printed as text anyway.
pub fn show(link: &str) {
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
