//! `[parent, child, arguments]`. Rights survive storage, and a parent covers every call of a child that it contains.

#![no_main]

use agnap::authority::{Call, Right, json};
use serde_json::Value;
use time::OffsetDateTime;

fn stored(right: &Right) -> Right {
    serde_json::from_str(&serde_json::to_string(right).expect("a right is written")).expect("what is written is read")
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(Value::Array(parts)) = json::parse(bytes) else { return };
    let [parent, child, Value::Object(arguments)] = &parts[..] else { return };
    let (Ok(parent), Ok(child)) = (Right::from_json(parent), Right::from_json(child)) else { return };
    assert_eq!(stored(&child), child);
    let issued = stored(&child.under(parent.validity(), parent.ceilings()));
    issued.describe();
    let contained = parent.contains(&child).map_err(|wider| wider.to_string()).is_ok();
    for operation in child.operations() {
        let (call, now) = (Call { operation: operation.to_owned(), arguments: arguments.clone() }, OffsetDateTime::UNIX_EPOCH);
        let covered = issued.covers(&call, now).map_err(|denial| denial.to_string()).is_ok();
        assert!(!(contained && covered) || parent.covers(&call, now).is_ok());
    }
});
