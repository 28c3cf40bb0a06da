//! What a resource server does: introspect, reserve, settle, and describe its operations.

pub mod sets;

use std::sync::Arc;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{PARSE_QUEUE, Service};
use crate::domain::Txn;
use crate::domain::directory::Directory;
use crate::domain::directory::catalog::Catalog;
use crate::domain::error::{Cause, Error};
use crate::domain::ledger::reservation::{Reservation, check_opaque_id};
use crate::domain::ledger::reserve::{self, ReserveInput};
use crate::domain::ledger::settlement;
use crate::domain::one_time::consume_proof;
use crate::domain::token::introspection::{self, TokenRef, VerifiedResourceServer};
use crate::net::load::parse_budget::{Room, Weight};
use crate::proof::SignedRequest;
use crate::protocol::{
    ActiveToken, DescribeOperations, Introspect, MAX_RESERVATIONS, MAX_SETTLEMENTS, Message, OperationInfo, RefOr,
    Reserve, ReserveDecision, ResourceServerKey, Settle, Settled,
};

const MAX_TITLE_CHARS: usize = 200;
const REFUSED: Cause = Cause::Unauthenticated;

/// Reads a reserve request but for its arguments, which may be costly to read.
fn split_arguments(mut message: Message) -> Result<(Reserve, Message), Error> {
    let arguments = message.split_off("arguments");
    message.check_small("beside `arguments`, a reservation")?;
    Ok((message.read()?, arguments))
}

impl Service {
    /// Reads a resource server's message, once its sender is known. Gives the room that the message takes.
    pub(super) async fn authenticate<T: DeserializeOwned>(
        &self,
        signed: &SignedRequest<'_>,
    ) -> Result<(VerifiedResourceServer, T, Room), Error> {
        let message = Message::parse(signed.body)?;
        let caller = self.sender_of(signed, &message).await?;
        let room = self.room_for(&message).await;
        Ok((caller, room.weight.run(|| message.read())?, room))
    }

    /// RFC 9767 §3.2.
    async fn sender_of(
        &self,
        signed: &SignedRequest<'_>,
        message: &Message<'_>,
    ) -> Result<VerifiedResourceServer, Error> {
        let named: RefOr<ResourceServerKey> = message.member("resource_server")?;
        let registered = |directory: &Directory| match &named {
            RefOr::Reference(id) | RefOr::Value(ResourceServerKey { key: RefOr::Reference(id) }) => {
                directory.resource_servers.get(id).map(|server| (id.clone(), server.key_by_reference()))
            }
            RefOr::Value(ResourceServerKey { key: RefOr::Value(stated) }) => {
                let find = |wanted: &str| directory.certificate(wanted).or_else(|| signed.certificate.cloned());
                let key = stated.resolve(find).ok()?;
                let (id, _) = directory.resource_servers.iter().find(|(_, server)| server.key == *key.key())?;
                Some((id.clone(), key))
            }
        };
        let prove = |directory: &Directory| {
            let (id, key) =
                registered(directory).ok_or_else(|| Error::new(REFUSED, "`resource_server` is not registered"))?;
            Ok::<_, Error>(VerifiedResourceServer { proof: self.verify(signed, &key, REFUSED)?, id })
        };
        // The decision checks the key against the current directory, so a cached one will do here unless it fails.
        let cached = self.store.cached::<Directory>("").unwrap_or_default();
        match prove(&cached) {
            Ok(caller) => Ok(caller),
            Err(error) => match self.directory().await? {
                current if current.epoch == cached.epoch => Err(error),
                current => prove(&current),
            },
        }
    }

    /// RFC 9767 §3.3. `None` for a token that is not active.
    pub async fn introspect(&self, signed: &SignedRequest<'_>) -> Result<Option<ActiveToken>, Error> {
        let (caller, mut request, _room) = self.authenticate::<Introspect>(signed).await?;
        self.admit_read(&caller.proof, REFUSED)?;
        if let Some(access) = &mut request.access {
            match self.expand_sets(access).await {
                // No token holds a set that is not registered.
                Err(error) if error.cause == Cause::Invalid => return Ok(None),
                expanded => expanded?,
            };
        }
        self.store.read(|txn| introspection::introspect(txn, &caller, &request)).await
    }

    pub async fn reserve(&self, signed: &SignedRequest<'_>) -> Result<ReserveDecision, Error> {
        let message = Message::parse(signed.body)?;
        let caller = self.sender_of(signed, &message).await?;
        let (request, arguments) = split_arguments(message)?;
        // The reservation's own record is what refuses a replay on other instances, which saves writing a mark.
        self.admit_read(&caller.proof, REFUSED)?;
        self.reserve_as(Arc::new(caller), request, arguments).await
    }

