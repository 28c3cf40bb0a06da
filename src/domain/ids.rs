//! Grant ids, and the secrets that are derived from a seed.

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::proof::base64url;
use crate::protocol::Timestamp;

/// Every token starts with this, so that scanners and our own logs can tell one.
pub const TOKEN_PREFIX: &str = "agnap_";
/// Crockford's base 32, which sorts like the numbers that it spells.
const ID_ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const TIME_CHARS: usize = 9;
const ID_CHARS: usize = 24;

/// Spells the low five bits of a number in an alphabet.
pub fn symbol(alphabet: &[u8; 32], number: u8) -> char {
    char::from(alphabet[usize::from(number % 32)])
}

/// A grant's id. It starts with the time, so that new rows go at the end of an index. Below the root it ends in the
/// root's id, so that a task can be locked before anything is read.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Deref, derive_more::Display)]
#[serde(transparent)]
#[deref(forward)]
pub struct GrantId(String);

impl GrantId {
    pub fn new(now: Timestamp, seed: &Seed, parent: Option<&GrantId>) -> Self {
        let time = (0..TIME_CHARS).rev().map(|place| (now.millis() >> (5 * place)).to_le_bytes()[0]);
        let symbols = time.chain(seed.derive("grant id")).take(ID_CHARS).map(|number| symbol(ID_ALPHABET, number));
        Self(symbols.chain(parent.map_or("", |parent| Self::root_of(parent)).chars()).collect())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let well_formed =
            [ID_CHARS, 2 * ID_CHARS].contains(&text.len()) && text.bytes().all(|byte| ID_ALPHABET.contains(&byte));
        well_formed.then(|| Self(text.to_owned()))
    }

    pub fn root_of(id: &str) -> &str {
        id.get(id.len().saturating_sub(ID_CHARS)..).unwrap_or(id)
    }

    pub fn root_id(&self) -> Self {
        Self(self.root().to_owned())
    }

    pub fn root(&self) -> &str {
        Self::root_of(self)
    }
}

/// Secret bytes from which unrelated values are derived, one for each purpose.
#[derive(Clone, Copy)]
pub struct Seed([u8; 32]);

impl Seed {
    pub fn new(random: [u8; 32]) -> Self {
        Self(random)
    }

    /// A seed that only the holder of `secret` can make again, though `salt` is stored.
    pub fn from_secret(secret: &str, salt: &str) -> Self {
        Self(Self(crate::proof::sha256(secret.as_bytes())).derive(salt))
    }

    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        let mut context = Context::new(&SHA256);
        context.update(&self.0);
        context.update(purpose.as_bytes());
        let mut bytes = [0; 32];
        bytes.copy_from_slice(context.finish().as_ref());
        bytes
    }

    /// A derived value of 192 bits, in base64url.
    pub fn text(&self, purpose: &str) -> String {
        base64url(&self.derive(purpose)[..24])
    }
}
