//! Reserving a call: liveness, evaluation, the charge and the audit entry, in one step.

use serde_json::{Map, Value};
use time::Duration;

use super::audit::{self, Excerpt};
use super::directory::ResourceServer;
use super::ids::GrantId;
use super::introspection::{Caller, Presented};
use super::ledger::{self, Charge, Holder, Shortfall};
use super::line::{Line, Path};
use super::marks::{Mark, mark_id, replayed};
use super::repeats::Among;
use super::txn::{Columns, Lock, Record, Table};
use super::{Txn, refusals, repeats, settlement};
use crate::authority::{Call, Right};
use crate::proof::digest;
use crate::protocol::audit::{Detail, Event};
use crate::protocol::{
    CallDenial, DenialCode, Effect, ErrorCode, GnapError, MAX_OPAQUE_ID_CHARS, ReservationState, Reserve,
    ReserveDecision, Timestamp,
};

/// How long a `proof_id` is remembered: far longer than a resource server should accept a signature.
const PROOF_MEMORY: Duration = Duration::hours(1);
/// How long the `required_access` of a denial lasts.
const ONE_CALL_VALIDITY: Duration = Duration::minutes(10);
const MAX_OPERATION_BYTES: usize = 256;
/// How often one reservation may be sent again, since an agent may be able to make any call end unknown.
const MAX_RESENDS: u32 = 3;

