//! The server against a simple model, over random trees and random orders of events.
//!
//! In the model each grant holds one item. A budget is a set of repositories with a limit on calls and on amount, and
//! what it has spent is summed afresh, each time, from the list of calls.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::outcome;
use crate::support::{Database, Held, World, new_key, on_both};

const REPOSITORIES: [&str; 3] = ["a", "b", "c"];
const RULE: Item = Item { repositories: 0b111, calls: Some(40), total: Some(100) };

#[derive(Clone, Copy, Debug, PartialEq)]
struct Item {
    /// One bit for each of [`REPOSITORIES`].
    repositories: u8,
    calls: Option<u32>,
    total: Option<u32>,
}

fn lower(a: Option<u32>, b: Option<u32>) -> Option<u32> {
    a.into_iter().chain(b).min()
}

impl Item {
    fn access(self) -> Value {
        let repositories: Vec<_> =
            (0..3).filter(|bit| self.repositories >> bit & 1 == 1).map(|bit| REPOSITORIES[bit]).collect();
        let arguments = json!({"repository": {"one_of": repositories}, "amount": {"range": {"min": "0"}}});
        let mut item = json!({"type": "agent_operation", "operations": {"payment.create": arguments}});
        self.calls.inspect(|calls| item["ceilings"]["payment.create"] = json!({"calls": calls}));
        self.total.inspect(|total| item["ceilings"]["payment.create.amount"] = json!({"total": total.to_string()}));
        json!([item])
    }

    fn contains(self, child: Self) -> bool {
        let within = |own: Option<u32>, childs: Option<u32>| own.zip(childs).is_none_or(|(own, childs)| childs <= own);
        child.repositories & !self.repositories == 0
            && within(self.calls, child.calls)
            && within(self.total, child.total)
    }

    fn under(self, above: Self) -> Self {
        Self { calls: lower(self.calls, above.calls), total: lower(self.total, above.total), ..self }
    }
}

struct Budget {
    item: Item,
    above: Option<usize>,
}

struct Grant {
    held: Held,
    budget: usize,
    parent: Option<usize>,
    is_ask: bool,
    ended: bool,
    /// Tokens that were rotated, or that no longer fit.
    void_tokens: Vec<String>,
}

struct Call {
    decision: Value,
    root: usize,
    budget: usize,
    repository: usize,
    amount: u32,
    spent: u32,
    state: &'static str,
}

struct Run {
    world: World,
    random: StdRng,
    /// The first is the rule's.
    budgets: Vec<Budget>,
    grants: Vec<Grant>,
    calls: Vec<Call>,
    seen: BTreeMap<String, usize>,
}

