//! Whether a call under a live token may run: it repeats no open call, and an item with room covers it.

use time::Duration;

use super::input::{Arguments, ReserveInput};
use super::repeats::{self, Among};
use super::reservation::{ChargedCall, Reservation};
use super::{BudgetOwner, Charge, ChargeError};
use crate::authority::Call;
use crate::domain::{AllowancePath, GrantChain, GrantId, OneTimeValue, ResourceServer, Txn, ledger, one_time_id};
use crate::protocol::{CallDenial, DenialCode, Effect, ReservationState, Timestamp};

/// How often one reservation may be sent again, since an agent may be able to make any call end unknown.
const MAX_RESENDS: u32 = 3;
/// How long after its first attempt a call may be sent again, since services forget an idempotency key in time.
const RESEND_WINDOW: Duration = Duration::hours(24);

/// What an allowed call runs under.
pub(super) enum Admission {
    Charged(ChargedCall),
    /// The id of an earlier reservation whose outcome is unknown.
    Resumed(String),
}

pub(super) struct Denied {
    pub denial: CallDenial,
    /// The id of the open reservation that holds up this write.
    pub held_up_by: Option<String>,
}

impl From<CallDenial> for Denied {
    fn from(denial: CallDenial) -> Self {
        Self { denial, held_up_by: None }
    }
}

pub(super) fn deny(code: DenialCode, description: impl Into<String>) -> CallDenial {
    CallDenial { code, description: description.into(), required_access: None, state: None, approval_uri: None }
}

pub(super) fn duplicate(description: &str, state: ReservationState) -> CallDenial {
    CallDenial { state: Some(state), ..deny(DenialCode::DuplicateCall, description) }
}

/// Decides a call under a live token, and charges it if it is new.
pub(super) fn admit(
    txn: &mut Txn,
    chain: &GrantChain,
    paths: &[AllowancePath],
    server: &ResourceServer,
    input: &ReserveInput,
    arguments: &Arguments,
    id: &str,
) -> Result<Admission, Denied> {
    let (grant, call, key) = (chain.grant(), &input.call, input.idempotency_key.as_deref());
    let account = chain.owner.as_ref().map(|owner| owner.account_id()).unwrap_or_default();
    let is_exclusive = matches!(input.effect, Some(Effect::Write | Effect::IdempotentWrite));
    let is_idempotent = input.effect == Some(Effect::IdempotentWrite);
    let separating_key = key.filter(|_| !input.key_is_nonce);
    let among = if is_exclusive { separating_key.map_or(Among::All, Among::Key) } else { Among::Task(grant.id.root()) };
    let ids_of = |digest: &str| repeats::ids(&account, &server.id, &call.operation, digest, among);
    let counted_as = arguments.by_value.as_deref().map(ids_of).unwrap_or_default();

    let earlier = counted_as.last().and_then(|id| repeats::find(txn, id, is_exclusive)).or_else(|| {
        // Format 1 kept only the start of long arguments, so its open calls are counted as they were spelled.
        let as_spelled = &arguments.preview.digest;
        arguments.by_value.as_ref().filter(|by_value| *by_value != as_spelled)?;
        repeats::find(txn, ids_of(as_spelled).last()?, false)
    });
    // A token that does not cover the call learns nothing of other tasks' calls.
    let is_covered = |path: &AllowancePath| {
        path.node().right.names_operation(&call.operation) && check_cover(path, server, call, chain.now).is_ok()
    };
    if let Some(earlier) =
        earlier.filter(|_| server.operations.matches(&call.operation) && paths.iter().any(is_covered))
    {
        let mut may_resume = |first: &String| {
            let first =
                txn.get::<Reservation>(first).filter(|first| first.state_at(chain.now) == ReservationState::Unknown);
            // Only the very same call is safe to send again: "1.10" and "1.1" may be two versions.
            first.as_ref().and_then(|first| first.call.as_ref()).is_some_and(|first| {
                (&first.counted_as, &first.arguments_digest) == (&counted_as, &arguments.preview.digest)
                    && first.is_idempotent
                    && chain.now < first.at + RESEND_WINDOW
                    && first.resends.unwrap_or(0) < MAX_RESENDS
            })
        };
        if is_idempotent && earlier.is_only && may_resume(&earlier.id) {
            return Ok(Admission::Resumed(earlier.id));
        }
        return Err(Denied {
            denial: repeat_denial(txn, earlier.state),
            held_up_by: is_exclusive.then_some(earlier.id),
        });
    }

    let key_id = key.map(|key| one_time_id("idempotency_key", grant.id.root(), key));
    if let Some(used) = key_id.as_ref().and_then(|key_id| txn.get_under_task_lock::<OneTimeValue>(key_id, &grant.id)) {
        let earlier = txn.get_under_task_lock::<Reservation>(&used.belongs_to, &grant.id);
        match earlier.map_or(ReservationState::Used, |earlier| earlier.state_at(txn.now)) {
            ReservationState::Released => {}
            state => return Err(duplicate("this task has already used this idempotency key", state).into()),
        }
    }
    let charge = charge_first_covering(txn, grant.id.clone(), paths, server, call)?;
    if let Some(key_id) = key_id {
        let until = chain.root_grant().expires_at() + txn.settings.retention;
        txn.put(&key_id, OneTimeValue { belongs_to: id.to_owned(), until });
    }
    Ok(Admission::Charged(ChargedCall {
        grant: grant.id.clone(),
        owner: account,
        operation: call.operation.clone(),
        preview: arguments.preview.preview.clone(),
        arguments_digest: arguments.preview.digest.clone(),
        at: txn.now,
        charge,
        counted_as,
        is_exclusive,
        is_idempotent,
        resends: None,
    }))
}

