//! The product's promises, checked from commands and answers alone, so that a fault in the domain shows too.

use std::collections::{BTreeMap, BTreeSet};

use super::commands::{Answer, Command, RULES};
use super::model::{AuditLog, Moment, Request, Run};
use crate::protocol::audit::Verifier;
use crate::protocol::{Jwks, ReservationState};

struct Grant {
    parent: Option<String>,
    rule: usize,
    ceiling: u32,
    spent: u32,
    requested_at: Moment,
    revoked_at: Option<Moment>,
}

#[derive(Default)]
struct Rule {
    /// Each ceiling that it has had, and since when.
    ceilings: Vec<(Moment, u32)>,
    /// By the tasks that began since it was last removed.
    spent: u32,
    removed_at: Moment,
}

#[derive(Default)]
pub struct Promises {
    grants: BTreeMap<String, Grant>,
    rules: [Rule; RULES],
    /// By reservation, the grant that was charged.
    charges: BTreeMap<String, String>,
    /// The signatures, and the agents' calls, that have had an effect.
    used: BTreeSet<String>,
    /// For each call that was allowed, its task and its reservation.
    allowed: Vec<(String, String)>,
}

impl Promises {
    /// What the tasks of a rule have spent, so that an edit can put its ceiling close by.
    pub fn spent_under(&self, rule: usize) -> u32 {
        self.rules[rule].spent
    }

    /// The ids of a grant and of those above it.
    fn chain(&self, id: &str) -> Vec<String> {
        std::iter::successors(Some(id.to_owned()), |id| self.grants[id].parent.clone()).collect()
    }

    /// Revocation is immediate: a request that arrives after its commit gets nothing from that grant or one below it.
    pub fn check_is_live(&self, grant: &str, request: &Request) {
        for id in self.chain(grant) {
            let is_revoked = self.grants[&id].revoked_at.is_some_and(|at| at <= request.arrived_at);
            assert!(!is_revoked, "request {} was allowed after the revocation of {id}", request.id);
        }
    }

    fn use_once(&mut self, signed: &str) {
        assert!(self.used.insert(signed.to_owned()), "{signed} has worked twice");
    }

    /// Takes a run that was committed as number `now` in the serial order.
    pub fn commit(&mut self, Run { request, outcome, changes, .. }: &Run, now: Moment) {
        let Ok(answer) = outcome else { return };
        let has_effect = !changes.records.is_empty() && !matches!(answer, Answer::Denied(_));
        let is_cleanup = matches!(request.command, Command::SweepGrants(_) | Command::SweepReservations(_));
        if has_effect && !is_cleanup {
            self.use_once(&request.nonce);
        }
        match (&request.command, answer) {
            (Command::PutRule { rule, calls }, _) => self.rules[*rule].ceilings.push((now, *calls)),
            (Command::RemoveRule { rule }, _) => {
                (self.rules[*rule].spent, self.rules[*rule].removed_at) = (0, now);
                let issued = self.grants.values_mut().filter(|grant| grant.rule == *rule);
                issued.for_each(|grant| _ = grant.revoked_at.get_or_insert(now));
            }
            (Command::Revoke { grant }, _) => _ = self.grants.get_mut(&**grant).unwrap().revoked_at.get_or_insert(now),
            (command @ (Command::Grant { calls, .. } | Command::Child { calls, .. }), Answer::Issued(held)) => {
                let parent =
                    if let Command::Child { parent, .. } = command { Some(parent.id.to_string()) } else { None };
                parent.iter().for_each(|parent| self.check_is_live(parent, request));
                let grant = Grant {
                    parent,
                    rule: held.rule,
                    ceiling: *calls,
                    spent: 0,
                    requested_at: request.arrived_at,
                    revoked_at: None,
                };
                self.grants.insert(held.id.to_string(), grant);
            }
            (Command::Reserve { grant, reservation, call, .. }, Answer::Allowed { resumes }) => {
                self.check_is_live(&grant.id, request);
                if has_effect {
                    self.use_once(call);
                    self.allowed.push((grant.id.root().to_owned(), reservation.clone()));
                }
                if has_effect && !resumes {
                    self.charges.insert(reservation.clone(), grant.id.to_string());
                    self.count(&grant.id, 1);
                    self.check_ceilings(&grant.id, request);
                }
            }
            (Command::Settle { reservation, .. }, Answer::Settled(ReservationState::Released)) => {
                self.charges.remove(reservation).into_iter().for_each(|grant| self.count(&grant, -1));
            }
            _ => {}
        }
    }

    /// The rule of a grant, unless that was removed since its task began. One that is put back counts afresh.
    fn rule_of(&mut self, grant: &str) -> Option<&mut Rule> {
        let root = &self.grants[&self.chain(grant).pop()?];
        Some(&mut self.rules[root.rule]).filter(|rule| rule.removed_at <= root.requested_at)
    }

    fn count(&mut self, grant: &str, change: i32) {
        for id in self.chain(grant) {
            let spent = &mut self.grants.get_mut(&id).unwrap().spent;
            *spent = spent.strict_add_signed(change);
        }
        self.rule_of(grant).into_iter().for_each(|rule| rule.spent = rule.spent.strict_add_signed(change));
    }

    /// One allowance: no ceiling is overspent. A rule's is the highest that it has had since the request arrived.
    fn check_ceilings(&mut self, grant: &str, request: &Request) {
        for id in self.chain(grant) {
            let Grant { spent, ceiling, .. } = self.grants[&id];
            assert!(spent <= ceiling, "request {} overspent the ceiling of {id}", request.id);
        }
        if let Some(Rule { ceilings, spent, .. }) = self.rule_of(grant) {
            let first = ceilings.iter().rposition(|(since, _)| *since <= request.arrived_at).unwrap_or(0);
            let has_room = ceilings[first..].iter().any(|(_, ceiling)| *spent <= *ceiling);
            assert!(has_room, "request {} overspent the ceiling of its rule", request.id);
        }
    }

    /// Every chain verifies, and every call that was allowed is in that of its task.
    pub fn check_audit(&self, log: &AuditLog) {
        let (keys, mut chains) = (Jwks { keys: Vec::new() }, BTreeMap::new());
        for ((root, _), line) in log {
            let verified = chains.entry(root).or_insert_with(|| Verifier::new(&keys, None)).push(line);
            assert_eq!(verified, Ok(()), "the audit chain of {root} does not verify");
        }
        for (root, reservation) in &self.allowed {
            let mut lines = log.range((root.clone(), 0)..(root.clone(), u64::MAX)).map(|(_, line)| line);
            let is_logged =
                lines.any(|line| line.contains("\"allowed\"") && line.contains(&format!("\"{reservation}\"")));
            assert!(is_logged, "{reservation} was allowed, and has no audit entry");
        }
    }
}
