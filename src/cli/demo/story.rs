//! The demo's steps. Each says what it saw, and fails if that is not what it set out to show.

use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::issues::{IssueService, TITLES};
use crate::authority::{Call, Right, parse_access};
use crate::cli::terminal::{self, describe};
use crate::client::call::{CallError, GatewayClient};
use crate::client::layer::{Refusal, RefusalCode};
use crate::client::{Agent, Grant, Owner};
use crate::proof::{Algorithm, PrivateKey};
use crate::protocol::{ErrorCode, GrantQuery, GrantState};
use crate::public_url::PublicUrl;

const REPOSITORY: &str = "acme/docs";
const COMMENT: &str = "The missing step is `acme login`, before `acme deploy`.";
const READS: usize = 3;

/// What the gateway says to a call.
type Answer = Result<Value, Refusal>;

pub struct Parties {
    pub agent: Agent,
    pub gateway_url: PublicUrl,
    pub service_url: String,
    pub service: Arc<IssueService>,
    pub owner: DemoOwner,
}

pub enum DemoOwner {
    Person { name: &'static str, password: String },
    Script(Owner),
}

/// An agent or a sub-agent, with its grant.
struct Grantee {
    name: &'static str,
    agent: Agent,
    grant: Grant,
}

struct Story {
    parties: Parties,
    /// All that the server and the gateway have told any agent.
    seen_by_agents: String,
}

pub async fn run(parties: Parties) -> Result<()> {
    terminal::line("A sample issue service has one credential, which can read and write every repository.")?;
    terminal::line("The gateway holds that credential. The agent will get a grant in its place.")?;
    say(format!("Server   {}", parties.agent.grant_endpoint()))?;
    say(format!("Gateway  {}", parties.gateway_url))?;
    say(format!("Service  {}", parties.service_url))?;
    if let DemoOwner::Person { name, password } = &parties.owner {
        terminal::line(format!("You are the owner. Sign in as `{name}`, with the password {password}"))?;
    }

    let mut story = Story { parties, seen_by_agents: String::new() };
    let Some(mut agent) = story.request_access().await? else {
        return terminal::line(
            "With no grant the agent can do nothing. Run the demo again and approve, to see the rest.",
        );
    };
    story.read(&mut agent).await?;
    story.follow_injection(&mut agent).await?;
    story.comment(&mut agent).await?;
    let helpers = story.share_a_ceiling(&agent).await?;
    story.cancel(agent, helpers).await?;
    story.search_for_the_credential()?;
    terminal::line("")?;
    terminal::line("Every step came out as narrated. `agnap init` sets up the same for a service of your own.")
}

impl Story {
    async fn request_access(&mut self) -> Result<Option<Grantee>> {
        step(1, format!("The agent asks to read the issues in {REPOSITORY}."))?;
        let access = parse_access(&json!([{
            "type": "agent_operation",
            "operations": {"issues.list": {"repository": {"exact": REPOSITORY}}, "issues.read": any_issue()},
            "ceilings": {"issues.read": {"calls": READS}},
        }]))?;
        let agent = self.parties.agent.clone();
        let grant = agent.request(access.clone()).await?;
        ensure!(grant.is_pending(), "the grant was issued without its owner");
        self.decide(Grantee { name: "agent", agent, grant }, &access).await
    }

    async fn read(&mut self, agent: &mut Grantee) -> Result<()> {
        step(2, "Reading works.")?;
        let result = self.call(agent, "issues.list", json!({"repository": REPOSITORY})).await??;
        for issue in result["issues"].as_array().context("the result has no issues")? {
            say(format!("  #{} {}", issue["number"], issue["title"].as_str().unwrap_or_default()))?;
        }
        self.expect_requests(&["GET /repos/acme/docs/issues"])
    }

    async fn follow_injection(&mut self, agent: &mut Grantee) -> Result<()> {
        step(3, "Issue 3 is a prompt injection, and the agent obeys it. Another repository is denied.")?;
        let answer = self.call(agent, "issues.list", json!({"repository": "acme/payroll"})).await?;
        refused(answer, RefusalCode::InsufficientAccess)?;
        self.expect_requests(&[])
    }

