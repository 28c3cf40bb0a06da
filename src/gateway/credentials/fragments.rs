//! Finds a secret of which an answer holds only a stretch, in any case, as text, hex or base64.
//!
//! The secret is cut into fixed blocks, each too random to guess or to occur by chance. A sliding window would find
//! more, but an agent whose own text is echoed could then learn the secret from what is redacted, one character at a
//! time, starting from any stretch that all such keys share.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use regex::Regex;

use super::parts::{base64_forms, basic_pair};

use crate::proof::hex;

const BLOCK_BITS: f32 = 48.0;
/// A secret with this many letters and digits is also found without a few at one end, however little random it is.
const SHORT_SECRET: Range<usize> = 10..65;
const MAX_MISSING: usize = 4;
/// The shortest pattern. A shorter one would match by chance.
const MIN_PATTERN: usize = 8;

/// Its groups are what is no secret, however random it looks: a URL's host, and its user name beside a real password;
/// an e-mail address; a JWT's header and claims; the start of a DER key.
static PUBLIC: LazyLock<Regex> = LazyLock::new(|| {
    let url = r#"([a-z][a-z0-9+.-]*://)(?:([^/:@\s]*):[^/@\s]*[0-9A-Z][^/@\s]*@|[^/@\s]*@)?([^/?#\s"]*)"#;
    let others = r"(?-u)([\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}\b|eyJ[\w-]+\.[\w-]*\.|\bMII[\w+/]{45})";
    Regex::new(&format!("{url}|{others}")).expect("it is a pattern")
});
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new("[[:alnum:]]+").expect("it is a pattern"));
/// A word that is not random, as in a name or in a prefix such as `sk-ant-api03-`.
static PLAIN_WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("^(?:[A-Za-z][a-z]{1,13}|[A-Z]{2,14})[0-9]{0,2}$").expect("it is a pattern"));

pub(super) struct Fragments(AhoCorasick);

impl Fragments {
    pub fn new(secrets: &[&str]) -> Result<Self, BuildError> {
        let mut patterns = Vec::new();
        for &secret in secrets {
            patterns.push(hex(secret.as_bytes()).into_bytes());
            // Its base64 would look random where it spells the user's name.
            let pair = secret.rsplit(' ').next().and_then(basic_pair).filter(|pair| pair.contains(':'));
            patterns.extend(blocks(pair.as_deref().unwrap_or(secret)).into_iter().flat_map(forms));
        }
        patterns.retain(|pattern| pattern.len() >= MIN_PATTERN);
        patterns.sort_unstable();
        patterns.dedup();
        // Or a block of one of the secret's parts would hide a longer one that starts before it.
        AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns).map(Self)
    }

    /// The places of the blocks, in rising order.
    pub fn find(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        if bytes.len() < self.0.min_pattern_len() || self.0.patterns_len() == 0 {
            return Vec::new();
        }
        let text = folded(bytes);
        let (mut places, mut passed) = (symbols(bytes).map(|(_, place)| place), 0);
        let in_original = |found: aho_corasick::Match| {
            let first = places.nth(found.start() - passed)?;
            passed = found.end();
            Some(first.start..places.nth(found.len() - 2)?.end)
        };
        self.0.find_iter(&text).filter_map(in_original).collect()
    }
}

/// Takes in what adjoins a block, up to its own length on each side, since that may be most of the next block. It
/// does so whatever stands there, so it tells nothing of the secret.
pub(super) fn widen(bytes: &[u8], block: Range<usize>) -> Range<usize> {
    fn reach<'a>(bytes: impl Iterator<Item = &'a u8>) -> usize {
        let token = bytes.take_while(|byte| byte.is_ascii_alphanumeric() || b"-_+/.~%\\\0".contains(byte));
        token.zip(1..).filter(|(byte, _)| byte.is_ascii_alphanumeric()).last().map_or(0, |(_, count)| count)
    }
    let before = reach(bytes[..block.start].iter().rev().take(block.len()));
    block.start - before..block.end + reach(bytes[block.end..].iter().take(block.len()))
}

