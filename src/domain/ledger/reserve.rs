//! Reserving a call: liveness, evaluation, the charge and the audit entry, in one step.

use time::Duration;

use super::admission::{Admission, Denied, admit, deny, duplicate, repeat_denial};
use super::input::ReserveInput;
use super::reservation::Reservation;
use super::{repeats, settlement};
use crate::domain::audit::{self, Detail, Event, denials};
use crate::domain::one_time::{one_time_id, replayed};
use crate::domain::{Error, GrantChain, Lock, OneTimeValue, TokenRef, Txn, VerifiedResourceServer, ledger};
use crate::protocol::{DenialCode, Effect, ReservationState, ReserveDecision};

/// How long a `proof_id` is remembered: far longer than a resource server should accept a signature.
const PROOF_MEMORY: Duration = Duration::hours(1);

/// Whether a call in the token's task may have become unknown, and is not yet written down as such. It could have the
/// same arguments, and must then hold up this call. A call with an `effect` is counted from its start, or not at all.
pub fn waits_on_overdue(txn: &mut Txn, input: &ReserveInput) -> bool {
    let grant = input.token.grant.as_ref().filter(|_| input.effect.is_none());
    grant.is_some_and(|grant| ledger::task_stats(txn, grant).may_have_overdue(txn.now))
}

/// Whether a token is good at this resource server, whatever the call.
pub fn is_live(txn: &mut Txn, caller: &VerifiedResourceServer, token: &TokenRef) -> Result<bool, Error> {
    let (directory, chain) = (txn.directory(), token.chain(txn));
    Ok(token.paths(chain.as_ref(), caller.entry(&directory)?).is_ok())
}