    pub async fn reserve_many(&self, signed: &SignedRequest<'_>) -> Result<Vec<Result<ReserveDecision, Error>>, Error> {
        let mut message = Message::parse(signed.body)?;
        let caller = self.sender_of(signed, &message).await?;
        let reservations = message.take_messages("reservations", MAX_RESERVATIONS)?;
        let reservations = reservations.into_iter().map(split_arguments).collect::<Result<Vec<_>, _>>()?;
        message.split_off("resource_server");
        if message.texts().next().is_some() {
            return Err(Error::invalid("the only members are `resource_server` and `reservations`"));
        }
        if !reservations.iter().all(|(one, _)| matches!(&one.resource_server, RefOr::Reference(id) if *id == caller.id))
        {
            return Err(Error::invalid("each of `reservations` needs the sender's id in `resource_server`"));
        }
        self.admit_read(&caller.proof, REFUSED)?;
        let caller = Arc::new(caller);
        let decide = |(request, arguments)| self.reserve_as(caller.clone(), request, arguments);
        Ok(join_all(reservations.into_iter().map(decide)).await)
    }

    /// `arguments` holds only that member. Large ones are parsed only for a token that is live.
    async fn reserve_as(
        &self,
        caller: Arc<VerifiedResourceServer>,
        request: Reserve,
        arguments: Message<'_>,
    ) -> Result<ReserveDecision, Error> {
        let weight = Weight::of_all(arguments.texts());
        if weight.is_large() {
            let token = TokenRef::new(request.access_token.expose());
            if !self.store.read(|txn| reserve::is_live(txn, &caller, &token)).await? {
                return self.decide_call(Arc::new((caller, ReserveInput::new(request, None)?))).await;
            }
        }
        let room = self.parse_budget.take(PARSE_QUEUE, weight).await;
        let attempt = room.weight.run(|| match arguments.into_members()?.remove("arguments") {
            None => ReserveInput::new(request, Some(Default::default())),
            Some(Value::Object(members)) => ReserveInput::new(request, Some(members)),
            Some(_) => Err(Error::invalid("`arguments` must be an object")),
        })?;
        let call = Arc::new((caller, attempt));
        let decision = self.decide_call(call.clone()).await?;
        // No grant could hold a copy of huge arguments.
        let is_huge = room.weight.is_huge();
        Ok(room
            .weight
            .run(move || if is_huge { decision } else { call.1.with_required_access(decision, self.clock.now()) }))
    }

    async fn decide_call(
        &self,
        call: Arc<(Arc<VerifiedResourceServer>, ReserveInput)>,
    ) -> Result<ReserveDecision, Error> {
        // Housekeeping goes only as far as this tree needs. Once it has nothing left, the call waits no longer.
        let mut may_wait = true;
        loop {
            let call = call.clone();
            let decide = move |txn: &mut Txn| match may_wait && reserve::waits_on_overdue(txn, &call.1) {
                true => Ok(None),
                false => reserve::reserve(txn, &call.0, &call.1).map(Some),
            };
            match self.store.write(decide).await? {
                Some(decision) => return Ok(decision),
                None => may_wait = self.sweep_due_reservations().await?,
            }
        }
    }

    pub async fn settle(&self, signed: &SignedRequest<'_>) -> Result<Settled, Error> {
        let (caller, Settle { settlements, .. }, _room) = self.authenticate(signed).await?;
        if settlements.len() > MAX_SETTLEMENTS {
            return Err(Error::invalid(format!("`settlements` may hold {MAX_SETTLEMENTS} at most")));
        }
        settlements.iter().try_for_each(|settlement| check_opaque_id("reservation", &settlement.reservation))?;
        // A reservation names the lock that settling it needs. Found late, that makes the writer's whole batch start over.
        let ids = settlements.iter().map(|settlement| Reservation::id(&caller.id, &settlement.reservation));
        let cold: Vec<_> = ids.filter(|id| self.store.cached::<Reservation>(id).is_none()).collect();
        let fetch = |txn: &mut Txn| Ok::<_, Error>(txn.find_each(&cold, |txn, id| txn.get::<Reservation>(id)).len());
        self.store.read(fetch).await?;
        let weight = settlements.len();
        let settlements =
            self.write_as(caller, weight, move |txn, caller| settlement::settle(txn, caller, &settlements)).await?;
        Ok(Settled { settlements })
    }

    pub async fn describe_operations(&self, signed: &SignedRequest<'_>) -> Result<(), Error> {
        let (caller, DescribeOperations { operations, .. }, _room) = self.authenticate(signed).await?;
        let too_long =
            |info: &&OperationInfo| info.title.as_ref().is_some_and(|title| title.chars().count() > MAX_TITLE_CHARS);
        if let Some(info) = operations.iter().find(too_long) {
            return Err(Error::invalid(format!(
                "the title of `{}` may be {MAX_TITLE_CHARS} characters at most",
                info.name
            )));
        }
        let catalog = Arc::new(Catalog(operations.into_iter().map(|info| (info.name.clone(), info)).collect()));
        self.write_as(caller, 1, move |txn, caller| {
            caller.entry(&txn.directory())?;
            if txn.get_for_update::<Catalog>(&caller.id).is_none_or(|known| known != catalog) {
                txn.put::<Catalog>(&caller.id, catalog.clone());
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn write_as<T: Send + 'static>(
        &self,
        caller: VerifiedResourceServer,
        weight: usize,
        decide: impl Fn(&mut Txn, &VerifiedResourceServer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.store
            .write_many(weight, move |txn| {
                consume_proof(txn, &caller.proof, REFUSED).and_then(|()| decide(txn, &caller))
            })
            .await
    }
}
