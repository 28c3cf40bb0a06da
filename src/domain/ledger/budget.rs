//! Budgets, and the arithmetic of charging and crediting them.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::counters::{Counter, Counters};
use crate::authority::{Call, Ceiling, Ceilings, Right, Window, add_exactly};
use crate::domain::{AllowancePath, Cause, Error, GrantId, ResourceServer, Rule, RuleItem, Txn};
use crate::protocol::{Timestamp, Usage};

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

    fn counter_name(&self, budget: u32) -> String {
        let kind = if self.is_amount { "total" } else { "calls" };
        format!("{budget} {kind} {} {}", self.per.map_or("ever", Window::name), self.key)
    }
}

impl Counters {
    /// A counter in the meter's window. One that another instance's clock has moved to a later window stays there,
    /// so skew frees nothing.
    fn counter(&self, name: &str, meter: &Meter) -> Counter {
        let current = self.counters.get(name).filter(|Counter(window, _)| *window >= meter.window);
        current.copied().unwrap_or(Counter(meter.window, Decimal::ZERO))
    }
}

/// The party whose ceilings a budget holds.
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
    if let Some(stored) = txn.get_for_update::<Counters>(&earlier) {
        txn.update(&BudgetOwner::Rule(rule).counters_id(), |own: &mut Counters| own.clone_from(&stored));
        txn.delete::<Counters>(&earlier);
    }
}

/// One budget: a node, an assertion item, a rule's item or a resource server's ceilings.
pub struct Budget<'a> {
    owner: BudgetOwner<'a>,
    /// A node's number. All of a rule's items share 0, so that editing the rule resets nothing.
    number: u32,
    ceilings: &'a Ceilings,
}

/// Every budget that a call on this path draws on.
pub fn budgets<'a>(path: &AllowancePath<'a>, server: Option<&'a ResourceServer>) -> Vec<Budget<'a>> {
    let mut budgets = Vec::new();
    for (grant, node) in &path.nodes {
        let owner = BudgetOwner::Grant(&grant.id);
        budgets.push(Budget { owner, number: node.number, ceilings: node.right.ceilings() });
        budgets.extend(node.shared_budgets.iter().map(|share| Budget {
            owner,
            number: share.number,
            ceilings: &share.ceilings,
        }));
    }
    let rule = path.rule.map(|(rule, item)| (BudgetOwner::Rule(rule), item.ceilings()));
    let server = server.map(|server| (BudgetOwner::ResourceServer(&server.id), &server.ceilings));
    budgets.extend(rule.into_iter().chain(server).map(|(owner, ceilings)| Budget { owner, number: 0, ceilings }));
    budgets
}

/// What one call was charged, kept so that it can be credited again.
#[derive(Clone, Debug, Default)]
pub struct Charge {
    pub meters: Vec<Meter>,
    /// By the id of its record: each counter, as a budget's number and a position in `meters`.
    pub counters: BTreeMap<String, Vec<(u32, usize)>>,
}

/// Why a call cannot be charged.
pub enum ChargeError<'a> {
    /// The call does not say, in a form that can be counted, how much it spends.
    Uncountable(String),
    Full {
        owner: BudgetOwner<'a>,
        ceiling: &'a Ceiling,
        used: Decimal,
        cost: Decimal,
    },
}

/// How many decimal places an amount may have. A sum holds 28 digits, so one finer amount would leave no room for
/// anybody's larger ones.
fn countable_places(ceiling: &Ceiling) -> u32 {
    const MAX_PLACES: u32 = 18;
    let whole_digits = ceiling.limit().trunc().mantissa().checked_ilog10().map_or(0, |power| power + 1);
    MAX_PLACES.max(ceiling.limit().scale()).min(Decimal::MAX_SCALE.saturating_sub(whole_digits))
}

