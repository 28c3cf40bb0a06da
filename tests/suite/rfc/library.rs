//! The same features through the library's clients.

use agnap::authority::parse_access;
use agnap::client::{Agent, ClientError, ResourceServer};
use agnap::protocol::{
    Finish, GrantRequest, InteractRequest, OneOrMany, PushedFinish, RefOr, SubjectId, SubjectRequest, TokenFormat,
    TokenRequest,
};
use serde_json::json;

use super::{Receiver, parties, photo, world_with};
use crate::support::{Database, FormBrowser, World, new_key};

/// 9635-4.2.2-c 9635-4.2.3-e
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_agent_learns_who_approved_by_push_and_names_them_next_time() {
    let mut receiver = Receiver::start().await;
    let world = World::with_config(Database::Sqlite, &[receiver.allowed(), parties()].concat()).await;
    let agent = Agent::new(world.grant_endpoint().parse().unwrap(), new_key());
    let request = GrantRequest {
        subject: Some(SubjectRequest { sub_id_formats: vec!["opaque".into()], ..Default::default() }),
        interact: Some(InteractRequest {
            finish: Some(Finish::push(receiver.uri())),
            ..InteractRequest::starting(&["app"])
        }),
        ..Default::default()
    };
    let mut grant = agent.request_with(request).await.unwrap();
    let mut browser = FormBrowser::signed_in(&world, "alice").await;
    let consent = browser.open(grant.link().unwrap()).await;
    browser.submit(&consent, &[("decision", "approve")]).await;

    let push: PushedFinish = serde_json::from_value(receiver.next().await).unwrap();
    assert!(matches!(agent.finish(&mut grant, "another", &push.hash).await, Err(ClientError::InteractionHash)));
    agent.finish(&mut grant, &push.interact_ref, &push.hash).await.unwrap();
    assert!(!grant.is_pending());
    let [SubjectId::Opaque { id }] = &grant.subject.unwrap().sub_ids[..] else { panic!("one opaque id") };
    let next = GrantRequest::interactive(parse_access(&json!(["read"])).unwrap());
    assert!(
        agent
            .request_with(GrantRequest { user: Some(RefOr::Reference(id.clone())), ..next })
            .await
            .unwrap()
            .is_pending()
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_resource_server_registers_a_set_and_derives_a_token() {
    let access = json!([photo(&["read"]), "read"]);
    let world = world_with(Database::Sqlite, "may_derive = [\"read\"]\nbearer_tokens = true", &access).await;
    let photos = ResourceServer::new(world.grant_endpoint().parse().unwrap(), "photos".into(), world.key("photos"));
    let reference =
        photos.register(parse_access(&json!([access[0]])).unwrap(), &[TokenFormat::JwtSigned]).await.unwrap();

    let agent = Agent::new(world.grant_endpoint().parse().unwrap(), world.key("bot"));
    let token =
        TokenRequest { flags: vec!["bearer".into()], ..TokenRequest::new(parse_access(&json!([reference])).unwrap()) };
    let request = GrantRequest { access_token: Some(OneOrMany::One(token)), ..Default::default() };
    let bearer = agent.request_with(request).await.unwrap().tokens.remove(0);
    assert!(bearer.bearer && bearer.value.expose().starts_with("ey"));
    assert!(photos.introspect(bearer.value.expose(), None).await.unwrap().unwrap().key.is_none());

    let source = world.bot_grant(&access).await;
    let derived = photos.derive(source.token(), parse_access(&json!(["read"])).unwrap()).await.unwrap();
    assert!(world.is_active(derived.token().unwrap().value.expose()).await);
    photos.agent().cancel(&derived).await.unwrap();
    assert!(!world.is_active(derived.token().unwrap().value.expose()).await);
}