/// Allows and charges a call, or denies it. The same request again gets the same answer, as far as that still holds.
pub fn reserve(txn: &mut Txn, caller: &VerifiedResourceServer, input: &ReserveInput) -> Result<ReserveDecision, Error> {
    let directory = txn.directory();
    let server = caller.entry(&directory)?;
    let id = Reservation::id(&caller.id, &input.reservation);
    let proof_id = one_time_id("proof_id", &caller.id, &input.proof_id);
    let (earlier, earlier_proof) =
        (txn.get_for_update::<Reservation>(&id), txn.get_for_update::<OneTimeValue>(&proof_id));
    let chain = input.token.chain(txn);
    if let Some(chain) = &chain {
        txn.charge_cpu(Lock::task(&chain.grant().id))?;
        chain.charge_cpu_to_rule(txn)?;
    }
    let live = input.token.paths(chain.as_ref(), server).and_then(|(chain, paths)| {
        Ok((chain, paths, input.arguments.as_ref().ok_or("the token was not valid when the call arrived")?))
    });
    let live = live.map_err(|why| deny(DenialCode::InvalidToken, why));

    let made_by: Vec<_> = caller.proof.replay_ids().iter().map(ToString::to_string).collect();
    if let Some(earlier) = earlier {
        if earlier.made_by.iter().any(|id| made_by.contains(id)) {
            return Err(replayed());
        }
        if input.arguments.as_ref().is_some_and(|read| read.content_digest != earlier.content_digest) {
            return Err(Error::invalid("this `reservation` id was used for another call: choose a new one"));
        }
        let charged = earlier.resumes.as_ref().and_then(|first| txn.get(first)).unwrap_or_else(|| earlier.clone());
        return Ok(match (&earlier.denial, live, charged.state_at(txn.now)) {
            (Some(denial), ..) => ReserveDecision::Deny(denial.clone()),
            (None, Err(denial), _) => ReserveDecision::Deny(denial),
            (None, Ok(_), ReservationState::Reserved) => charged.allowed(earlier.resumes.as_ref()),
            (None, Ok(_), state) => ReserveDecision::Deny(duplicate("this reservation is already settled", state)),
        });
    }

    let outcome = match &earlier_proof {
        Some(proof) => Err(match state_of(txn, proof) {
            open @ (ReservationState::Reserved | ReservationState::Unknown) if input.effect != Some(Effect::Read) => {
                repeat_denial(txn, open)
            }
            state => duplicate("this signed call was already presented: sign each call anew", state),
        }
        .into()),
        None => live
            .map_err(Denied::from)
            .and_then(|(chain, paths, arguments)| admit(txn, chain, &paths, server, input, arguments, &id)),
    };
    let content_digest = input.arguments.as_ref().map(|read| read.content_digest.clone()).unwrap_or_default();
    let (state, due_at) = (ReservationState::Denied, Some(txn.now + PROOF_MEMORY));
    let mut reservation =
        Reservation { content_digest, made_by, state, due_at, denial: None, call: None, resumes: None };
    let grant = chain.as_ref().map(GrantChain::grant).filter(|grant| input.token.find(grant).is_some());
    let held_up_by = outcome.as_ref().err().and_then(|denied| denied.held_up_by.clone());
    let (decision, is_kept) = match outcome {
        Ok(admission) => {
            let decision = start(txn, &id, &mut reservation, admission, &caller.actor())?;
            let reason = reservation
                .resumes
                .as_ref()
                .map(|first| format!("sent again under the reservation {}", Reservation::chosen_id(first)));
            let detail = Detail { reason, ..input.audit_detail("allowed") };
            if let Some(grant) = grant {
                audit::record(txn, &grant.id, Event::Reservation, &caller.actor(), detail);
            }
            (decision, true)
        }
        Err(Denied { denial, .. }) => {
            let detail = input.audit_detail(&denial.code.to_string());
            let is_logged = denials::record(txn, grant.map(|grant| &grant.id), &caller.actor(), detail);
            reservation.denial = Some(denial.clone());
            (ReserveDecision::Deny(denial), is_logged)
        }
    };
    // Under a token that is no good, the signed call can never be allowed, so its proof need not be kept.
    let is_dead = reservation.denial.as_ref().is_some_and(|denial| denial.code == DenialCode::InvalidToken);
    if earlier_proof.is_none() && (is_kept || !is_dead) {
        // Signing with the same nonce again tells what became of a write, or of the one that held it up. An owner may
        // take days to say.
        let is_of_write = held_up_by.is_some() || reservation.call.as_ref().is_some_and(|call| call.is_exclusive);
        let memory = if is_kept && is_of_write { txn.settings.retention.max(PROOF_MEMORY) } else { PROOF_MEMORY };
        let belongs_to = held_up_by.or_else(|| is_kept.then(|| id.clone())).unwrap_or_default();
        txn.put(&proof_id, OneTimeValue { belongs_to, until: txn.now + memory });
    }
    if is_kept {
        txn.put(&id, reservation);
    }
    Ok(decision)
}

/// Makes `reservation` that of a call which is about to run.
fn start(
    txn: &mut Txn,
    id: &str,
    reservation: &mut Reservation,
    admission: Admission,
    actor: &str,
) -> Result<ReserveDecision, Error> {
    reservation.state = ReservationState::Reserved;
    Ok(match admission {
        Admission::Charged(call) => {
            let deadline = txn.now + txn.settings.reservation_timeout;
            ledger::update_task(txn, &call.grant, |task| task.count_unsettled(deadline, 1));
            repeats::recount(txn, id, &call, None, ReservationState::Reserved);
            (reservation.due_at, reservation.call) = (Some(deadline), Some(call));
            reservation.allowed(None)
        }
        Admission::Resumed(first) => {
            let decision = settlement::reopen(txn, &first, actor)?.allowed(Some(&first));
            (reservation.due_at, reservation.resumes) = (Some(txn.now + txn.settings.retention), Some(first));
            decision
        }
    })
}

/// The state of the call that a proof belongs to. One that belongs to none is of a denial that was only counted.
fn state_of(txn: &mut Txn, proof: &OneTimeValue) -> ReservationState {
    if proof.belongs_to.is_empty() {
        return ReservationState::Denied;
    }
    let earlier = txn.get::<Reservation>(&proof.belongs_to);
    let charged = earlier.as_ref().and_then(|earlier| txn.get(earlier.resumes.as_ref()?)).or(earlier);
    charged.map_or(ReservationState::Used, |charged| charged.state_at(txn.now))
}
