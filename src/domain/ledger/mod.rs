//! Counters, and the arithmetic of charging and crediting them.

pub mod admission;
pub mod repeats;
pub mod reservation;
pub mod reserve;
pub mod settlement;

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::Txn;
use super::audit::denials::CountedDenials;
use super::directory::{ResourceServer, Rule, RuleItem};
use super::grant::chain::AllowancePath;
use super::ids::GrantId;
use super::txn::{Lock, Record, Table};
use crate::authority::{Call, Ceiling, Ceilings, Right, Window, add_exactly};
use crate::domain::error::{Cause, Error};
use crate::protocol::{Timestamp, Usage};

/// The counters of one grant, rule or resource server.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// By account and meter.
    pub counters: BTreeMap<String, Counter>,
    /// On a root grant.
    pub tree: Option<TaskStats>,
}

#[derive(Clone, Debug, Default)]
pub struct TaskStats {
    /// The length of the audit chain, and the digest of its last chain.
    pub entries: u64,
    pub head: Option<String>,
    /// Grants below the root.
    pub descendants: u64,
    /// Calls whose outcome is unknown.
    pub unknown: u64,
    pub posture: AbuseSignals,
    /// How many reservations are unsettled, by the second of their deadline.
    pub unsettled: BTreeMap<i64, u64>,
    pub refusals: Option<CountedDenials>,
}

impl TaskStats {
    pub fn count_unsettled(&mut self, deadline: Timestamp, change: i64) {
        let count = self.unsettled.entry(deadline.seconds()).or_default();
        *count = count.saturating_add_signed(change);
        self.unsettled.retain(|_, count| *count > 0);
    }

    pub fn has_counted_denials(&self) -> bool {
        self.refusals.as_ref().is_some_and(|refusals| !refusals.counted.is_empty())
    }

    pub fn may_have_overdue(&self, now: Timestamp) -> bool {
        self.unsettled.first_key_value().is_some_and(|(deadline, _)| *deadline <= now.seconds())
    }
}

/// Signs that something in a tree misbehaves. They are shown to its owner, and decide nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AbuseSignals {
    /// Calls that were refused.
    pub denials: u64,
    /// Those among them that repeated an earlier call.
    pub replays: u64,
    /// Calls to this server with one of the tree's tokens and a bad or reused signature.
    pub failed_proofs: u64,
}

impl Record for Counters {
    const TABLE: Table = Table::Counters;

    fn lock(id: &str) -> Lock {
        if id.contains(':') { Lock::new(Table::Counters, id) } else { Lock::tree(id) }
    }
}

/// Changes the figures of this grant's tree.
pub fn update_task<T>(txn: &mut Txn, grant: &GrantId, change: impl FnOnce(&mut TaskStats) -> T) -> T {
    txn.update(grant.root(), |tally: &mut Counters| change(tally.tree.get_or_insert_default()))
}

pub fn task_stats(txn: &mut Txn, grant: &GrantId) -> TaskStats {
    txn.get_for_update::<Counters>(grant.root()).and_then(|tally| tally.tree.clone()).unwrap_or_default()
}

/// The start of a window, in seconds since 1970 (0 for no window), and what was spent in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counter(pub i64, pub Decimal);

/// What is counted: an operation's calls or one argument's total, in one window.
#[derive(Clone, Debug)]
pub struct Meter {
    /// A ceiling's key.
    pub key: String,
    pub is_amount: bool,
    pub per: Option<Window>,
    pub window: i64,
    pub cost: Decimal,
}

impl Meter {
    fn new(key: &str, is_amount: bool, per: Option<Window>, now: Timestamp, cost: Decimal) -> Self {
        let window = per.map_or(0, |per| per.start(now.date_time()).unix_timestamp());
        Self { key: key.to_owned(), is_amount, per, window, cost }
    }

