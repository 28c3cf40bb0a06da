//! The bounds on long polls that this instance holds.

use std::collections::HashMap;

use parking_lot::Mutex;

/// Half of the default limit on requests in flight.
const MAX_HELD: usize = 4096;
const MAX_HELD_FOR_UNKNOWN_CLIENTS: usize = 2048;
/// A client needs one. The others are for polls whose connections were lost unnoticed.
const MAX_HELD_FOR_GRANT: usize = 4;

#[derive(Default)]
pub struct HeldPolls(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    all: usize,
    unknown_clients: usize,
    by_grant: HashMap<String, usize>,
}

pub struct HeldPoll<'a> {
    polls: &'a HeldPolls,
    grant: &'a str,
    is_unknown: bool,
}

impl HeldPolls {
    pub fn hold<'a>(&'a self, grant: &'a str, is_unknown: bool) -> Option<HeldPoll<'a>> {
        let mut counts = self.0.lock();
        if counts.all >= MAX_HELD
            || is_unknown && counts.unknown_clients >= MAX_HELD_FOR_UNKNOWN_CLIENTS
            || counts.by_grant.get(grant).is_some_and(|held| *held >= MAX_HELD_FOR_GRANT)
        {
            return None;
        }
        counts.all += 1;
        counts.unknown_clients += usize::from(is_unknown);
        *counts.by_grant.entry(grant.to_owned()).or_default() += 1;
        Some(HeldPoll { polls: self, grant, is_unknown })
    }

    pub fn count(&self) -> usize {
        self.0.lock().all
    }
}

impl Drop for HeldPoll<'_> {
    fn drop(&mut self) {
        let mut counts = self.polls.0.lock();
        counts.all -= 1;
        counts.unknown_clients -= usize::from(self.is_unknown);
        match counts.by_grant.get_mut(self.grant) {
            Some(held @ 2..) => *held -= 1,
            _ => _ = counts.by_grant.remove(self.grant),
        }
    }
}