impl Run {
    fn path(&self, budget: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(budget), |budget| self.budgets[*budget].above)
    }

    fn line(&self, grant: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(grant), |grant| self.grants[*grant].parent)
    }

    fn is_live(&self, grant: usize) -> bool {
        self.line(grant).all(|grant| !self.grants[grant].ended)
    }

    fn issued(&self, budget: usize) -> Item {
        self.path(budget).fold(self.budgets[budget].item, |item, above| item.under(self.budgets[above].item))
    }

    fn has_room(&self, budget: usize, amount: u32) -> bool {
        let counted = || {
            self.calls
                .iter()
                .filter(|call| call.state != "released" && self.path(call.budget).any(|above| above == budget))
        };
        let item = self.budgets[budget].item;
        item.calls.is_none_or(|calls| counted().count() < calls as usize)
            && item.total.is_none_or(|total| counted().map(|call| call.spent).sum::<u32>() + amount <= total)
    }

    fn note(&mut self, what: &str) {
        *self.seen.entry(what.to_owned()).or_default() += 1;
    }

    /// Mostly an item within `above`.
    fn item_near(&mut self, above: Item) -> Item {
        let random = &mut self.random;
        let (some, stray) = (random.random_range(1..8) | random.random_range(0..8), random.random_bool(0.1));
        let repositories = if stray {
            some
        } else {
            Some(some & above.repositories).filter(|set| *set != 0).unwrap_or(above.repositories)
        };
        let mut limit = |above: Option<u32>| {
            random.random_bool(0.5).then(|| random.random_range(1..=above.unwrap_or(20) + u32::from(stray) * 5))
        };
        Item { repositories, calls: limit(above.calls), total: limit(above.total) }
    }

    fn add(&mut self, held: Held, item: Item, above: Option<usize>, parent: Option<usize>, is_ask: bool) {
        self.budgets.push(Budget { item, above });
        let budget = self.budgets.len() - 1;
        assert_eq!(held.response["access_token"]["access"], self.issued(budget).access());
        self.grants.push(Grant { held, budget, parent, is_ask, ended: false, void_tokens: Vec::new() });
    }

    async fn new_root(&mut self) {
        let item = self.item_near(RULE);
        let held = self.world.bot_grant(&item.access()).await;
        // What does not fit the rule is approved by hand, and stands alone.
        let item = if RULE.contains(item) { item } else { Item { total: item.total.or(Some(30)), ..item } };
        let held = if RULE.contains(item) { held } else { self.world.bot_grant(&item.access()).await };
        self.add(held, item, RULE.contains(item).then_some(0), None, false);
    }

    async fn delegate(&mut self, parent: usize) {
        let above = self.grants[parent].budget;
        let (item, key) = (self.item_near(self.issued(above)), new_key());
        let held = &self.grants[parent].held;
        let delegation = held.delegation(&held.assertion_claims(&self.world, &key, &item.access()));
        let reply = self.world.grant_request(&key, &item.access(), delegation).send().await;
        if self.is_live(parent) && !self.grants[parent].is_ask && self.issued(above).contains(item) {
            self.add(Held { key, response: reply.ok() }, item, Some(above), Some(parent), false);
            self.note("child");
        } else {
            reply.refused("request_denied");
            self.note("child refused");
        }
    }

    async fn ask(&mut self, asker: usize) {
        if self.is_live(asker) && !self.grants[asker].is_ask {
            let item = Item { total: Some(9), ..self.item_near(Item { calls: Some(3), ..RULE }) };
            let mut held = self.grants[asker].held.ask(&self.world, &item.access()).await;
            held.approve_if_pending(&self.world).await;
            self.add(held, item, None, Some(asker), true);
            self.note("ask");
        }
    }

    async fn narrow(&mut self, grant: usize) {
        let budget = self.grants[grant].budget;
        let (before, item) = (self.issued(budget), self.item_near(self.issued(budget)));
        if !before.contains(item) {
            return;
        }
        let old_token = self.grants[grant].held.token().to_owned();
        let reply = self.grants[grant].held.modify(&self.world, &item.access()).await;
        if !self.is_live(grant) {
            reply.refused("invalid_continuation");
        } else if item.under(before) != before {
            let narrowed = item.under(self.budgets[budget].item);
            self.budgets[budget].item = narrowed;
            assert_eq!(reply.ok()["access_token"]["access"], self.issued(budget).access());
            self.grants[grant].void_tokens.push(old_token);
            for child in self.grants.iter_mut().filter(|child| child.parent == Some(grant) && !child.is_ask) {
                child.ended |= !narrowed.contains(self.budgets[child.budget].item);
            }
            self.note("narrowed");
        }
    }

    async fn rotate(&mut self, grant: usize) {
        let old_token = self.grants[grant].held.token().to_owned();
        let reply = self.grants[grant].held.rotate(&self.world).await;
        assert_eq!(reply.status == 200, self.is_live(grant), "{}", reply.text);
        self.grants[grant].void_tokens.push(old_token);
        self.note("rotated");
    }

    async fn end(&mut self, grant: usize) {
        if self.random.random() {
            self.world.revoke(self.grants[grant].held.id()).await
        } else {
            drop(self.grants[grant].held.cancel(&self.world).await)
        }
        self.grants[grant].ended = true;
        self.note("ended");
    }

    async fn reserve(&mut self, grant: usize) {
        let (repository, amount) = (self.random.random_range(0..3), self.random.random_range(0..6));
        let Grant { held, budget, void_tokens, .. } = &self.grants[grant];
        let (budget, root) = (*budget, self.line(grant).last().unwrap());
        let void = void_tokens.last().filter(|_| self.random.random_bool(0.1));
        let is_twin = |call: &Call| {
            (call.state, call.root, call.repository, call.amount) == ("unknown", root, repository, amount)
        };
        let expected = match () {
            () if void.is_some() || !self.is_live(grant) => "invalid_token",
            () if self.budgets[budget].item.repositories >> repository & 1 == 0 => "insufficient_access",
            () if self.calls.iter().any(is_twin) => "duplicate_call",
            () if !self.path(budget).all(|budget| self.has_room(budget, amount)) => "ceiling_reached",
            () => "allow",
        };
        let arguments = json!({"repository": REPOSITORIES[repository], "amount": amount});
        let decision = self.world.reserve(void.map_or(held.token(), String::as_str), "payment.create", arguments).await;
        assert_eq!(outcome(&decision), expected, "{decision}");
        if expected == "allow" {
            self.calls.push(Call { decision, root, budget, repository, amount, spent: amount, state: "reserved" });
        }
        self.note(expected);
    }

    async fn settle(&mut self) {
        let recent = self.calls.len().saturating_sub(self.random.random_range(1..8));
        let Some(call) = self.calls.get_mut(recent) else { return };
        let outcome = ["used", "released", "unknown"][self.random.random_range(0..3)];
        let mut settlement = json!({"reservation": call.decision["reservation"], "outcome": outcome});
        let spent = if outcome == "used" { self.random.random_range(0..=call.amount) } else { call.amount };
        if outcome == "used" {
            settlement["totals"] = json!({"payment.create.amount": spent.to_string()});
        }
        if ["reserved", "unknown"].contains(&call.state) {
            (call.state, call.spent) = (outcome, spent);
        }
        let settled = self.world.as_server("tools", "settle", json!({"settlements": [settlement]})).send().await.ok();
        assert_eq!(settled["settlements"][0]["state"], call.state);
        self.note(outcome);
    }

    async fn step(&mut self) {
        // Mostly a live grant, and of those mostly a recent one, so that trees grow deep.
        let any = self.random.random_bool(0.1);
        let candidates: Vec<_> = (0..self.grants.len()).filter(|grant| any || self.is_live(*grant)).collect();
        if candidates.is_empty() {
            return self.new_root().await;
        }
        let grant = candidates
            [self.random.random_range(0..candidates.len()).max(self.random.random_range(0..candidates.len()))];
        match self.random.random_range(0..100) {
            0..2 => self.new_root().await,
            2..16 => self.delegate(grant).await,
            16..18 => self.ask(grant).await,
            18..24 => self.narrow(grant).await,
            24..28 => self.rotate(grant).await,
            28..30 => self.end(grant).await,
            30..45 => self.settle().await,
            _ => self.reserve(grant).await,
        }
    }
}

async fn run(database: Database, seed: u64) -> BTreeMap<String, usize> {
    let config = format!("reservation_timeout_seconds = 9999\n{}{}", World::PARTIES, World::rule(&RULE.access()));
    let mut run = Run {
        world: World::with_config(database, &config).await,
        random: StdRng::seed_from_u64(seed),
        budgets: vec![Budget { item: RULE, above: None }],
        grants: Vec::new(),
        calls: Vec::new(),
        seen: BTreeMap::new(),
    };
    for step in 0..300 {
        run.step().await;
        if step % 100 == 50 {
            run.world.restart().await;
        }
    }
    for (index, grant) in run.grants.iter().enumerate() {
        assert_eq!(run.world.is_active(grant.held.token()).await, run.is_live(index), "seed {seed}, grant {index}");
    }
    run.seen
}

on_both! {
    /// Promises 5 to 8.
    async fn the_ledger_agrees_with_a_simple_model(database) {
        let mut seen = BTreeMap::<String, usize>::new();
        for seed in 0..6 {
            run(database, seed).await.into_iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
        }
        assert!(seen.len() == 14 && seen.values().all(|count| *count >= 10) && seen["allow"] >= 200, "{seen:?}");
    }
}