    fn of(ceiling: &Ceiling, now: Timestamp, cost: Decimal) -> Self {
        Self::new(ceiling.key(), ceiling.argument().is_some(), ceiling.per(), now, cost)
    }

    fn measures(&self, ceiling: &Ceiling) -> bool {
        (self.key.as_str(), self.is_amount, self.per) == (ceiling.key(), ceiling.argument().is_some(), ceiling.per())
    }

    fn counter_name(&self, account: u32) -> String {
        let kind = if self.is_amount { "total" } else { "calls" };
        format!("{account} {kind} {} {}", self.per.map_or("ever", Window::name), self.key)
    }
}

impl Counters {
    /// A counter that another instance's clock has moved to a later window stays there, so skew frees nothing.
    fn counter(&self, name: &str, meter: &Meter) -> Counter {
        let current = self.counters.get(name).filter(|Counter(window, _)| *window >= meter.window);
        current.copied().unwrap_or(Counter(meter.window, Decimal::ZERO))
    }
}

/// Whose ceiling it is.
#[derive(Clone, Copy)]
pub enum BudgetOwner<'a> {
    Grant(&'a GrantId),
    Rule(&'a Rule),
    ResourceServer(&'a str),
}

impl BudgetOwner<'_> {
    pub fn counters_id(self) -> String {
        match self {
            Self::Grant(id) => id.to_string(),
            Self::Rule(rule) => format!("rule:{}/{}/{}", rule.owner, rule.name, rule.budget),
            Self::ResourceServer(id) => format!("resource_server:{id}"),
        }
    }
}

/// Gives a rule that returns to the configuration file what format 1 counted under its name alone.
pub fn adopt_format_1_counters(txn: &mut Txn, rule: &Rule) {
    let earlier = format!("rule:{}", rule.name);
    if let Some(tally) = txn.get_for_update::<Counters>(&earlier) {
        txn.put::<Counters>(&BudgetOwner::Rule(rule).counters_id(), tally);
        txn.delete::<Counters>(&earlier);
    }
}

/// One budget: a node, an assertion item, a rule's item or a resource server's ceilings.
pub struct Budget<'a> {
    holder: BudgetOwner<'a>,
    /// A node's number. All of a rule's items share 0, so that editing the rule resets nothing.
    number: u32,
    ceilings: &'a Ceilings,
}

/// Every budget that a call on this path draws on.
pub fn accounts<'a>(path: &AllowancePath<'a>, server: Option<&'a ResourceServer>) -> Vec<Budget<'a>> {
    let mut accounts = Vec::new();
    for (grant, node) in &path.nodes {
        let holder = BudgetOwner::Grant(&grant.id);
        accounts.push(Budget { holder, number: node.number, ceilings: node.right.ceilings() });
        accounts.extend(node.shares.iter().map(|share| Budget {
            holder,
            number: share.number,
            ceilings: &share.ceilings,
        }));
    }
    let rule = path.rule.map(|(rule, item)| (BudgetOwner::Rule(rule), item.ceilings()));
    let server = server.map(|server| (BudgetOwner::ResourceServer(&server.id), &server.ceilings));
    accounts.extend(rule.into_iter().chain(server).map(|(holder, ceilings)| Budget { holder, number: 0, ceilings }));
    accounts
}

/// What one call was charged, kept so that it can be credited again.
#[derive(Clone, Debug, Default)]
pub struct Charge {
    pub meters: Vec<Meter>,
    /// By tally: each counter, as an account's number and a position in `meters`.
    pub counters: BTreeMap<String, Vec<(u32, usize)>>,
}

pub enum ChargeError<'a> {
    /// The call does not say, in a form that can be counted, how much it spends.
    Uncountable(String),
    Full {
        holder: BudgetOwner<'a>,
        ceiling: &'a Ceiling,
        used: Decimal,
        cost: Decimal,
    },
}

