//! Unguessable values.

use crate::clock;
use crate::proof::base64url;

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("nothing is safe without random bytes");
    bytes
}

/// 128 random bits as 22 base64url characters, fit for a nonce or a `jti`.
pub fn id() -> String {
    base64url(&bytes::<16>())
}

/// An [`id`] that starts with the time, so that the server adds it at the end of its index.
pub fn reservation_id() -> String {
    format!("{:011x}{}", clock::now().unix_timestamp_nanos() / 1_000_000, id())
}
