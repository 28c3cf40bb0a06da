//! Reserving a call: liveness, evaluation, the charge and the audit entry, in one step.

use serde_json::{Map, Value};
use time::Duration;

use super::admission::{Admission, Denied, admit, deny, duplicate, repeat_denial};
use super::reservation::{Reservation, check_opaque_id};
use super::{repeats, settlement};
use crate::authority::{Call, Right};
use crate::domain::audit::denials;
use crate::domain::audit::{self, AuditPreview};
use crate::domain::error::{Cause, Error};
use crate::domain::grant::chain::GrantChain;
use crate::domain::one_time::{OneTimeValue, one_time_id, replayed};
use crate::domain::token::introspection::{TokenRef, VerifiedResourceServer};
use crate::domain::txn::Lock;
use crate::domain::{Txn, ledger};
use crate::proof::digest;
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{DenialCode, Effect, ReservationState, Reserve, ReserveDecision, Timestamp};

/// How long a `proof_id` is remembered: far longer than a resource server should accept a signature.
const PROOF_MEMORY: Duration = Duration::hours(1);
/// How long the `required_access` of a denial lasts.
const ONE_CALL_VALIDITY: Duration = Duration::minutes(10);
const MAX_OPERATION_BYTES: usize = 256;

/// A reserve request, checked and digested before the store's turn comes.
pub struct ReserveInput {
    token: TokenRef,
    reservation: String,
    proof_id: String,
    pub(crate) idempotency_key: Option<String>,
    pub(crate) key_is_nonce: bool,
    pub(crate) effect: Option<Effect>,
    pub(crate) call: Call,
    /// Missing if the arguments were not read, since they are large and the token is no good.
    arguments: Option<Arguments>,
}

pub(crate) struct Arguments {
    pub(crate) excerpt: AuditPreview,
    /// From [`repeats::arguments_digest`], unless the call is a read.
    pub(crate) by_value: Option<String>,
    /// Of all that the resource server sent.
    content_digest: String,
}

impl ReserveInput {
    /// Takes `arguments` in place of the request's own.
    pub fn new(request: Reserve, arguments: Option<Map<String, Value>>) -> Result<Self, Error> {
        let Reserve { access_token, reservation, proof_id, idempotency_key, key_is_nonce, operation, effect, .. } =
            request;
        check_opaque_id("reservation", &reservation)?;
        check_opaque_id("proof_id", &proof_id)?;
        idempotency_key.iter().try_for_each(|key| check_opaque_id("idempotency_key", key))?;
        if operation.is_empty() || operation.len() > MAX_OPERATION_BYTES {
            return Err(Error::invalid(format!("`operation` takes 1 to {MAX_OPERATION_BYTES} bytes")));
        }
        let (token, mut whole) = (TokenRef::new(access_token.expose()), arguments.map(Value::Object));
        let arguments = whole.as_ref().map(|whole| {
            let excerpt = AuditPreview::of(whole);
            let content =
                [&token.digest, &proof_id, idempotency_key.as_deref().unwrap_or(""), &excerpt.digest, &operation];
            let content_digest = digest(content.join("\n").as_bytes());
            let by_value = (effect != Some(Effect::Read)).then(|| repeats::arguments_digest(whole));
            Arguments { excerpt, by_value, content_digest }
        });
        let call = Call {
            operation,
            arguments: whole.as_mut().and_then(Value::as_object_mut).map(std::mem::take).unwrap_or_default(),
        };
        Ok(Self { token, reservation, proof_id, idempotency_key, key_is_nonce, effect, call, arguments })
    }

    /// Adds to a denial the narrowest item that would allow this very call.
    pub fn with_required_access(&self, mut decision: ReserveDecision, now: Timestamp) -> ReserveDecision {
        if let ReserveDecision::Deny(denial) = &mut decision
            && matches!(denial.code, DenialCode::InsufficientAccess | DenialCode::CeilingReached)
        {
            let not_after = Timestamp::from_seconds((now + ONE_CALL_VALIDITY).seconds());
            denial.required_access = Right::for_one_call(&self.call, not_after.date_time()).ok().map(|item| vec![item]);
        }
        decision
    }

    fn audit_detail(&self, what: &str) -> Detail {
        let (reservation, operation) = (Some(self.reservation.clone()), Some(self.call.operation.clone()));
        let detail = self.arguments.as_ref().map_or_else(|| audit::detail(what), |read| read.excerpt.detail(what));
        Detail { reservation, operation, ..detail }
    }
}

/// Whether a call in the token's tree may have become unknown, and is not yet written down as such. It could have the
/// same arguments, and must then hold up this call. A call with an `effect` is counted from its start, or not at all.
pub fn waits_on_overdue(txn: &mut Txn, attempt: &ReserveInput) -> bool {
    let grant = attempt.token.grant.as_ref().filter(|_| attempt.effect.is_none());
    grant.is_some_and(|grant| ledger::task_stats(txn, grant).may_have_overdue(txn.now))
}

