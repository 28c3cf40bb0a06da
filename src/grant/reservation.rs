//! Reserving a call: liveness, evaluation, the charge and the audit entry, in one step.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use time::Duration;

use super::Txn;
use super::audit::{self, Excerpt};
use super::directory::ResourceServer;
use super::ids::GrantId;
use super::introspection::{Caller, Presented};
use super::ledger::{self, Charge, Holder, Shortfall};
use super::line::{Line, Path};
use super::marks::{Mark, mark_id, replayed};
use super::settlement::UnknownCall;
use super::txn::{Columns, Lock, Record, Table};
use crate::authority::{Call, Right};
use crate::proof::digest;
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{
    CallDenial, DenialCode, ErrorCode, GnapError, MAX_OPAQUE_ID_CHARS, ReservationState, Reserve, ReserveDecision,
    Timestamp,
};

/// How long a `proof_id` is remembered: far longer than a resource server should accept a signature.
const PROOF_MEMORY: Duration = Duration::hours(1);
/// How long the `required_access` of a denial lasts.
const ONE_CALL_VALIDITY: Duration = Duration::minutes(10);
const MAX_OPERATION_BYTES: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    /// Of all that the resource server sent, to tell a retry from another use of the id.
    content_digest: String,
    /// The replay ids of the signed request that made it.
    made_by: Vec<String>,
    pub state: ReservationState,
    pub due_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    denial: Option<CallDenial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<ReservedCall>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReservedCall {
    pub grant: GrantId,
    pub owner: String,
    pub operation: String,
    pub preview: String,
    pub arguments_digest: String,
    pub at: Timestamp,
    pub charge: Charge,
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
    /// A reservation's id belongs to its resource server, whose own id has no slash.
    pub fn id(server: &str, reservation: &str) -> String {
        format!("{server}/{reservation}")
    }

    /// One left unsettled past its deadline is unknown, whether or not housekeeping has written that yet.
    pub fn state_at(&self, now: Timestamp) -> ReservationState {
        let overdue = self.state == ReservationState::Reserved && self.due_at.is_some_and(|due| now >= due);
        if overdue { ReservationState::Unknown } else { self.state }
    }

    fn allowed(&self) -> ReserveDecision {
        let mut meters = self.call.iter().flat_map(|call| &call.charge.meters);
        ReserveDecision::Allow { amount_reserved: meters.any(|meter| meter.is_amount), resumes: None }
    }
}

pub fn check_opaque_id(member: &str, id: &str) -> Result<(), GnapError> {
    if id.is_empty() || id.chars().count() > MAX_OPAQUE_ID_CHARS || id.chars().any(char::is_control) {
        let rule = format!("1 to {MAX_OPAQUE_ID_CHARS} characters, none of them a control character");
        return Err(GnapError::invalid_request(format!("`{member}` takes {rule}")));
    }
    Ok(())
}

/// A reserve request, checked and digested before the store's turn comes.
pub struct Attempt {
    token: Presented,
    reservation: String,
    proof_id: String,
    idempotency_key: Option<String>,
    call: Call,
    arguments: Excerpt,
    content_digest: String,
}

impl TryFrom<Reserve> for Attempt {
    type Error = GnapError;

    fn try_from(request: Reserve) -> Result<Self, GnapError> {
        let Reserve { access_token, reservation, proof_id, idempotency_key, operation, arguments, .. } = request;
        check_opaque_id("reservation", &reservation)?;
        check_opaque_id("proof_id", &proof_id)?;
        idempotency_key.iter().try_for_each(|key| check_opaque_id("idempotency_key", key))?;
        if operation.is_empty() || operation.len() > MAX_OPERATION_BYTES {
            return Err(GnapError::invalid_request(format!("`operation` takes 1 to {MAX_OPERATION_BYTES} bytes")));
        }
        let mut whole = Value::Object(arguments);
        let arguments = Excerpt::of(&whole);
        let token = Presented::new(access_token.expose());
        let content =
            [&token.digest, &proof_id, idempotency_key.as_deref().unwrap_or(""), &arguments.digest, &operation];
        let content_digest = digest(content.join("\n").as_bytes());
        let call = Call { operation, arguments: whole.as_object_mut().map(std::mem::take).unwrap_or_default() };
        Ok(Self { token, reservation, proof_id, idempotency_key, call, arguments, content_digest })
    }
}

impl Attempt {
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
        Detail { reservation, operation, ..self.arguments.detail(what) }
    }
}

fn deny(code: DenialCode, description: impl Into<String>) -> CallDenial {
    CallDenial { code, description: description.into(), required_access: None, state: None, approval_uri: None }
}