/// Charges a call to every budget, or to none.
pub fn charge<'a>(txn: &mut Txn, budgets: &[Budget<'a>], call: &Call) -> Result<Charge, ChargeError<'a>> {
    // A node counts all that is counted on its path, and its calls in any case: a later narrowing keeps its usage.
    let mut meters = vec![Meter::new(&call.operation, false, None, txn.now, Decimal::ONE)];
    for ceiling in budgets.iter().flat_map(|budget| budget.ceilings.on(&call.operation)) {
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
    let mut exceeded = None;
    for budget in budgets {
        let mut ceilings = budget.ceilings.on(&call.operation).peekable();
        // A rule or resource server without a ceiling here is left alone, so that its tasks do not wait on each other.
        let counts_all = matches!(budget.owner, BudgetOwner::Grant(_));
        if !counts_all && ceilings.peek().is_none() {
            continue;
        }
        let ceilings: Vec<_> = ceilings.collect();
        let id = budget.owner.counters_id();
        let stored = txn.get_for_update::<Counters>(&id).unwrap_or_default();
        let charged = counters.entry(id).or_default();
        for (position, meter) in meters.iter().enumerate() {
            let ceiling = ceilings.iter().copied().find(|ceiling| meter.measures(ceiling));
            if (counts_all || ceiling.is_some()) && !charged.contains(&(budget.number, position)) {
                charged.push((budget.number, position));
            }
            let Some(ceiling) = ceiling else { continue };
            let Counter(_, used) = stored.counter(&meter.counter_name(budget.number), meter);
            if add_exactly(used, meter.cost).is_none_or(|total| total > ceiling.limit()) {
                // The loop goes on, so that the store learns of all the counters in one run.
                exceeded.get_or_insert(ChargeError::Full { owner: budget.owner, ceiling, used, cost: meter.cost });
            }
        }
    }
    if let Some(exceeded) = exceeded {
        return Err(exceeded);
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

    /// Changes each charged counter. Unless it `may_create` records, it passes over one that has gone with its rule.
    fn adjust(&self, txn: &mut Txn, may_create: bool, change: impl Fn(Counter, &Meter) -> Option<Counter>) {
        for (id, counters) in &self.counters {
            if !may_create && txn.get_for_update::<Counters>(id).is_none() {
                continue;
            }
            let meters = counters.iter().filter_map(|(budget, meter)| Some((*budget, self.meters.get(*meter)?)));
            txn.update(id, |stored: &mut Counters| {
                for (budget, meter) in meters {
                    let name = meter.counter_name(budget);
                    let changed = change(stored.counter(&name, meter), meter);
                    stored.counters.extend(changed.map(|counter| (name, counter)));
                }
            });
        }
    }
}

/// For each ceiling on the operations of `right`, the budget with the least room.
pub fn usage(txn: &mut Txn, budgets: &[Budget], right: &Right, item: usize) -> Vec<Usage> {
    let mut tightest: BTreeMap<String, Usage> = BTreeMap::new();
    for budget in budgets {
        let mut stored = None;
        for ceiling in budget.ceilings.iter().filter(|ceiling| right.names_operation(ceiling.operation())) {
            let stored =
                stored.get_or_insert_with(|| txn.get::<Counters>(&budget.owner.counters_id()).unwrap_or_default());
            let meter = Meter::of(ceiling, txn.now, Decimal::ZERO);
            let Counter(_, used) = stored.counter(&meter.counter_name(budget.number), &meter);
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
        let budget = Budget { owner: BudgetOwner::Rule(rule), number: 0, ceilings: item.right.ceilings() };
        usage(txn, &[budget], &item.right, position)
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
    txn.update(&BudgetOwner::Rule(rule).counters_id(), |stored: &mut Counters| {
        let Counter(window, made) = stored.counter(COUNTER, &meter);
        if made >= limit.into() {
            let description = format!("the standing rule `{}` allows {limit} requests a minute", rule.name);
            return Err(Error::new(Cause::RateLimited, description));
        }
        stored.counters.insert(COUNTER.to_owned(), Counter(window, made + Decimal::ONE));
        Ok(())
    })
}

/// Counts ceilings of a rule or a resource server as reached, in their current windows.
pub fn exhaust(txn: &mut Txn, owner: BudgetOwner, ceilings: &Ceilings) {
    for ceiling in ceilings.iter() {
        let meter = Meter::of(ceiling, txn.now, Decimal::ZERO);
        txn.update(&owner.counters_id(), |stored: &mut Counters| {
            let Counter(window, used) = stored.counter(&meter.counter_name(0), &meter);
            stored.counters.insert(meter.counter_name(0), Counter(window, used.max(ceiling.limit())));
        });
    }
}