/// Whether a token is good at this resource server, whatever the call.
pub fn is_live(txn: &mut Txn, caller: &VerifiedResourceServer, token: &TokenRef) -> Result<bool, Error> {
    let (directory, chain) = (txn.directory(), token.chain(txn));
    Ok(token.paths(chain.as_ref(), caller.entry(&directory)?).is_ok())
}

pub fn reserve(
    txn: &mut Txn,
    caller: &VerifiedResourceServer,
    attempt: &ReserveInput,
) -> Result<ReserveDecision, Error> {
    let directory = txn.directory();
    let server = caller.entry(&directory)?;
    let id = Reservation::id(&caller.id, &attempt.reservation);
    let proof_mark = one_time_id("proof_id", &caller.id, &attempt.proof_id);
    let (earlier, earlier_proof) =
        (txn.get_for_update::<Reservation>(&id), txn.get_for_update::<OneTimeValue>(&proof_mark));
    let chain = attempt.token.chain(txn);
    if let Some(chain) = &chain {
        txn.charge_cpu(Lock::tree(&chain.grant().id))?;
        chain.charge_cpu_to_rule(txn)?;
    }
    let live = attempt.token.paths(chain.as_ref(), server).and_then(|(chain, paths)| {
        Ok((chain, paths, attempt.arguments.as_ref().ok_or("the token was not valid when the call arrived")?))
    });
    let live = live.map_err(|why| deny(DenialCode::InvalidToken, why));

    let made_by: Vec<_> = caller.proof.replay_ids().iter().map(ToString::to_string).collect();
    if let Some(earlier) = earlier {
        if earlier.made_by.iter().any(|id| made_by.contains(id)) {
            return Err(replayed(Cause::Unauthenticated));
        }
        if attempt.arguments.as_ref().is_some_and(|read| read.content_digest != earlier.content_digest) {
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
        Some(mark) => Err(match state_of(txn, mark) {
            open @ (ReservationState::Reserved | ReservationState::Unknown) if attempt.effect != Some(Effect::Read) => {
                repeat_denial(txn, open)
            }
            state => duplicate("this signed call was already presented: sign each call anew", state),
        }
        .into()),
        None => live
            .map_err(Denied::from)
            .and_then(|(chain, paths, arguments)| admit(txn, chain, &paths, server, attempt, arguments, &id)),
    };
    let content_digest = attempt.arguments.as_ref().map(|read| read.content_digest.clone()).unwrap_or_default();
    let (state, due_at) = (ReservationState::Denied, Some(txn.now + PROOF_MEMORY));
    let mut reservation =
        Reservation { content_digest, made_by, state, due_at, denial: None, call: None, resumes: None };
    let grant = chain.as_ref().map(GrantChain::grant).filter(|grant| attempt.token.find(grant).is_some());
    let held_up_by = outcome.as_ref().err().and_then(|denied| denied.held_up_by.clone());
    let (decision, is_kept) = match outcome {
        Ok(admission) => {
            let decision = start(txn, &id, &mut reservation, admission, &caller.actor())?;
            let reason = reservation
                .resumes
                .as_ref()
                .map(|first| format!("sent again under the reservation {}", Reservation::chosen_id(first)));
            let detail = Detail { reason, ..attempt.audit_detail("allowed") };
            grant
                .into_iter()
                .for_each(|grant| audit::record(txn, &grant.id, Event::Reservation, &caller.actor(), detail.clone()));
            (decision, true)
        }
        Err(Denied { denial, .. }) => {
            let detail = attempt.audit_detail(&denial.code.to_string());
            let is_logged = grant.is_some_and(|grant| denials::record(txn, &grant.id, &caller.actor(), detail));
            reservation.denial = Some(denial.clone());
            (ReserveDecision::Deny(denial), is_logged)
        }
    };
    // Under a token that is no good, the signed call can never be allowed, so it needs no mark.
    let is_dead = reservation.denial.as_ref().is_some_and(|denial| denial.code == DenialCode::InvalidToken);
    if earlier_proof.is_none() && (is_kept || !is_dead) {
        // Signing with the same nonce again tells what became of a write, or of the one that held it up. An owner may
        // take days to say.
        let is_of_write = held_up_by.is_some() || reservation.call.as_ref().is_some_and(|call| call.is_exclusive);
        let memory = if is_kept && is_of_write { txn.settings.retention.max(PROOF_MEMORY) } else { PROOF_MEMORY };
        let holder = held_up_by.or_else(|| is_kept.then(|| id.clone())).unwrap_or_default();
        txn.put(&proof_mark, OneTimeValue { holder, until: txn.now + memory });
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
            ledger::update_task(txn, &call.grant, |tree| tree.count_unsettled(deadline, 1));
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

/// The state of the call that a mark belongs to. A mark without one is of a refusal that was only counted.
fn state_of(txn: &mut Txn, mark: &OneTimeValue) -> ReservationState {
    if mark.holder.is_empty() {
        return ReservationState::Denied;
    }
    let earlier = txn.get::<Reservation>(&mark.holder);
    let charged = earlier.as_ref().and_then(|earlier| txn.get(earlier.resumes.as_ref()?)).or(earlier);
    charged.map_or(ReservationState::Used, |charged| charged.state_at(txn.now))
}