fn duplicate(description: &str, state: ReservationState) -> CallDenial {
    CallDenial { state: Some(state), ..deny(DenialCode::DuplicateCall, description) }
}

/// Whether a call in the token's tree may have become unknown, and is not yet written down as such. It could be this
/// call's twin.
pub fn waits_on_overdue(txn: &mut Txn, attempt: &Attempt) -> bool {
    attempt.token.grant.as_ref().is_some_and(|grant| ledger::tree_tally(txn, grant).may_have_overdue(txn.now))
}

pub fn reserve(txn: &mut Txn, caller: &Caller, attempt: &Attempt) -> Result<ReserveDecision, GnapError> {
    let directory = txn.directory();
    let server = caller.entry(&directory)?;
    let id = Reservation::id(&caller.id, &attempt.reservation);
    let proof_mark = mark_id("proof_id", &caller.id, &attempt.proof_id);
    let (earlier, earlier_proof) = (txn.get::<Reservation>(&id), txn.get::<Mark>(&proof_mark));
    let line = attempt.token.line(txn);
    if let Some(line) = &line {
        txn.bill(Lock::tree(&line.grant().id))?;
        line.bill_rule(txn)?;
    }
    let paths = attempt.token.paths(line.as_ref(), server).map_err(|why| deny(DenialCode::InvalidToken, why));

    let made_by: Vec<_> = caller.proof.replay_ids().iter().map(ToString::to_string).collect();
    if let Some(earlier) = earlier {
        if earlier.made_by.iter().any(|id| made_by.contains(id)) {
            return Err(replayed(ErrorCode::InvalidResourceServer));
        }
        if earlier.content_digest != attempt.content_digest {
            return Err(GnapError::invalid_request(
                "this `reservation` id was used for another call: choose a new one",
            ));
        }
        return Ok(match (&earlier.denial, paths, earlier.state_at(txn.now)) {
            (Some(denial), ..) => ReserveDecision::Deny(denial.clone()),
            (None, Err(denial), _) => ReserveDecision::Deny(denial),
            (None, Ok(_), ReservationState::Reserved) => earlier.allowed(),
            (None, Ok(_), state) => ReserveDecision::Deny(duplicate("this reservation is already settled", state)),
        });
    }

    let outcome = match &earlier_proof {
        Some(mark) => {
            Err(duplicate("this signed call was already presented: sign each call anew", state_of(txn, mark)))
        }
        None => {
            txn.put(&proof_mark, Mark { holder: id.clone(), until: txn.now + PROOF_MEMORY });
            paths.and_then(|(line, paths)| admit(txn, line, &paths, (&caller.id, server), attempt, &id))
        }
    };
    let content_digest = attempt.content_digest.clone();
    let (reservation, decision, event, detail) = match outcome {
        Ok(call) => {
            let deadline = txn.now + txn.settings.reservation_timeout;
            ledger::update_tree(txn, &call.grant, |tree| tree.count_unsettled(deadline, 1));
            let (state, due_at) = (ReservationState::Reserved, Some(deadline));
            let reservation = Reservation { content_digest, made_by, state, due_at, denial: None, call: Some(call) };
            let decision = reservation.allowed();
            (reservation, decision, Event::Reservation, attempt.audit_detail("allowed"))
        }
        Err(denial) => {
            let (state, due_at) = (ReservationState::Denied, Some(txn.now + PROOF_MEMORY));
            let reservation =
                Reservation { content_digest, made_by, state, due_at, denial: Some(denial.clone()), call: None };
            let detail = attempt.audit_detail(&denial.code.to_string());
            (reservation, ReserveDecision::Deny(denial), Event::Denial, detail)
        }
    };
    txn.put(&id, reservation);
    if let Some(line) = line.filter(|line| attempt.token.find(line.grant()).is_some()) {
        audit::record(txn, &line.grant().id, event, &caller.actor(), detail);
    }
    Ok(decision)
}

fn state_of(txn: &mut Txn, mark: &Mark) -> ReservationState {
    txn.peek::<Reservation>(&mark.holder).map_or(ReservationState::Used, |earlier| earlier.state_at(txn.now))
}