#[derive(Clone, Debug)]
pub struct Reservation {
    /// Of all that the resource server sent, to tell a retry from another use of the id.
    pub content_digest: String,
    /// The replay ids of the signed request that made it.
    pub made_by: Vec<String>,
    pub state: ReservationState,
    pub due_at: Option<Timestamp>,
    pub denial: Option<CallDenial>,
    pub call: Option<ReservedCall>,
    /// In place of a call: the id of the reservation that this one sent again, and whose state it shares.
    pub resumes: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ReservedCall {
    pub grant: GrantId,
    /// The id of the owner's account.
    pub owner: String,
    pub operation: String,
    pub preview: String,
    pub arguments_digest: String,
    pub at: Timestamp,
    pub charge: Charge,
    /// Its ids from [`repeats::ids`]. A read has none.
    pub counted_as: Vec<String>,
    /// It holds up its repeats while it runs, and not only while its outcome is unknown.
    pub is_exclusive: bool,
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
    /// A reservation's id belongs to its resource server, whose own id has no slash.
    pub fn id(server: &str, reservation: &str) -> String {
        format!("{server}/{reservation}")
    }

    /// One left unsettled past its deadline is unknown, whether or not housekeeping has written that yet.
    pub fn state_at(&self, now: Timestamp) -> ReservationState {
        let overdue = self.state == ReservationState::Reserved && self.due_at.is_some_and(|due| now >= due);
        if overdue { ReservationState::Unknown } else { self.state }
    }

    /// The id that the resource server chose, within a whole one.
    pub fn chosen_id(id: &str) -> &str {
        id.split_once('/').map_or(id, |(_, chosen)| chosen)
    }

    /// The answer for this reservation's call, which a later reservation may be sending again.
    fn allowed(&self, resumes: Option<&String>) -> ReserveDecision {
        let mut meters = self.call.iter().flat_map(|call| &call.charge.meters);
        let resumes = resumes.map(|id| Self::chosen_id(id).to_owned());
        ReserveDecision::Allow { amount_reserved: meters.any(|meter| meter.is_amount), resumes }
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
    effect: Option<Effect>,
    call: Call,
    /// Missing if the arguments were not read, since they are large and the token is no good.
    arguments: Option<Arguments>,
}

struct Arguments {
    excerpt: Excerpt,
    /// From [`repeats::arguments_digest`], unless the call is a read.
    by_value: Option<String>,
    /// Of all that the resource server sent.
    content_digest: String,
}

impl Attempt {
    /// Takes `arguments` in place of the request's own.
    pub fn new(request: Reserve, arguments: Option<Map<String, Value>>) -> Result<Self, GnapError> {
        let Reserve { access_token, reservation, proof_id, idempotency_key, operation, effect, .. } = request;
        check_opaque_id("reservation", &reservation)?;
        check_opaque_id("proof_id", &proof_id)?;
        idempotency_key.iter().try_for_each(|key| check_opaque_id("idempotency_key", key))?;
        if operation.is_empty() || operation.len() > MAX_OPERATION_BYTES {
            return Err(GnapError::invalid_request(format!("`operation` takes 1 to {MAX_OPERATION_BYTES} bytes")));
        }
        let (token, mut whole) = (Presented::new(access_token.expose()), arguments.map(Value::Object));
        let arguments = whole.as_ref().map(|whole| {
            let excerpt = Excerpt::of(whole);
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
        Ok(Self { token, reservation, proof_id, idempotency_key, effect, call, arguments })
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

fn deny(code: DenialCode, description: impl Into<String>) -> CallDenial {
    CallDenial { code, description: description.into(), required_access: None, state: None, approval_uri: None }
}

fn duplicate(description: &str, state: ReservationState) -> CallDenial {
    CallDenial { state: Some(state), ..deny(DenialCode::DuplicateCall, description) }
}

/// Whether a call in the token's tree may have become unknown, and is not yet written down as such. It could have the
/// same arguments, and must then hold up this call. A call with an `effect` is counted from its start, or not at all.
pub fn waits_on_overdue(txn: &mut Txn, attempt: &Attempt) -> bool {
    let grant = attempt.token.grant.as_ref().filter(|_| attempt.effect.is_none());
    grant.is_some_and(|grant| ledger::tree_tally(txn, grant).may_have_overdue(txn.now))
}

/// Whether a token is good at this resource server, whatever the call.
pub fn is_live(txn: &mut Txn, caller: &Caller, token: &Presented) -> Result<bool, GnapError> {
    let (directory, line) = (txn.directory(), token.line(txn));
    Ok(token.paths(line.as_ref(), caller.entry(&directory)?).is_ok())
}

/// What an allowed call runs under.
enum Admission {
    Charged(ReservedCall),
    /// The id of an earlier reservation whose outcome is unknown.
    Resumed(String),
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
    let live = attempt.token.paths(line.as_ref(), server).and_then(|(line, paths)| {
        Ok((line, paths, attempt.arguments.as_ref().ok_or("the token was not valid when the call arrived")?))
    });
    let live = live.map_err(|why| deny(DenialCode::InvalidToken, why));

    let made_by: Vec<_> = caller.proof.replay_ids().iter().map(ToString::to_string).collect();
    if let Some(earlier) = earlier {
        if earlier.made_by.iter().any(|id| made_by.contains(id)) {
            return Err(replayed(ErrorCode::InvalidResourceServer));
        }
        if attempt.arguments.as_ref().is_some_and(|read| read.content_digest != earlier.content_digest) {
            return Err(GnapError::invalid_request(
                "this `reservation` id was used for another call: choose a new one",
            ));
        }
        let charged = earlier.resumes.as_ref().and_then(|first| txn.peek(first)).unwrap_or_else(|| earlier.clone());
        return Ok(match (&earlier.denial, live, charged.state_at(txn.now)) {
            (Some(denial), ..) => ReserveDecision::Deny(denial.clone()),
            (None, Err(denial), _) => ReserveDecision::Deny(denial),
            (None, Ok(_), ReservationState::Reserved) => charged.allowed(earlier.resumes.as_ref()),
            (None, Ok(_), state) => ReserveDecision::Deny(duplicate("this reservation is already settled", state)),
        });
    }

    let outcome = match &earlier_proof {
        Some(mark) => {
            Err(duplicate("this signed call was already presented: sign each call anew", state_of(txn, mark)))
        }
        None => live.and_then(|(line, paths, arguments)| admit(txn, line, &paths, server, attempt, arguments, &id)),
    };
    let content_digest = attempt.arguments.as_ref().map(|read| read.content_digest.clone()).unwrap_or_default();
    let (state, due_at) = (ReservationState::Denied, Some(txn.now + PROOF_MEMORY));
    let mut reservation =
        Reservation { content_digest, made_by, state, due_at, denial: None, call: None, resumes: None };
    let grant = line.as_ref().map(Line::grant).filter(|grant| attempt.token.find(grant).is_some());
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
        Err(denial) => {
            let detail = attempt.audit_detail(&denial.code.to_string());
            let is_logged = grant.is_some_and(|grant| refusals::record(txn, &grant.id, &caller.actor(), detail));
            reservation.denial = Some(denial.clone());
            (ReserveDecision::Deny(denial), is_logged)
        }
    };
    // Under a token that is no good, the signed call can never be allowed, so it needs no mark.
    let is_dead = reservation.denial.as_ref().is_some_and(|denial| denial.code == DenialCode::InvalidToken);
    if earlier_proof.is_none() && (is_kept || !is_dead) {
        let holder = if is_kept { id.clone() } else { String::new() };
        txn.put(&proof_mark, Mark { holder, until: txn.now + PROOF_MEMORY });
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
) -> Result<ReserveDecision, GnapError> {
    reservation.state = ReservationState::Reserved;
    Ok(match admission {
        Admission::Charged(call) => {
            let deadline = txn.now + txn.settings.reservation_timeout;
            ledger::update_tree(txn, &call.grant, |tree| tree.count_unsettled(deadline, 1));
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
fn state_of(txn: &mut Txn, mark: &Mark) -> ReservationState {
    if mark.holder.is_empty() {
        return ReservationState::Denied;
    }
    let earlier = txn.peek::<Reservation>(&mark.holder);
    let charged = earlier.as_ref().and_then(|earlier| txn.peek(earlier.resumes.as_ref()?)).or(earlier);
    charged.map_or(ReservationState::Used, |charged| charged.state_at(txn.now))
}

fn admit(
    txn: &mut Txn,
    line: &Line,
    paths: &[Path],
    server: &ResourceServer,
    attempt: &Attempt,
    arguments: &Arguments,
    id: &str,
) -> Result<Admission, CallDenial> {
    let (grant, call, key) = (line.grant(), &attempt.call, attempt.idempotency_key.as_deref());
    let account = line.owner.as_ref().map(|owner| owner.account_id()).unwrap_or_default();
    let is_exclusive = matches!(attempt.effect, Some(Effect::Write | Effect::IdempotentWrite));
    let among = if is_exclusive { key.map_or(Among::All, Among::Key) } else { Among::Task(grant.id.root()) };
    let ids_of = |digest: &str| repeats::ids(&account, &server.id, &call.operation, digest, among);
    let counted_as = arguments.by_value.as_deref().map(ids_of).unwrap_or_default();

    let earlier = counted_as.last().and_then(|id| repeats::find(txn, id, is_exclusive)).or_else(|| {
        // Format 1 kept only the start of long arguments, so its open calls are counted as they were spelled.
        let as_spelled = &arguments.excerpt.digest;
        arguments.by_value.as_ref().filter(|by_value| *by_value != as_spelled)?;
        repeats::find(txn, ids_of(as_spelled).last()?, false)
    });
    // A token that does not cover the call learns nothing of other tasks' calls.
    let is_covered = |path: &Path| {
        path.node().right.names_operation(&call.operation) && check_cover(path, server, call, line.now).is_ok()
    };
    if let Some(earlier) =
        earlier.filter(|_| server.operations.matches(&call.operation) && paths.iter().any(is_covered))
    {
        let may_resume = |first: &String| {
            let first =
                txn.peek::<Reservation>(first).filter(|first| first.state_at(line.now) == ReservationState::Unknown);
            // Only the very same call is safe to send again: "1.10" and "1.1" may be two versions.
            first.as_ref().and_then(|first| first.call.as_ref()).is_some_and(|first| {
                (&first.counted_as, &first.arguments_digest) == (&counted_as, &arguments.excerpt.digest)
                    && first.is_exclusive
                    && first.resends.unwrap_or(0) < MAX_RESENDS
            })
        };
        let resumed = earlier.only.filter(|_| attempt.effect == Some(Effect::IdempotentWrite)).filter(may_resume);
        return resumed.map(Admission::Resumed).ok_or_else(|| repeat_denial(txn, earlier.state));
    }

    let key_mark = key.map(|key| mark_id("idempotency_key", grant.id.root(), key));
    if let Some(mark) = key_mark.as_ref().and_then(|key_mark| txn.get_in_tree::<Mark>(key_mark, &grant.id)) {
        let earlier = txn.get_in_tree::<Reservation>(&mark.holder, &grant.id);
        match earlier.map_or(ReservationState::Used, |earlier| earlier.state_at(txn.now)) {
            ReservationState::Released => {}
            state => return Err(duplicate("this task has already used this idempotency key", state)),
        }
    }
    let charge = charge_first_covering(txn, grant.id.clone(), paths, server, call)?;
    if let Some(key_mark) = key_mark {
        let until = line.root_grant().expires_at() + txn.settings.retention;
        txn.put(&key_mark, Mark { holder: id.to_owned(), until });
    }
    Ok(Admission::Charged(ReservedCall {
        grant: grant.id.clone(),
        owner: account,
        operation: call.operation.clone(),
        preview: arguments.excerpt.preview.clone(),
        arguments_digest: arguments.excerpt.digest.clone(),
        at: txn.now,
        charge,
        counted_as,
        is_exclusive,
        resends: None,
    }))
}

fn repeat_denial(txn: &Txn, state: ReservationState) -> CallDenial {
    let (uri, timeout) = (txn.settings.outcomes_uri(), txn.settings.reservation_timeout.whole_seconds());
    let description = match state {
        ReservationState::Unknown => format!(
            "the same call was made before and may have taken effect: \
             it cannot be repeated until the owner says how it ended, at {uri}"
        ),
        _ => format!(
            "the same call is still running, and may take effect: wait for it to end. \
             If it has not ended {timeout} seconds after it began, the owner says how it went, at {uri}"
        ),
    };
    CallDenial { approval_uri: Some(uri), ..duplicate(&description, state) }
}

/// A call goes to the first covering item that has room on its whole path.
fn charge_first_covering(
    txn: &mut Txn,
    grant: GrantId,
    paths: &[Path],
    server: &ResourceServer,
    call: &Call,
) -> Result<Charge, CallDenial> {
    let insufficient = |description: String| deny(DenialCode::InsufficientAccess, description);
    let operation = &call.operation;
    if !server.operations.matches(operation) {
        return Err(insufficient(format!("the resource server `{}` does not serve `{operation}`", server.id)));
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
                    Holder::Rule(rule) => format!("the standing rule `{}`", rule.name),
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

fn check_cover(path: &Path, server: &ResourceServer, call: &Call, now: Timestamp) -> Result<(), String> {
    let moment = now.date_time();
    // Each right above contains this one, but for the bounds that it inherits.
    let out_of_time = path.rights_above().find(|right| !right.validity().includes(moment));
    out_of_time.unwrap_or(&path.node().right).covers(call, moment).map_err(|denial| denial.to_string())?;
    if now >= path.until() {
        return Err(format!("the permission for `{}` ended at {}", call.operation, path.until()));
    }
    if !server.reserves && server.share_of(&path.issued()).is_some_and(|right| !right.ceilings().is_empty()) {
        return Err(format!(
            "`{}` is under a ceiling, and `{}` is not registered with `reserves = true`",
            call.operation, server.id
        ));
    }
    Ok(())
}
