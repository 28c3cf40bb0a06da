use agnap::proof::{PrivateKey, jws};
use http::Method;
use serde_json::{Value, json};

use super::wire::{Draft, Reply, new_key};
use super::world::World;

/// An `agent_operation` item for one operation, with a ceiling on its calls if one is given.
pub fn operation(name: &str, arguments: Value, calls: Option<u32>) -> Value {
    let mut item = json!({"type": "agent_operation", "operations": {name: arguments}});
    if let Some(calls) = calls {
        item["ceilings"] = json!({name: {"calls": calls}});
    }
    item
}

/// A grant as its client holds it: the key, and the latest of each member that the server has sent.
#[derive(Clone)]
pub struct Held {
    pub key: PrivateKey,
    pub response: Value,
}

impl World {
    /// A signed grant request. `more` adds members to it, or replaces them.
    pub fn grant_request(&self, key: &PrivateKey, access: &Value, more: Value) -> Draft {
        let mut body =
            json!({"client": {"key": {"proof": "httpsig", "jwk": key.public()}}, "access_token": {"access": access}});
        body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        self.draft(Method::POST, "/gnap").json(&body).signed(key)
    }

    /// Makes a request that the server takes, whether it is issued or left pending.
    pub async fn request(&self, key: &PrivateKey, access: &Value, more: Value) -> Held {
        Held { key: key.clone(), response: self.grant_request(key, access, more).send().await.ok() }
    }

    /// A grant for the key `bot`, which `alice` approves if it does not fit its rule.
    pub async fn bot_grant(&self, access: &Value) -> Held {
        let mut held = self.request(&self.key("bot"), access, json!({})).await;
        held.approve_if_pending(self).await;
        held
    }
}

impl Held {
    pub fn id(&self) -> &str {
        self.continuation_uri().rsplit('/').next().unwrap()
    }

    fn continuation_uri(&self) -> &str {
        self.response["continue"]["uri"].as_str().unwrap()
    }

    pub fn is_issued(&self) -> bool {
        !self.response["access_token"].is_null()
    }

    #[track_caller]
    pub fn token(&self) -> &str {
        self.response["access_token"]["value"].as_str().unwrap_or_else(|| panic!("no token in {}", self.response))
    }

    pub async fn approve_if_pending(&mut self, world: &World) {
        if !self.is_issued() {
            world.approve(self.id()).await;
            self.poll(world).await.ok();
        }
    }

    /// An unsigned continuation call.
    pub fn continuation(&self, world: &World, method: Method) -> Draft {
        world
            .draft(method, self.continuation_uri())
            .token(self.response["continue"]["access_token"]["value"].as_str().unwrap())
    }

    /// An unsigned call to the token's management URI.
    pub fn management(&self, world: &World, method: Method) -> Draft {
        let manage = &self.response["access_token"]["manage"];
        world.draft(method, manage["uri"].as_str().unwrap()).token(manage["access_token"]["value"].as_str().unwrap())
    }

    /// Signs and sends, and keeps what the answer brings.
    pub async fn send(&mut self, draft: Draft) -> Reply {
        let reply = draft.signed(&self.key).send().await;
        let members = reply.json.as_object().cloned().unwrap_or_default();
        self.response.as_object_mut().unwrap().extend(members.into_iter().filter(|(name, _)| name != "error"));
        reply
    }

    pub async fn poll(&mut self, world: &World) -> Reply {
        self.send(self.continuation(world, Method::POST)).await
    }

    pub async fn modify(&mut self, world: &World, access: &Value) -> Reply {
        self.send(self.continuation(world, Method::PATCH).json(&json!({"access_token": {"access": access}}))).await
    }

    pub async fn cancel(&mut self, world: &World) -> Reply {
        self.send(self.continuation(world, Method::DELETE)).await
    }

    pub async fn rotate(&mut self, world: &World) -> Reply {
        self.send(self.management(world, Method::POST)).await
    }

    /// The claims of a good assertion.
    pub fn assertion_claims(&self, world: &World, child: &PrivateKey, access: &Value) -> Value {
        let now = world.now().unix_timestamp();
        json!({
            "parent_ref": self.id(), "child_key_thumbprint": child.public().thumbprint(), "access": access,
            "aud": world.grant_endpoint(), "iat": now, "exp": now + 60, "jti": agnap::random::id(),
        })
    }

    /// The `delegation` member of a child's request.
    pub fn delegation(&self, claims: &Value) -> Value {
        json!({"delegation": {"assertion": jws::sign(&self.key, "agnap-delegation+jwt", claims).unwrap()}})
    }

    /// A child with a fresh key that asks for all that it is offered.
    pub async fn delegate(&self, world: &World, access: &Value) -> Held {
        let key = new_key();
        world.request(&key, access, self.delegation(&self.assertion_claims(world, &key, access))).await
    }

    pub async fn ask(&self, world: &World, access: &Value) -> Held {
        world.request(&self.key, access, json!({"ask": {"grant_ref": self.id()}})).await
    }
}