/// A sum holds 28 digits. One finer amount would leave no room for anybody's larger ones.
fn countable_places(ceiling: &Ceiling) -> u32 {
    const MAX_PLACES: u32 = 18;
    let whole_digits = ceiling.limit().trunc().mantissa().checked_ilog10().map_or(0, |power| power + 1);
    MAX_PLACES.max(ceiling.limit().scale()).min(Decimal::MAX_SCALE.saturating_sub(whole_digits))
}

/// Charges a call to every account, or to none.
pub fn charge<'a>(txn: &mut Txn, accounts: &[Budget<'a>], call: &Call) -> Result<Charge, ChargeError<'a>> {
    // A node counts all that is counted on its path, and its calls in any case: a later narrowing keeps its usage.
    let mut meters = vec![Meter::new(&call.operation, false, None, txn.now, Decimal::ONE)];
    for ceiling in accounts.iter().flat_map(|account| account.ceilings.on(&call.operation)) {
        let cost = ceiling.cost(call).map_err(|denial| ChargeError::Uncountable(denial.to_string()))?;
        let places = countable_places(ceiling);
        if cost.normalize().scale() > places {
            return Err(ChargeError::Uncountable(format!(
                "`{}` is counted to {places} decimal places at most",
                ceiling.key()
            )));
        }
        if !meters.iter().any(|meter| meter.measures(ceiling)) {
            meters.push(Meter::of(ceiling, txn.now, cost));
        }
    }

    let mut counters: BTreeMap<String, Vec<(u32, usize)>> = BTreeMap::new();
    let mut shortfall = None;
    for account in accounts {
        let mut ceilings = account.ceilings.on(&call.operation).peekable();
        // A rule or resource server without a ceiling here is left alone, so that its trees do not wait on each other.
        let counts_all = matches!(account.holder, BudgetOwner::Grant(_));
        if !counts_all && ceilings.peek().is_none() {
            continue;
        }
        let ceilings: Vec<_> = ceilings.collect();
        let id = account.holder.counters_id();
        let tally = txn.get_for_update::<Counters>(&id).unwrap_or_default();
        let charged = counters.entry(id).or_default();
        for (position, meter) in meters.iter().enumerate() {
            let ceiling = ceilings.iter().copied().find(|ceiling| meter.measures(ceiling));
            if (counts_all || ceiling.is_some()) && !charged.contains(&(account.number, position)) {
                charged.push((account.number, position));
            }
            let Some(ceiling) = ceiling else { continue };
            let Counter(_, used) = tally.counter(&meter.counter_name(account.number), meter);
            if add_exactly(used, meter.cost).is_none_or(|total| total > ceiling.limit()) {
                // The loop goes on, so that the store learns of all the tallies in one run.
                shortfall.get_or_insert(ChargeError::Full { holder: account.holder, ceiling, used, cost: meter.cost });
            }
        }
    }
    if let Some(shortfall) = shortfall {
        return Err(shortfall);
    }
    let charge = Charge { meters, counters };
    charge.adjust(txn, true, |counter, meter| Some(Counter(counter.0, counter.1.saturating_add(meter.cost))));
    Ok(charge)
}

impl Charge {
    /// Gives back `refund` of each meter, to the window that was charged. A window that is over needs nothing back.
    pub fn credit(&self, txn: &mut Txn, refund: impl Fn(&Meter) -> Decimal) {
        if self.meters.iter().all(|meter| refund(meter).is_zero()) {
            return;
        }
        self.adjust(txn, false, |Counter(window, used), meter| {
            let left =
                add_exactly(used, -refund(meter)).filter(|left| window == meter.window && *left >= Decimal::ZERO);
            left.map(|left| Counter(window, left))
        });
    }

