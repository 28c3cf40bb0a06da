//! The pages on which an administrator manages owners and resource servers.

use askama::Template;
use axum::extract::Path;
use axum::response::Response;
use axum::routing::get;
use serde::Deserialize;

use crate::authority::visible;
use crate::domain::Error;
use crate::protocol::{
    Editable, Invitation, NewOwner, OwnerChange, OwnerView, ResourceServerSettings, ResourceServerView,
};
use crate::server::console::fields::{entries, pasted_json, pasted_key};
use crate::server::console::{Layout, OrFailure, Page, PageRequest, Routes, Submitted};
use crate::service::AdminActor;

const OWNERS: &str = "/owner/admin/owners";
const SERVERS: &str = "/owner/admin/servers";

pub fn routes() -> Routes {
    Routes::new()
        .route(OWNERS, get(async |request| owners_page(&request, InviteForm::default(), None).await).post(invite))
        .route("/owner/admin/owners/{name}", get(show_owner).post(change_owner))
        .route(SERVERS, get(list_servers))
        .route("/owner/admin/new-server", get(show_new_server).post(add_server))
        .route("/owner/admin/servers/{id}", get(show_server).post(change_server))
}

fn administrator(request: &PageRequest) -> Result<AdminActor<'_>, Response> {
    let session = request.session()?;
    let denied = || request.failure(&Error::denied("only an administrator may open this page"));
    session.is_admin.then_some(AdminActor::Owner(&session.acting)).ok_or_else(denied)
}

/// Like [`administrator`], plus the outcome of the check for a recent sign-in, which a form shows in place.
fn recent_administrator(request: &PageRequest) -> Result<Result<AdminActor<'_>, Error>, Response> {
    administrator(request)?;
    Ok(request.session()?.recent().map(AdminActor::Owner))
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
struct OwnersPage {
    layout: Layout,
    owners: Vec<OwnerView>,
    form: InviteForm,
}

async fn owners_page(request: &PageRequest, form: InviteForm, error: Option<Error>) -> Page {
    let owners = request.service.owners(administrator(request)?).await.or_failure(request)?.owners;
    Ok(request.form(OWNERS, error.as_ref(), |layout| OwnersPage { layout, owners, form }))
}

#[derive(Template)]
#[template(path = "accounts/invitation.html")]
struct InvitationPage {
    layout: Layout,
    invitation: Invitation,
}

/// Shows an invitation's link. That is only ever in the answer to a form, which a stolen cookie cannot send.
fn invitation_page(request: &PageRequest, invitation: Invitation) -> Response {
    request.form(OWNERS, None, |layout| InvitationPage { layout, invitation })
}

async fn invite(Submitted { request, fields, .. }: Submitted<InviteForm>) -> Page {
    let actor = recent_administrator(&request)?;
    let email = Some(fields.email.trim().to_owned()).filter(|email| !email.is_empty());
    let new = NewOwner { name: fields.name.trim().to_owned(), email, admin: fields.admin };
    match async { request.service.invite_owner(actor?, new).await }.await {
        Ok(invitation) => Ok(invitation_page(&request, invitation)),
        Err(error) => owners_page(&request, fields, Some(error)).await,
    }
}

#[derive(Template)]
#[template(path = "accounts/owner.html")]
struct OwnerPage {
    layout: Layout,
    is_self: bool,
    owner: OwnerView,
}

async fn owner_page(request: &PageRequest, name: &str, error: Option<Error>) -> Page {
    let owner = request.service.owner_view(administrator(request)?, name).await.or_failure(request)?;
    let is_self = request.owner()?.name() == name;
    Ok(request.form(&format!("{OWNERS}/{name}"), error.as_ref(), |layout| OwnerPage { layout, is_self, owner }))
}

