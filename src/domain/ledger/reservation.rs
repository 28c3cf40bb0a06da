//! The record of one call's reservation.

use super::Charge;
use crate::domain::{Columns, Error, GrantId, Record, Table};
use crate::protocol::{CallDenial, MAX_OPAQUE_ID_CHARS, ReservationState, ReserveDecision, Timestamp};

#[derive(Clone, Debug)]
pub struct Reservation {
    /// The digest of all that the resource server sent, to tell a retry from another use of the id.
    pub content_digest: String,
    /// The replay ids of the signed request that made it.
    pub made_by: Vec<String>,
    pub state: ReservationState,
    pub due_at: Option<Timestamp>,
    pub denial: Option<CallDenial>,
    pub call: Option<ChargedCall>,
    /// In place of a call: the id of the reservation that this one sent again, and whose state it shares.
    pub resumes: Option<String>,
}

/// A call that was allowed, with what it was charged.
#[derive(Clone, Debug)]
pub struct ChargedCall {
    pub grant: GrantId,
    /// The id of the owner's account.
    pub owner: String,
    pub operation: String,
    pub preview: String,
    pub arguments_digest: String,
    pub at: Timestamp,
    pub charge: Charge,
    /// Its ids from [`super::repeats::ids`]. A read has none.
    pub counted_as: Vec<String>,
    /// It holds up its repeats while it runs, and not only while its outcome is unknown.
    pub is_exclusive: bool,
    /// Its resource server said that sending it twice does no more than sending it once.
    pub is_idempotent: bool,
    /// How often it was sent again.
    pub resends: Option<u32>,
}

impl Record for Reservation {
    const TABLE: Table = Table::Reservations;

    fn columns(&self) -> Columns {
        // Only unknown outcomes are ever listed, so only they enter the owner's index.
        let listed = self.call.as_ref().filter(|_| self.state == ReservationState::Unknown);
        Columns { owner: listed.map(|call| call.owner.clone()), due_at: self.due_at, ..Columns::default() }
    }
}

impl Reservation {
    /// The record's id: the resource server's, which has no slash, and the one that it chose.
    pub fn id(server: &str, reservation: &str) -> String {
        format!("{server}/{reservation}")
    }

    /// Its state now. One left unsettled past its deadline is unknown, whether or not cleanup has written that yet.
    pub fn state_at(&self, now: Timestamp) -> ReservationState {
        let overdue = self.state == ReservationState::Reserved && self.due_at.is_some_and(|due| now >= due);
        if overdue { ReservationState::Unknown } else { self.state }
    }

    /// The id that the resource server chose, within a whole one.
    pub fn chosen_id(id: &str) -> &str {
        id.split_once('/').map_or(id, |(_, chosen)| chosen)
    }

    /// The answer for this reservation's call, which a later reservation may be sending again.
    pub(crate) fn allowed(&self, resumes: Option<&String>) -> ReserveDecision {
        let mut meters = self.call.iter().flat_map(|call| &call.charge.meters);
        let resumes = resumes.map(|id| Self::chosen_id(id).to_owned());
        ReserveDecision::Allow { amount_reserved: meters.any(|meter| meter.is_amount), resumes }
    }
}

pub fn check_opaque_id(member: &str, id: &str) -> Result<(), Error> {
    if id.is_empty() || id.chars().count() > MAX_OPAQUE_ID_CHARS || id.chars().any(char::is_control) {
        let rule = format!("1 to {MAX_OPAQUE_ID_CHARS} characters, none of them a control character");
        return Err(Error::invalid(format!("`{member}` takes {rule}")));
    }
    Ok(())
}
