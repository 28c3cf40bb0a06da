//! Plain words for owners and models, in which an agent's text cannot hide or pose as ours.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use serde::Serialize;

/// What a right allows, for a consent page or a terminal. All of its text has been through [`visible`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Description {
    pub actions: Vec<ActionDescription>,
    /// Such as "until 2027-03-01 17:00:00 UTC".
    pub validity: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ActionDescription {
    /// The operation, the type or the reference.
    pub name: String,
    pub arguments: Vec<ArgumentDescription>,
    pub ceilings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ArgumentDescription {
    pub name: String,
    /// Such as "exactly “acme/docs”". Never cut short.
    pub limit: String,
    pub unconstrained: bool,
    pub optional: bool,
}

/// Controls, white space other than the space, Unicode's format and default-ignorable characters,
/// and the blank braille pattern.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(
            u32::from(character),
            0xAD | 0x34F | 0x600..=0x605 | 0x61C | 0x6DD | 0x70F | 0x890..=0x891 | 0x8E2 | 0x115F..=0x1160
                | 0x17B4..=0x17B5 | 0x180B..=0x180F | 0x200B..=0x200F | 0x202A..=0x202E | 0x2060..=0x206F
                | 0x2800 | 0x3164 | 0xFE00..=0xFE0F | 0xFEFF | 0xFFA0 | 0xFFF0..=0xFFFC | 0x110BD | 0x110CD
                | 0x13430..=0x1343F | 0x1BCA0..=0x1BCA3 | 0x1D173..=0x1D17A | 0xE0000..=0xE0FFF
        )
}

fn spell_out(text: &str, chosen: fn(char) -> bool) -> impl Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|character| {
            if chosen(character) { write!(f, "⟨U+{:04X}⟩", u32::from(character)) } else { f.write_char(character) }
        })
    })
}

/// Spells out control, invisible and direction-changing characters, as `⟨U+202E⟩`.
pub fn visible(text: &str) -> Cow<'_, str> {
    if text.contains(is_hidden) { Cow::Owned(spell_out(text, is_hidden).to_string()) } else { Cow::Borrowed(text) }
}

/// Text in quotation marks that it cannot close.
pub(crate) fn quoted(text: &str) -> impl Display {
    let chosen = |character| is_hidden(character) || matches!(character, '“' | '”');
    fmt::from_fn(move |f| write!(f, "“{}”", spell_out(text, chosen)))
}

/// "a", "a or b", "a, b or c".
pub(super) fn listed<I>(items: I, conjunction: &'static str) -> impl Display
where
    I: ExactSizeIterator<Item: Display> + Clone,
{
    fmt::from_fn(move |f| {
        for (index, item) in items.clone().enumerate() {
            match index {
                0 => write!(f, "{item}")?,
                _ if index + 1 == items.len() => write!(f, " {conjunction} {item}")?,
                _ => write!(f, ", {item}")?,
            }
        }
        Ok(())
    })
}

/// At most `max_bytes` of the text and an ellipsis. Formatting stops at the cut.
pub(super) fn clipped(text: impl Display, max_bytes: usize) -> String {
    struct Clip(String, usize);
    impl Write for Clip {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let kept = text.get(..text.floor_char_boundary(self.1)).unwrap_or_default();
            self.0.push_str(kept);
            self.1 -= kept.len();
            if kept.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
        }
    }
    let mut clip = Clip(String::new(), max_bytes);
    if write!(clip, "{text}").is_err() {
        clip.0.push('…');
    }
    clip.0
}

/// A name as an error quotes it.
pub(super) fn name(text: &str) -> String {
    clipped(quoted(text), 160)
}

/// A name as one step of a path in an error.
pub(super) fn step(text: &str) -> String {
    clipped(spell_out(text, is_hidden), 80)
}