fn admit(
    txn: &mut Txn,
    line: &Line,
    paths: &[Path],
    server: (&str, &ResourceServer),
    attempt: &Attempt,
    id: &str,
) -> Result<ReservedCall, CallDenial> {
    let grant = line.grant();
    let Attempt { call, arguments, .. } = attempt;
    let key_mark = attempt.idempotency_key.as_ref().map(|key| mark_id("idempotency_key", grant.id.root(), key));
    if let Some(mark) = key_mark.as_ref().and_then(|key_mark| txn.get_in_tree::<Mark>(key_mark, &grant.id)) {
        let earlier = txn.get_in_tree::<Reservation>(&mark.holder, &grant.id);
        match earlier.map_or(ReservationState::Used, |earlier| earlier.state_at(txn.now)) {
            ReservationState::Released => {}
            state => return Err(duplicate("this task has already used this idempotency key", state)),
        }
    }
    if ledger::tree_tally(txn, &grant.id).unknown > 0
        && txn
            .get_in_tree::<UnknownCall>(&UnknownCall::id(&grant.id, &call.operation, &arguments.digest), &grant.id)
            .is_some()
    {
        let description = "the same call was made before and may have taken effect: \
                           it cannot be repeated until the owner or the resource server says how it ended";
        return Err(duplicate(description, ReservationState::Unknown));
    }

    let charge = charge_first_covering(txn, grant.id.clone(), paths, server, call)?;
    if let Some(key_mark) = key_mark {
        let until = line.root_grant().expires_at() + txn.settings.retention;
        txn.put(&key_mark, Mark { holder: id.to_owned(), until });
    }
    Ok(ReservedCall {
        grant: grant.id.clone(),
        owner: grant.owner.as_ref().map(|owner| owner.column()).unwrap_or_default(),
        operation: call.operation.clone(),
        preview: arguments.preview.clone(),
        arguments_digest: arguments.digest.clone(),
        at: txn.now,
        charge,
    })
}

/// A call goes to the first covering item that has room on its whole path.
fn charge_first_covering(
    txn: &mut Txn,
    grant: GrantId,
    paths: &[Path],
    server: (&str, &ResourceServer),
    call: &Call,
) -> Result<Charge, CallDenial> {
    let insufficient = |description: String| deny(DenialCode::InsufficientAccess, description);
    let operation = &call.operation;
    if !server.1.operations.matches(operation) {
        return Err(insufficient(format!("the resource server `{}` does not serve `{operation}`", server.0)));
    }
    let (mut uncovered, mut full) = (None, None);
    for path in paths.iter().filter(|path| path.node().right.names_operation(operation)) {
        if let Err(description) = check_cover(path, server, call, txn.now) {
            uncovered.get_or_insert(description);
            continue;
        }
        match ledger::charge(txn, &ledger::accounts(path, Some(server)), call) {
            Ok(charge) => return Ok(charge),
            Err(Shortfall::Uncountable(description)) => _ = uncovered.get_or_insert(description),
            Err(Shortfall::Full { holder, ceiling, used, cost }) => {
                let whose = match holder {
                    Holder::Grant(id) if *id == grant => "this grant".to_owned(),
                    Holder::Grant(_) => "a grant above this one".to_owned(),
                    Holder::Rule(name) => format!("the standing rule `{name}`"),
                    Holder::ResourceServer(id) => format!("the resource server `{id}`, whatever a grant says,"),
                };
                let reset = ceiling.per().map(|per| Timestamp::from(per.end(txn.now.date_time())));
                let reset = reset.map_or(String::new(), |at| format!("; the count starts again at {at}"));
                full.get_or_insert(format!(
                    "`{}` has reached its ceiling: {whose} allows {}, {used} is spent, and this call needs {cost}{reset}",
                    ceiling.key(),
                    ceiling.describe(),
                ));
            }
        }
    }
    Err(match (full, uncovered) {
        (Some(description), _) => deny(DenialCode::CeilingReached, description),
        (None, Some(description)) => insufficient(description),
        (None, None) => insufficient(format!("the token does not allow the operation `{operation}`")),
    })
}

fn check_cover(path: &Path, server: (&str, &ResourceServer), call: &Call, now: Timestamp) -> Result<(), String> {
    let moment = now.date_time();
    // Each right above contains this one, but for the bounds that it inherits.
    let out_of_time = path.rights_above().find(|right| !right.validity().includes(moment));
    out_of_time.unwrap_or(&path.node().right).covers(call, moment).map_err(|denial| denial.to_string())?;
    if now >= path.until() {
        return Err(format!("the permission for `{}` ended at {}", call.operation, path.until()));
    }
    if !server.1.reserves && server.1.share_of(&path.issued()).is_some_and(|right| !right.ceilings().is_empty()) {
        return Err(format!(
            "`{}` is under a ceiling, and `{}` is not registered with `reserves = true`",
            call.operation, server.0
        ));
    }
    Ok(())
}
