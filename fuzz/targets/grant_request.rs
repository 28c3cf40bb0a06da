//! A grant request that is read once must be read again from what we write of it.

#![no_main]

use agnap::protocol::{GrantRequest, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(request) = parse::<GrantRequest>(bytes) {
        let written = serde_json::to_vec(&request).expect("a request is written");
        parse::<GrantRequest>(&written).expect("what is written is read");
    }
});
