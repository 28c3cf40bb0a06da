//! The workload: what agents, the resource server, the owner and cleanup ask for next.

use std::collections::BTreeSet;

use http::HeaderMap;
use rand::RngExt;
use rand::rngs::StdRng;

use super::commands::{Answer, Command, Held, MAX_DEPTH, RULES};
use super::world::World;
use crate::domain::txn::Table;
use crate::protocol::{Effect, Outcome};

/// A request as it is sent.
#[derive(Clone)]
pub struct Signed {
    /// Its position among all that were signed, which also makes its nonce.
    pub number: usize,
    pub command: Command,
    pub headers: HeaderMap,
}

impl Signed {
    pub fn nonce(&self) -> String {
        format!("signature-{}", self.number)
    }
}

/// What the clients know, which is only what they were told.
#[derive(Default)]
pub struct Clients {
    signed: Vec<Signed>,
    unanswered: BTreeSet<usize>,
    succeeded: BTreeSet<usize>,
    grants: Vec<Held>,
    reservations: Vec<String>,
}

/// One of the last few, so that requests meet on the same records.
fn recent<T: Clone>(rng: &mut StdRng, all: &[T], few: usize) -> Option<T> {
    (!all.is_empty()).then(|| all[rng.random_range(all.len().saturating_sub(few)..all.len())].clone())
}

impl Clients {
    pub fn sign(&mut self, world: &World, command: Command) -> Signed {
        let mut signed = Signed { number: self.signed.len(), command, headers: HeaderMap::new() };
        signed.headers = signed.command.sign(&signed.nonce(), world.database_clock());
        self.unanswered.insert(signed.number);
        self.signed.push_mut(signed).clone()
    }

    pub fn has_succeeded(&self, number: usize) -> bool {
        self.succeeded.contains(&number)
    }

    /// Takes the answer to a request, which is `None` for an error.
    pub fn receive(&mut self, signed: &Signed, answer: Option<&Answer>) {
        self.unanswered.remove(&signed.number);
        self.succeeded.extend(answer.map(|_| signed.number));
        match (&signed.command, answer) {
            (_, Some(Answer::Issued(held))) => self.grants.push(held.clone()),
            (Command::Reserve { reservation, .. }, Some(Answer::Allowed { .. })) => {
                self.reservations.push(reservation.clone());
            }
            _ => {}
        }
    }

    pub fn next_request(&mut self, world: &mut World) -> Signed {
        let rng = &mut world.rng;
        let unanswered = recent(rng, &Vec::from_iter(&self.unanswered), 20).map(|number| self.signed[*number].clone());
        let command = match (rng.random_range(0..100), unanswered, recent(rng, &self.signed, 60)) {
            // A retry of the very same bytes, and one that is signed anew.
            (0..5, Some(unanswered), _) => return unanswered,
            (5..10, Some(unanswered), _) => unanswered.command,
            // A replay, and an agent's replay that the resource server passes on.
            (10..15, _, Some(earlier)) => return earlier,
            (15..20, _, Some(Signed { command: Command::Reserve { grant, call, argument, effect, .. }, .. })) => {
                let reservation = format!("reservation-{}", self.signed.len());
                Command::Reserve { grant, reservation, call, argument, effect }
            }
            _ => self.new_command(world),
        };
        self.sign(world, command)
    }

    fn new_command(&self, world: &mut World) -> Command {
        let due = |table| Vec::from_iter(world.due(table, world.database_clock()).into_iter().map(|key| key.id));
        let (due_reservations, due_grants, rng) = (due(Table::Reservations), due(Table::Grants), &mut world.rng);
        let (number, rule) = (self.signed.len(), rng.random_range(0..RULES));
        match (rng.random_range(0..100), recent(rng, &self.grants, 5), recent(rng, &self.reservations, 8)) {
            (0..5, ..) => Command::PutRule { rule, calls: world.promises.spent_under(rule) + rng.random_range(4..12) },
            (5, ..) => Command::RemoveRule { rule },
            (6..9, ..) if !due_reservations.is_empty() => Command::SweepReservations(due_reservations),
            (9..11, ..) if !due_grants.is_empty() => Command::SweepGrants(Vec::from_iter(recent(rng, &due_grants, 9))),
            (11..14, Some(grant), _) => Command::Revoke { grant: grant.id },
            (14..23, Some(parent), _) if parent.depth < MAX_DEPTH => {
                Command::Child { parent, calls: rng.random_range(1..4), jti: format!("assertion-{number}") }
            }
            (23..35, Some(grant), _) => Command::Introspect { grant },
            (35..52, _, Some(reservation)) => {
                let outcomes = [Outcome::Used, Outcome::Released, Outcome::Released, Outcome::Unknown];
                Command::Settle { reservation, outcome: outcomes[rng.random_range(0..4)] }
            }
            (52..92, Some(grant), _) => Command::Reserve {
                grant,
                reservation: format!("reservation-{number}"),
                call: format!("call-{number}"),
                argument: rng.random_range(0..4),
                effect: [Effect::Read, Effect::Read, Effect::Write, Effect::IdempotentWrite][rng.random_range(0..4)],
            },
            _ => Command::Grant { rule, calls: rng.random_range(3..7) },
        }
    }
}
