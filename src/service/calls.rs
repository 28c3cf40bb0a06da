//! What a resource server does: introspect, reserve, settle, register sets and describe its operations.

use std::sync::Arc;

use super::Service;
use crate::domain::directory::OperationDescriptions;
use crate::domain::directory::sets::{self, Registration};
use crate::domain::ledger::reservation::check_opaque_id;
use crate::domain::ledger::{reserve, settlement};
use crate::domain::one_time::consume_proof;
use crate::domain::token::introspection;
use crate::domain::{Cause, Directory, Error, Reservation, ReserveInput, TokenRef, Txn, VerifiedResourceServer};
use crate::proof::{SignedRequest, StatedKey};
use crate::protocol::{
    ActiveToken, Introspect, MAX_SETTLEMENTS, OperationInfo, RefOr, RegisterSet, ReserveDecision, Secret, Settlement,
    SettlementState,
};

const MAX_TITLE_CHARS: usize = 200;

/// A resource server whose signed request may make reservations.
#[derive(Clone)]
pub struct AdmittedServer(Arc<VerifiedResourceServer>);

impl Service {
    /// Checks that a request is signed by the resource server that it names, by id or by key (RFC 9767 §3.2).
    pub async fn verify_resource_server(
        &self,
        signed: &SignedRequest<'_>,
        named: &RefOr<StatedKey>,
    ) -> Result<VerifiedResourceServer, Error> {
        let registered = |directory: &Directory| match named {
            RefOr::Reference(id) => {
                directory.resource_servers.get(id).map(|server| (id.clone(), server.key_by_reference()))
            }
            RefOr::Value(stated) => {
                let find = |wanted: &str| directory.certificate(wanted).or_else(|| signed.certificate.cloned());
                let key = stated.resolve(find).ok()?;
                let (id, _) = directory.resource_servers.iter().find(|(_, server)| server.key == *key.key())?;
                Some((id.clone(), key))
            }
        };
        let prove = |directory: &Directory| {
            let (id, key) =
                registered(directory).ok_or_else(|| Error::unauthenticated("`resource_server` is not registered"))?;
            Ok::<_, Error>(VerifiedResourceServer { proof: self.verify(signed, &key)?, id })
        };
        // The transaction checks the key against the current directory, so a cached one will do here unless it fails.
        let cached = self.store.cached::<Directory>("").unwrap_or_default();
        match prove(&cached) {
            Ok(caller) => Ok(caller),
            Err(error) => match self.directory().await? {
                current if current.epoch == cached.epoch => Err(error),
                current => prove(&current),
            },
        }
    }

    /// Describes a token (RFC 9767 §3.3). `None` if it is not active.
    pub async fn introspect(
        &self,
        caller: &VerifiedResourceServer,
        mut request: Introspect,
    ) -> Result<Option<ActiveToken>, Error> {
        self.admit_read(&caller.proof)?;
        if let Some(access) = &mut request.access {
            match self.expand_sets(access).await {
                // No token holds a set that is not registered.
                Err(error) if error.cause == Cause::Invalid => return Ok(None),
                expanded => expanded?,
            };
        }
        self.store.read(|txn| introspection::introspect(txn, caller, &request)).await
    }

    /// Makes the replay check for a request with one reservation or several. On other instances the reservations' own
    /// records refuse a replay, which saves writing a one-time value.
    pub fn admit_reservations(&self, caller: VerifiedResourceServer) -> Result<AdmittedServer, Error> {
        self.admit_read(&caller.proof).map(|()| AdmittedServer(Arc::new(caller)))
    }

    /// Whether a token is good at this resource server, whatever the call.
    pub async fn is_live(&self, caller: &AdmittedServer, token: &Secret) -> Result<bool, Error> {
        let token = TokenRef::new(token.expose());
        self.store.read(|txn| reserve::is_live(txn, &caller.0, &token)).await
    }

    /// Allows and charges a call, or denies it.
    pub async fn reserve(&self, caller: &AdmittedServer, input: Arc<ReserveInput>) -> Result<ReserveDecision, Error> {
        // Cleanup goes only as far as this task needs. Once it has nothing left, the call waits no longer.
        let mut may_wait = true;
        loop {
            let (AdmittedServer(caller), input) = (caller.clone(), input.clone());
            let decide = move |txn: &mut Txn| match may_wait && reserve::waits_on_overdue(txn, &input) {
                true => Ok(None),
                false => reserve::reserve(txn, &caller, &input).map(Some),
            };
            match self.store.write(decide).await? {
                Some(decision) => return Ok(decision),
                None => may_wait = self.sweep_due_reservations().await?,
            }
        }
    }

    /// Records how reserved calls ended, and returns the state of each.
    pub async fn settle(
        &self,
        caller: VerifiedResourceServer,
        settlements: Vec<Settlement>,
    ) -> Result<Vec<SettlementState>, Error> {
        if settlements.len() > MAX_SETTLEMENTS {
            return Err(Error::invalid(format!("`settlements` may hold {MAX_SETTLEMENTS} at most")));
        }
        settlements.iter().try_for_each(|settlement| check_opaque_id("reservation", &settlement.reservation))?;
        // A reservation names the lock that settling it needs. Found late, that makes the writer's whole batch start over.
        let ids = settlements.iter().map(|settlement| Reservation::id(&caller.id, &settlement.reservation));
        let cold: Vec<_> = ids.filter(|id| self.store.cached::<Reservation>(id).is_none()).collect();
        self.look_up(|txn| txn.find_each(&cold, |txn, id| txn.get::<Reservation>(id)).len()).await?;
        self.write_as(caller, settlements.len(), move |txn, caller| settlement::settle(txn, caller, &settlements)).await
    }

    /// Registers a resource set, and returns its reference (RFC 9767 §3.4).
    pub async fn register_set(
        &self,
        caller: VerifiedResourceServer,
        mut request: RegisterSet,
    ) -> Result<String, Error> {
        self.expand_sets(&mut request.access).await?;
        let registration = Registration::try_from(request)?;
        self.write_as(caller, 1, move |txn, caller| sets::register(txn, caller, &registration)).await
    }

    /// Replaces the resource server's words for its operations.
    pub async fn describe_operations(
        &self,
        caller: VerifiedResourceServer,
        operations: Vec<OperationInfo>,
    ) -> Result<(), Error> {
        let too_long =
            |info: &&OperationInfo| info.title.as_ref().is_some_and(|title| title.chars().count() > MAX_TITLE_CHARS);
        if let Some(info) = operations.iter().find(too_long) {
            return Err(Error::invalid(format!(
                "the title of `{}` may be {MAX_TITLE_CHARS} characters at most",
                info.name
            )));
        }
        let catalog =
            Arc::new(OperationDescriptions(operations.into_iter().map(|info| (info.name.clone(), info)).collect()));
        self.write_as(caller, 1, move |txn, caller| {
            caller.entry(&txn.directory())?;
            if txn.get_for_update::<OperationDescriptions>(&caller.id).is_none_or(|known| known != catalog) {
                txn.put::<OperationDescriptions>(&caller.id, catalog.clone());
            }
            Ok(())
        })
        .await
    }

    /// Runs a transaction that uses up the caller's proof.
    async fn write_as<T: Send + 'static>(
        &self,
        caller: VerifiedResourceServer,
        weight: usize,
        decide: impl Fn(&mut Txn, &VerifiedResourceServer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.store
            .write_many(weight, move |txn| consume_proof(txn, &caller.proof).and_then(|()| decide(txn, &caller)))
            .await
    }
}