fn blocks(secret: &str) -> Vec<&[u8]> {
    let mut bits = vec![0.0; secret.len()];
    WORD.find_iter(secret).for_each(|word| bits[word.range()].fill(bits_per_character(word.as_str())));
    let public: Vec<_> =
        PUBLIC.captures_iter(secret).flat_map(|groups| groups.iter().skip(1).flatten().collect::<Vec<_>>()).collect();
    public.iter().for_each(|group| bits[group.range()].fill(0.0));

    let random = || bits.iter().copied().enumerate().filter(|(_, bits)| *bits > 0.0);
    // One more is cut from the end, which the others may not reach.
    let mut ends: Vec<_> =
        cut(random()).chain(cut(random().rev()).take(1).map(|(last, first)| (first, last))).collect();

    let characters: Vec<_> = WORD.find_iter(secret).flat_map(|word| word.range()).collect();
    let count = characters.len();
    if public.is_empty() && SHORT_SECRET.contains(&count) {
        let kept = (count - MAX_MISSING.min(count / 4)).max(SHORT_SECRET.start - 1);
        ends.extend([(characters[0], characters[kept - 1]), (characters[count - kept], characters[count - 1])]);
    }
    ends.into_iter().map(|(first, last)| &secret.as_bytes()[first..=last]).collect()
}

/// How random each character of a word is, with case ignored.
fn bits_per_character(word: &str) -> f32 {
    let alphabet: f32 = match word {
        _ if PLAIN_WORD.is_match(word) => 1.0,
        _ if word.bytes().all(|byte| byte.is_ascii_digit()) => 10.0,
        _ if word.bytes().all(|byte| byte.is_ascii_hexdigit()) => 16.0,
        _ => 36.0,
    };
    alphabet.log2()
}

/// From positions with their bits, the first and last position of each full block.
fn cut(mut characters: impl Iterator<Item = (usize, f32)>) -> impl Iterator<Item = (usize, usize)> {
    std::iter::from_fn(move || {
        let (first, mut sum) = characters.next()?;
        let (last, _) = characters.find(|(_, bits)| {
            sum += bits;
            sum >= BLOCK_BITS
        })?;
        Some((first, last))
    })
}

fn forms(block: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    // What looks like an escape in the block is read as one in an answer, unless it is escaped in its turn.
    let literal = block.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect();
    let base64 = base64_forms(block).map(|form| folded(form.as_bytes()));
    [literal, folded(block), hex(block).into_bytes()].into_iter().chain(base64)
}

fn folded(bytes: &[u8]) -> Vec<u8> {
    symbols(bytes).map(|(symbol, _)| symbol).collect()
}

/// The letters and digits, unescaped and in lower case, each with its place. Leaving out all else makes separators,
/// line breaks, UTF-16 and the two base64 alphabets all one.
fn symbols(bytes: &[u8]) -> impl Iterator<Item = (u8, Range<usize>)> {
    let mut rest = bytes;
    std::iter::from_fn(move || {
        loop {
            let (start, (first, after)) = (bytes.len() - rest.len(), rest.split_first()?);
            let byte;
            (byte, rest) = unescape(rest).unwrap_or((*first, after));
            if byte.is_ascii_alphanumeric() {
                return Some((byte.to_ascii_lowercase(), start..bytes.len() - rest.len()));
            }
        }
    })
}

/// The byte that an escape at the start stands for, and what follows it. A space stands for any that is no symbol.
fn unescape(bytes: &[u8]) -> Option<(u8, &[u8])> {
    let number = |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    match bytes {
        [b'%', b'2', b'5', high, low, rest @ ..] if let Some(byte) = number(&[*high, *low], 16) => Some((byte, rest)),
        [b'%', high, low, rest @ ..]
        | [b'\\', b'x', high, low, rest @ ..]
        | [b'\\', b'u', b'0', b'0', high, low, rest @ ..] => Some((number(&[*high, *low], 16)?, rest)),
        [b'\\', b'n' | b'r' | b't', rest @ ..] => Some((b' ', rest)),
        [b'&', rest @ ..] => {
            let end = rest.iter().take(8).position(|byte| *byte == b';')?;
            let byte = match &rest[..end] {
                [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
                [b'#', digits @ ..] => number(digits, 10)?,
                b"quot" | b"amp" | b"apos" | b"lt" | b"gt" => b' ',
                _ => return None,
            };
            Some((byte, &rest[end + 1..]))
        }
        _ => None,
    }
}