async fn show_owner(request: PageRequest, Path(name): Path<String>) -> Page {
    owner_page(&request, &name, None).await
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

async fn change_owner(Path(name): Path<String>, Submitted { request, fields, .. }: Submitted<OwnerForm>) -> Page {
    let actor = match fields.change {
        // Stopping somebody must never wait for a sign-in.
        OwnerAction::Disable => Ok(administrator(&request)?),
        _ => recent_administrator(&request)?,
    };
    let (service, mut change) = (&request.service, OwnerChange::default());
    let apply = async {
        match fields.change {
            OwnerAction::Recover => {
                return Ok(invitation_page(&request, service.recover_owner(actor?, name.clone()).await?));
            }
            OwnerAction::Remove => {
                return service.remove_owner(actor?, name.clone()).await.map(|()| request.redirect(OWNERS));
            }
            OwnerAction::Save => (change.email, change.admin) = (Some(fields.email.trim().into()), Some(fields.admin)),
            OwnerAction::Disable => change.disabled = Some(true),
            OwnerAction::Enable => change.disabled = Some(false),
        }
        service.change_owner(actor?, name.clone(), change).await.map(|_| request.redirect(OWNERS))
    };
    match apply.await {
        Ok(response) => Ok(response),
        Err(error) => owner_page(&request, &name, Some(error)).await,
    }
}

#[derive(Template)]
#[template(path = "accounts/servers.html")]
struct ServersPage {
    layout: Layout,
    servers: Vec<ResourceServerView>,
}

async fn list_servers(request: PageRequest) -> Page {
    let list = request.service.resource_servers(administrator(&request)?).await.or_failure(&request)?;
    Ok(request.page(|layout| ServersPage { layout, servers: list.resource_servers }))
}

/// A resource server's settings. Each list has one entry on a line, since a group's name may hold spaces and commas.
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
struct ServerPage {
    layout: Layout,
    /// `None` for a new one.
    server: Option<ResourceServerView>,
    editable: Editable,
    form: ServerForm,
}

fn server_page(
    request: &PageRequest,
    server: Option<ResourceServerView>,
    form: ServerForm,
    error: Option<Error>,
) -> Response {
    let editable = server.as_ref().map_or(Editable::All, |server| server.editable);
    request.form(&request.route, error.as_ref(), |layout| ServerPage { layout, server, editable, form })
}

async fn show_new_server(request: PageRequest) -> Page {
    administrator(&request)?;
    let form = ServerForm { owners: request.owner()?.name().to_owned(), reserves: true, ..ServerForm::default() };
    Ok(server_page(&request, None, form, None))
}

async fn add_server(Submitted { request, fields, .. }: Submitted<ServerForm>) -> Page {
    let (actor, id) = (recent_administrator(&request)?, fields.id.trim().to_owned());
    Ok(match async { request.service.put_resource_server(actor?, id, fields.settings()?, false).await }.await {
        Ok(_) => request.redirect(SERVERS),
        Err(error) => server_page(&request, None, fields, Some(error)),
    })
}

async fn find_server(request: &PageRequest, id: &str) -> Result<ResourceServerView, Response> {
    request.service.resource_server_view(administrator(request)?, id).await.or_failure(request)
}

async fn show_server(request: PageRequest, Path(id): Path<String>) -> Page {
    let server = find_server(&request, &id).await?;
    let form = ServerForm::of(&server);
    Ok(server_page(&request, Some(server), form, None))
}

async fn change_server(Path(id): Path<String>, Submitted { request, fields, .. }: Submitted<ServerForm>) -> Page {
    let (actor, server, service) =
        (recent_administrator(&request)?, find_server(&request, &id).await?, &request.service);
    let apply = async {
        match server.editable {
            _ if fields.remove => service.remove_resource_server(actor?, id).await,
            Editable::All => service.put_resource_server(actor?, id, fields.settings()?, true).await.map(drop),
            _ => service.set_served_owners(actor?, id, entries(&fields.owners)).await.map(drop),
        }
    };
    Ok(match apply.await {
        Ok(()) => request.redirect(SERVERS),
        Err(error) => {
            let form = if fields.remove { ServerForm::of(&server) } else { fields };
            server_page(&request, Some(server), form, Some(error))
        }
    })
}