/// The denial of a call that repeats an open one.
pub(super) fn repeat_denial(txn: &Txn, state: ReservationState) -> CallDenial {
    let (uri, timeout) = (txn.settings.outcomes_uri(), txn.settings.reservation_timeout.whole_seconds());
    let description = match state {
        ReservationState::Unknown => format!(
            "the same call was made before and may have taken effect: \
             it cannot be repeated until the owner says how it ended, at {uri}"
        ),
        _ => format!(
            "the same call is still running, and may take effect, so it is not run again. \
             If it has not ended {timeout} seconds after it began, the owner says how it went, at {uri}"
        ),
    };
    CallDenial { approval_uri: Some(uri), ..duplicate(&description, state) }
}

/// Charges a call to the first covering node that has room on its whole path.
fn charge_first_covering(
    txn: &mut Txn,
    grant: GrantId,
    paths: &[AllowancePath],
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
        match ledger::charge(txn, &ledger::budgets(path, Some(server)), call) {
            Ok(charge) => return Ok(charge),
            Err(ChargeError::Uncountable(description)) => _ = uncovered.get_or_insert(description),
            Err(ChargeError::Full { owner, ceiling, used, cost }) => {
                let whose = match owner {
                    BudgetOwner::Grant(id) if *id == grant => "this grant".to_owned(),
                    BudgetOwner::Grant(_) => "a grant above this one".to_owned(),
                    BudgetOwner::Rule(rule) => format!("the standing rule `{}`", rule.name),
                    BudgetOwner::ResourceServer(id) => format!("the resource server `{id}`, whatever a grant says,"),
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

fn check_cover(path: &AllowancePath, server: &ResourceServer, call: &Call, now: Timestamp) -> Result<(), String> {
    let moment = now.date_time();
    // Each right above contains this one, but for the bounds that it inherits.
    let out_of_time = path.rights_above().find(|right| !right.validity().includes(moment));
    out_of_time.unwrap_or(&path.node().right).covers(call, moment).map_err(|denial| denial.to_string())?;
    if now >= path.until() {
        return Err(format!("the permission for `{}` ended at {}", call.operation, path.until()));
    }
    if !server.reserves && server.served_part(&path.issued()).is_some_and(|right| !right.ceilings().is_empty()) {
        return Err(format!(
            "`{}` is under a ceiling, and `{}` is not registered with `reserves = true`",
            call.operation, server.id
        ));
    }
    Ok(())
}
