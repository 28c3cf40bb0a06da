//! Every bound on what access rights and calls may cost.

use std::cell::Cell;
use std::mem::DropGuard;

/// Arrays and objects nested in one JSON document.
pub const MAX_JSON_DEPTH: usize = 64;
/// Arrays and objects nested in one right, which leaves room for the message around it.
pub const MAX_RIGHT_DEPTH: usize = 48;
/// Digits in one JSON number, exponent included.
pub const MAX_NUMBER_DIGITS: usize = 1_000;
/// Digits in a decimal string, and in an amount that a ceiling sums.
pub const MAX_DECIMAL_DIGITS: usize = 28;
/// Rights in one access array.
pub const MAX_ITEMS: usize = 1_000;
/// Operations in one item.
pub const MAX_OPERATIONS: usize = 10_000;
/// Bytes in an operation's name.
pub const MAX_OPERATION_NAME: usize = 256;
/// Constraints in one access array, nested ones included.
pub const MAX_CONSTRAINTS: usize = 200_000;
/// Levels of constraints within constraints. One that stands directly on an argument is at level 1.
pub const MAX_NESTING: usize = 16;
/// Entries in one constraint's list.
pub const MAX_LIST: usize = 100_000;
/// Bytes in a currency.
pub const MAX_CURRENCY: usize = 64;
/// Globs in one `except`.
pub const MAX_EXCEPTIONS: usize = 256;
/// Bytes in one regex or glob.
pub const MAX_PATTERN_LENGTH: usize = 4_096;
/// The expanded size of all distinct regexes and globs in one access array: about one unit for each
/// literal byte or character range, with counted repetitions multiplied out.
pub const MAX_PATTERN_SIZE: u64 = 500_000;
/// Steps in one `covers` or `contains`. Past it the answer is no.
pub const MAX_WORK: u64 = 20_000_000;

/// What any check costs, so that many small ones add up.
const STEPS_PER_CHECK: u64 = 10;

thread_local! {
    /// What the checks within [`sharing_work`] have left.
    static SHARED: Cell<Option<u64>> = const { Cell::new(None) };
    /// Set within [`without_limits`].
    static LIFTED: Cell<bool> = const { Cell::new(false) };
}

/// Reads stored rights. They kept to the limits of the release that took them, which today's may be below.
#[cfg(feature = "server")]
pub(crate) fn without_limits<T>(read: impl FnOnce() -> T) -> T {
    let _restore = DropGuard::new(LIFTED.replace(true), |outer| LIFTED.set(outer));
    read()
}

/// Whether input of this size is refused.
pub(super) fn exceeds<N: PartialOrd>(size: N, limit: N) -> bool {
    size > limit && !LIFTED.get()
}

/// Runs `checks` with [`MAX_WORK`] steps for all of them together, in place of that many for each. So a request cannot
/// multiply the bound by its number of items.
pub fn sharing_work<T>(checks: impl FnOnce() -> T) -> T {
    let _restore = DropGuard::new(SHARED.replace(Some(MAX_WORK)), |outer| SHARED.set(outer));
    checks()
}

/// Counts steps down. A check that has run out answers no, whatever its parts answered.
#[derive(Debug)]
pub(super) struct Work {
    given: u64,
    left: Option<u64>,
}

impl Drop for Work {
    fn drop(&mut self) {
        let spent = STEPS_PER_CHECK + self.given - self.left.unwrap_or(0);
        SHARED.set(SHARED.get().map(|shared| shared.saturating_sub(spent)));
    }
}

impl Work {
    pub(super) fn new(steps: u64) -> Self {
        let given = SHARED.get().map_or(steps, |shared| shared.min(steps));
        Self { given, left: Some(given) }
    }

    /// All of `steps`, however little [`sharing_work`] has left: whether a right parses must not depend on that.
    pub(super) fn guaranteed(steps: u64) -> Self {
        Self { given: steps, left: Some(steps) }
    }

    /// Spends `steps`, and says whether that many were left.
    pub(super) fn spend(&mut self, steps: usize) -> bool {
        self.left = self.left.and_then(|left| left.checked_sub(steps as u64));
        self.left.is_some()
    }

    /// Whether one of `items` passes `test`. It stops when the steps run out.
    pub(super) fn any<T>(&mut self, items: &[T], test: impl Fn(&T, &mut Self) -> bool) -> bool {
        for item in items {
            if self.exhausted() {
                break;
            }
            if test(item, self) {
                return true;
            }
        }
        false
    }

    pub(super) fn give_up(&mut self) {
        self.left = None;
    }

    pub(super) fn exhausted(&self) -> bool {
        self.left.is_none()
    }
}
