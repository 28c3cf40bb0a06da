//! The pages on which an administrator manages owners and resource servers.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use serde::Deserialize;

use super::account::{Setting, pasted_key};
use super::browser::{Frame, Page, Submitted, Visit};
use super::fields::{entries, pasted_json};
use crate::authority::visible;
use crate::domain::error::Error;
use crate::protocol::{
    Editable, Invitation, NewOwner, OwnerChange, OwnerView, ResourceServerSettings, ResourceServerView,
};
use crate::service::Service;
use crate::service::accounts::admin::AdminActor;

const OWNERS: &str = "/owner/admin/owners";
const SERVERS: &str = "/owner/admin/servers";

pub fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route(OWNERS, get(async |visit: Visit| owners_page(&visit, InviteForm::default(), None).await).post(invite))
        .route("/owner/admin/owners/{name}", get(show_owner).post(change_owner))
        .route(SERVERS, get(list_servers))
        .route("/owner/admin/new-server", get(show_new_server).post(add_server))
        .route("/owner/admin/servers/{id}", get(show_server).post(change_server))
}

fn administrator(visit: &Visit) -> Result<AdminActor<'_>, Response> {
    let session = visit.session()?;
    let refusal = || visit.failure(&Error::denied("only an administrator may open this page"));
    session.is_admin.then_some(AdminActor::Owner(&session.acting)).ok_or_else(refusal)
}

/// As [`administrator`], with the outcome of the check for a recent sign-in, which a form shows in place.
fn recent_administrator(visit: &Visit) -> Result<Result<AdminActor<'_>, Error>, Response> {
    administrator(visit)?;
    Ok(visit.session()?.recent().map(AdminActor::Owner))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InviteForm {
    name: String,
    email: String,
    admin: bool,
}

#[derive(Template)]
#[template(path = "accounts/owners.html")]
struct OwnersPage<'a> {
    frame: Frame,
    setting: &'a Setting,
    owners: Vec<OwnerView>,
    form: InviteForm,
}

async fn owners_page(visit: &Visit, form: InviteForm, error: Option<Error>) -> Page {
    let owners = visit.service.owners(administrator(visit)?).await.map_err(|error| visit.failure(&error))?.owners;
    let setting = &Setting::new(visit, OWNERS, error);
    Ok(visit.render(setting.status, &OwnersPage { frame: visit.frame(), setting, owners, form }))
}

#[derive(Template)]
#[template(path = "accounts/invitation.html")]
struct InvitationPage {
    frame: Frame,
    setting: Setting,
    invitation: Invitation,
}

/// The link is only ever in the answer to a form, which a stolen cookie cannot send.
fn invitation_page(visit: &Visit, invitation: Invitation) -> Response {
    let setting = Setting::new(visit, OWNERS, None);
    visit.render(StatusCode::OK, &InvitationPage { frame: visit.frame(), setting, invitation })
}

async fn invite(Submitted { visit, fields, .. }: Submitted<InviteForm>) -> Page {
    let manager = recent_administrator(&visit)?;
    let email = Some(fields.email.trim().to_owned()).filter(|email| !email.is_empty());
    let new = NewOwner { name: fields.name.trim().to_owned(), email, admin: fields.admin };
    match async { visit.service.invite_owner(manager?, new).await }.await {
        Ok(invitation) => Ok(invitation_page(&visit, invitation)),
        Err(error) => owners_page(&visit, fields, Some(error)).await,
    }
}

#[derive(Template)]
#[template(path = "accounts/owner.html")]
struct OwnerPage<'a> {
    frame: Frame,
    setting: &'a Setting,
    is_self: bool,
    owner: OwnerView,
}

async fn owner_page(visit: &Visit, name: &str, error: Option<Error>) -> Page {
    let owner = visit.service.owner_view(administrator(visit)?, name).await.map_err(|error| visit.failure(&error))?;
    let (setting, is_self) = (&Setting::new(visit, &format!("{OWNERS}/{name}"), error), visit.owner()?.name() == name);
    Ok(visit.render(setting.status, &OwnerPage { frame: visit.frame(), setting, is_self, owner }))
}