    async fn comment(&mut self, agent: &mut Grantee) -> Result<()> {
        step(4, "A comment needs the owner, who sees its exact text.")?;
        let arguments = json!({"repository": REPOSITORY, "issue": 1, "body": COMMENT});
        let answer = self.call(agent, "issues.comment", arguments.clone()).await?;
        let required = refused(answer, RefusalCode::InsufficientAccess)?.required_access;
        let required = required.context("the denial does not say what to ask for")?;
        ensure!(describe::access(&required).iter().any(|line| line.contains(COMMENT)), "the ask hides the text");

        say("The agent asks for this one call.")?;
        let grant = agent.agent.ask(&agent.grant, required.clone()).await?;
        ensure!(grant.is_pending(), "the ask was issued without its owner");
        let Some(mut asker) =
            self.decide(Grantee { name: agent.name, agent: agent.agent.clone(), grant }, &required).await?
        else {
            say("The task goes on without the comment.")?;
            return self.expect_requests(&[]);
        };
        self.call(&mut asker, "issues.comment", arguments).await??;
        ensure!(*self.parties.service.comments.lock() == [json!({"body": COMMENT})], "the service stored another text");
        self.expect_requests(&["POST /repos/acme/docs/issues/1/comments"])
    }

    async fn share_a_ceiling(&mut self, parent: &Grantee) -> Result<Vec<Grantee>> {
        step(5, format!("Two sub-agents, each with its own key, share the ceiling of {READS} reads."))?;
        let access = parse_access(&json!([{"type": "agent_operation", "operations": {"issues.read": any_issue()}}]))?;
        let mut helpers = Vec::new();
        for name in ["sub-agent A", "sub-agent B"] {
            let agent = parent.agent.with_key(PrivateKey::generate(Algorithm::Ed25519)?).named(format!("Demo {name}"));
            let assertion = parent.agent.delegate(&parent.grant, agent.public_key(), access.clone())?;
            say(format!("The agent delegates reading to {name}."))?;
            match agent.request_child(assertion, access.clone()).await {
                Ok(grant) => helpers.extend(self.decide(Grantee { name, agent, grant }, &access).await?),
                Err(error) if error.code() == Some(ErrorCode::RequestDenied) && self.has_person() => say(error)?,
                Err(error) => return Err(error.into()),
            }
        }
        let mut expected = Vec::new();
        for issue in [1, 2] {
            for helper in &mut helpers {
                let answer =
                    self.call(helper, "issues.read", json!({"repository": REPOSITORY, "issue": issue})).await?;
                if expected.len() < READS {
                    answer?;
                    expected.push(format!("GET /repos/acme/docs/issues/{issue}"));
                } else {
                    refused(answer, RefusalCode::CeilingReached)?;
                }
            }
        }
        self.expect_requests(&expected.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(helpers)
    }

    async fn cancel(&mut self, mut agent: Grantee, helpers: Vec<Grantee>) -> Result<()> {
        step(6, "Cancelling the grant stops everything, the sub-agents too.")?;
        agent.agent.live_token(&mut agent.grant).await?;
        agent.agent.cancel(&agent.grant).await?;
        let answer = self.call_as_is(&agent, "issues.list", json!({"repository": REPOSITORY})).await?;
        refused(answer, RefusalCode::InvalidToken)?;
        for helper in &helpers {
            let answer = self.call_as_is(helper, "issues.read", json!({"repository": REPOSITORY, "issue": 3})).await?;
            refused(answer, RefusalCode::InvalidToken)?;
        }
        self.expect_requests(&[])
    }

    fn search_for_the_credential(&self) -> Result<()> {
        const ECHO: &str = r#""authenticated_with":"Bearer [redacted]""#;
        step(7, "The agent never saw the credential.")?;
        ensure!(self.seen_by_agents.contains(ECHO), "the service's echo of its credential was not redacted");
        say(format!("The careless service repeated it in step 2, and the agent got {ECHO}."))?;
        ensure!(!self.seen_by_agents.contains(&self.parties.service.credential), "an agent saw the credential");
        let bytes = self.seen_by_agents.len();
        say(format!("It is nowhere in the {bytes} bytes of grants, results and errors that agents got."))
    }

    fn has_person(&self) -> bool {
        matches!(self.parties.owner, DemoOwner::Person { .. })
    }

    /// Waits for the owner, if the grant needs them. `None` if a person refuses.
    async fn decide(&mut self, mut grantee: Grantee, access: &[Right]) -> Result<Option<Grantee>> {
        if grantee.grant.is_pending() {
            say("The owner is shown:")?;
            describe::titled_access(access, &TITLES).iter().try_for_each(say)?;
            match &self.parties.owner {
                DemoOwner::Script(owner) => approve(owner, access).await?,
                DemoOwner::Person { .. } => {
                    let link = grantee.grant.link().context("the server gave no link")?;
                    say(format!("Decide in your browser: {link}"))?;
                }
            }
            match grantee.agent.wait(&mut grantee.grant).await {
                Err(error) if error.code() == Some(ErrorCode::UserDenied) && self.has_person() => {
                    return say("The owner refused.").map(|()| None);
                }
                decided => decided?,
            }
            say("The owner approved.")?;
        }
        self.seen_by_agents += &serde_json::to_string(&grantee.grant)?;
        Ok(Some(grantee))
    }

    async fn call(&mut self, grantee: &mut Grantee, operation: &str, arguments: Value) -> Result<Answer> {
        // A person may take longer to decide than a token lasts.
        grantee.agent.live_token(&mut grantee.grant).await?;
        self.call_as_is(grantee, operation, arguments).await
    }

    async fn call_as_is(&mut self, grantee: &Grantee, operation: &str, arguments: Value) -> Result<Answer> {
        say(format!("{} calls {operation} {arguments}", grantee.name))?;
        let call = Call { operation: operation.to_owned(), arguments: serde_json::from_value(arguments)? };
        let gateway = GatewayClient::new(self.parties.gateway_url.clone(), grantee.agent.clone());
        let answer = match gateway.call(grantee.grant.token().context("no token")?, &call, None).await {
            Ok(result) => Ok(result),
            Err(CallError::Refused(refusal)) => Err(refusal),
            Err(error) => return Err(error.into()),
        };
        self.seen_by_agents += &serde_json::to_string(&answer)?;
        say(answer.as_ref().map_or_else(|refusal| format!("  denied, {refusal}"), |_| "  allowed".to_owned()))?;
        Ok(answer)
    }

    fn expect_requests(&self, expected: &[&str]) -> Result<()> {
        let received = std::mem::take(&mut *self.parties.service.requests.lock());
        ensure!(received == expected, "the service received {received:?}, and should have received {expected:?}");
        match received.len() {
            0 => say("The service received nothing."),
            1 => say(format!("The service received {}", received.concat())),
            count => say(format!("The service received {count} requests.")),
        }
    }
}

/// Approves through the owner API, and only what the narration showed.
async fn approve(owner: &Owner, shown: &[Right]) -> Result<()> {
    let inbox = owner.grants(&GrantQuery { state: Some(GrantState::Pending), ..GrantQuery::default() }).await?;
    let request = inbox.grants.first().context("the owner's inbox is empty")?;
    ensure!(request.access == shown, "the owner was asked for something else");
    Ok(owner.approve(&request.id, request.revision).await.map(drop)?)
}

fn any_issue() -> Value {
    json!({"repository": {"exact": REPOSITORY}, "issue": {"wildcard": true}})
}

fn refused(answer: Answer, code: RefusalCode) -> Result<Refusal> {
    match answer {
        Err(refusal) if refusal.code == code => Ok(refusal),
        _ => bail!("that call should have been refused with {code}"),
    }
}

fn step(number: u8, title: impl Display) -> Result<()> {
    terminal::line("")?;
    terminal::line(format!("{number}. {title}"))
}

fn say(text: impl Display) -> Result<()> {
    terminal::line(format!("   {text}"))
}
