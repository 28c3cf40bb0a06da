//! Unguessable values.

use crate::proof::base64url;

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("AWS-LC aborts rather than fail to give random bytes");
    bytes
}

/// 128 random bits as 22 base64url characters, fit for a nonce, a `jti` or a reservation id.
pub fn id() -> String {
    base64url(&bytes::<16>())
}