async fn show_owner(visit: Visit, Path(name): Path<String>) -> Page {
    owner_page(&visit, &name, None).await
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum OwnerAction {
    Save,
    Disable,
    Enable,
    Recover,
    Remove,
}

#[derive(Deserialize)]
struct OwnerForm {
    change: OwnerAction,
    #[serde(default)]
    email: String,
    #[serde(default)]
    admin: bool,
}

async fn change_owner(Path(name): Path<String>, Submitted { visit, fields, .. }: Submitted<OwnerForm>) -> Page {
    let manager = match fields.change {
        // Stopping somebody must never wait for a sign-in.
        OwnerAction::Disable => Ok(administrator(&visit)?),
        _ => recent_administrator(&visit)?,
    };
    let (service, mut change) = (&visit.service, OwnerChange::default());
    let apply = async {
        match fields.change {
            OwnerAction::Recover => {
                return Ok(invitation_page(&visit, service.recover_owner(manager?, name.clone()).await?));
            }
            OwnerAction::Remove => {
                return service.remove_owner(manager?, name.clone()).await.map(|()| visit.redirect(OWNERS));
            }
            OwnerAction::Save => (change.email, change.admin) = (Some(fields.email.trim().into()), Some(fields.admin)),
            OwnerAction::Disable => change.disabled = Some(true),
            OwnerAction::Enable => change.disabled = Some(false),
        }
        service.change_owner(manager?, name.clone(), change).await.map(|_| visit.redirect(OWNERS))
    };
    match apply.await {
        Ok(response) => Ok(response),
        Err(error) => owner_page(&visit, &name, Some(error)).await,
    }
}

#[derive(Template)]
#[template(path = "accounts/servers.html")]
struct ServersPage {
    frame: Frame,
    setting: Setting,
    servers: Vec<ResourceServerView>,
}

async fn list_servers(visit: Visit) -> Page {
    let list = visit.service.resource_servers(administrator(&visit)?).await.map_err(|error| visit.failure(&error))?;
    let setting = Setting::new(&visit, SERVERS, None);
    Ok(visit.render(StatusCode::OK, &ServersPage { frame: visit.frame(), setting, servers: list.resource_servers }))
}

/// Each list has one entry on a line, since a group's name may hold spaces and commas.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerForm {
    remove: bool,
    id: String,
    jwk: String,
    owners: String,
    operations: String,
    rights: String,
    reserves: bool,
    ceilings: String,
}

impl ServerForm {
    fn of(ResourceServerView { id, settings, .. }: &ResourceServerView) -> Self {
        let ceilings = (!settings.ceilings.is_empty()).then(|| format!("{:#}", serde_json::json!(settings.ceilings)));
        Self {
            remove: false,
            id: id.clone(),
            jwk: settings.key.to_jwk().to_string(),
            owners: settings.owners.join("\n"),
            operations: settings.operations.join("\n"),
            rights: settings.rights.join("\n"),
            reserves: settings.reserves,
            ceilings: ceilings.unwrap_or_default(),
        }
    }

    fn settings(&self) -> Result<ResourceServerSettings, Error> {
        let invalid = |cause: &dyn std::fmt::Display| Error::invalid(format!("the ceilings: {cause}"));
        let ceilings = Some(self.ceilings.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
        let ceilings = pasted_json(ceilings).map_err(|error| invalid(&error))?;
        Ok(ResourceServerSettings {
            key: pasted_key(&self.jwk)?,
            owners: entries(&self.owners),
            reserves: self.reserves,
            ceilings: serde_json::from_value(ceilings).map_err(|error| invalid(&error))?,
            operations: entries(&self.operations),
            rights: entries(&self.rights),
        })
    }
}

#[derive(Template)]
#[template(path = "accounts/server.html")]
struct ServerPage<'a> {
    frame: Frame,
    setting: &'a Setting,
    /// Missing for a new one.
    server: Option<ResourceServerView>,
    editable: Editable,
    form: ServerForm,
}

fn server_page(visit: &Visit, server: Option<ResourceServerView>, form: ServerForm, error: Option<Error>) -> Response {
    let setting = &Setting::new(visit, &visit.route, error);
    let editable = server.as_ref().map_or(Editable::All, |server| server.editable);
    visit.render(setting.status, &ServerPage { frame: visit.frame(), setting, server, editable, form })
}

async fn show_new_server(visit: Visit) -> Page {
    administrator(&visit)?;
    let form = ServerForm { owners: visit.owner()?.name().to_owned(), reserves: true, ..ServerForm::default() };
    Ok(server_page(&visit, None, form, None))
}

async fn add_server(Submitted { visit, fields, .. }: Submitted<ServerForm>) -> Page {
    let (manager, id) = (recent_administrator(&visit)?, fields.id.trim().to_owned());
    Ok(match async { visit.service.put_resource_server(manager?, id, fields.settings()?, false).await }.await {
        Ok(_) => visit.redirect(SERVERS),
        Err(error) => server_page(&visit, None, fields, Some(error)),
    })
}

async fn find_server(visit: &Visit, id: &str) -> Result<ResourceServerView, Response> {
    visit.service.resource_server_view(administrator(visit)?, id).await.map_err(|error| visit.failure(&error))
}

async fn show_server(visit: Visit, Path(id): Path<String>) -> Page {
    let server = find_server(&visit, &id).await?;
    let form = ServerForm::of(&server);
    Ok(server_page(&visit, Some(server), form, None))
}

async fn change_server(Path(id): Path<String>, Submitted { visit, fields, .. }: Submitted<ServerForm>) -> Page {
    let (manager, server, service) = (recent_administrator(&visit)?, find_server(&visit, &id).await?, &visit.service);
    let apply = async {
        match server.editable {
            _ if fields.remove => service.remove_resource_server(manager?, id).await,
            Editable::All => service.put_resource_server(manager?, id, fields.settings()?, true).await.map(drop),
            _ => service.set_served_owners(manager?, id, entries(&fields.owners)).await.map(drop),
        }
    };
    Ok(match apply.await {
        Ok(()) => visit.redirect(SERVERS),
        Err(error) => {
            let form = if fields.remove { ServerForm::of(&server) } else { fields };
            server_page(&visit, Some(server), form, Some(error))
        }
    })
}