    /// Unless it `may_create` tallies, it passes over one that has gone with its rule.
    fn adjust(&self, txn: &mut Txn, may_create: bool, change: impl Fn(Counter, &Meter) -> Option<Counter>) {
        for (id, counters) in &self.counters {
            if !may_create && txn.get_for_update::<Counters>(id).is_none() {
                continue;
            }
            let meters = counters.iter().filter_map(|(account, meter)| Some((*account, self.meters.get(*meter)?)));
            txn.update(id, |tally: &mut Counters| {
                for (account, meter) in meters {
                    let name = meter.counter_name(account);
                    let changed = change(tally.counter(&name, meter), meter);
                    tally.counters.extend(changed.map(|counter| (name, counter)));
                }
            });
        }
    }
}

/// For each ceiling on the operations of `right`, the account with the least room.
pub fn usage(txn: &mut Txn, accounts: &[Budget], right: &Right, item: usize) -> Vec<Usage> {
    let mut tightest: BTreeMap<String, Usage> = BTreeMap::new();
    for account in accounts {
        let mut tally = None;
        for ceiling in account.ceilings.iter().filter(|ceiling| right.names_operation(ceiling.operation())) {
            let tally =
                tally.get_or_insert_with(|| txn.get::<Counters>(&account.holder.counters_id()).unwrap_or_default());
            let meter = Meter::of(ceiling, txn.now, Decimal::ZERO);
            let Counter(_, used) = tally.counter(&meter.counter_name(account.number), &meter);
            let left = ceiling.limit().saturating_sub(used).max(Decimal::ZERO);
            let name = meter.counter_name(0);
            if tightest.get(&name).is_none_or(|other| left < other.left) {
                let currency = ceiling.currency().map(str::to_owned);
                let (key, per, limit) = (meter.key, ceiling.per(), ceiling.limit());
                tightest.insert(name, Usage { item, key, per, currency, limit, used, left });
            }
        }
    }
    tightest.into_values().collect()
}

/// What all the tasks of a rule have spent of its ceilings.
pub fn rule_usage(txn: &mut Txn, rule: &Rule) -> Vec<Usage> {
    let of_item = |(position, item): (usize, &RuleItem)| {
        let account = Budget { holder: BudgetOwner::Rule(rule), number: 0, ceilings: item.right.ceilings() };
        usage(txn, &[account], &item.right, position)
    };
    rule.items.iter().enumerate().flat_map(of_item).collect()
}

/// Deletes a removed rule's counters, unless the rule may come back with the configuration file.
pub fn forget_rule(txn: &mut Txn, rule: &Rule) {
    if rule.budget != 0 {
        txn.erase::<Counters>(&BudgetOwner::Rule(rule).counters_id());
    }
}

/// Counts a grant request against its rule's own rate, if the rule has one.
pub fn count_request(txn: &mut Txn, rule: &Rule) -> Result<(), Error> {
    const COUNTER: &str = "requests";
    let Some(limit) = rule.requests_per_minute else { return Ok(()) };
    let meter = Meter::new("", false, Some(Window::Minute), txn.now, Decimal::ONE);
    txn.update(&BudgetOwner::Rule(rule).counters_id(), |tally: &mut Counters| {
        let Counter(window, made) = tally.counter(COUNTER, &meter);
        if made >= limit.into() {
            let description = format!("the standing rule `{}` allows {limit} requests a minute", rule.name);
            return Err(Error::new(Cause::RateLimited, description));
        }
        tally.counters.insert(COUNTER.to_owned(), Counter(window, made + Decimal::ONE));
        Ok(())
    })
}

/// Counts ceilings of a rule or a resource server as reached, in their current windows.
pub fn exhaust(txn: &mut Txn, holder: BudgetOwner, ceilings: &Ceilings) {
    for ceiling in ceilings.iter() {
        let meter = Meter::of(ceiling, txn.now, Decimal::ZERO);
        txn.update(&holder.counters_id(), |tally: &mut Counters| {
            let Counter(window, used) = tally.counter(&meter.counter_name(0), &meter);
            tally.counters.insert(meter.counter_name(0), Counter(window, used.max(ceiling.limit())));
        });
    }
}
