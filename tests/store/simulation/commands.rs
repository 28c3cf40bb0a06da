//! The domain's own transactions, as the simulation's clients ask for them. No other file here calls the domain.

use std::sync::LazyLock;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use http::{HeaderMap, Method};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use time::Duration;

use crate::authority::Right;
use crate::domain::Txn;
use crate::domain::directory::{Otherwise, Owner, ResourceServer, Rule, VerifiedResourceServer, edit};
use crate::domain::error::Error;
use crate::domain::grant::request::{NewGrant, RequestKind, request_grant};
use crate::domain::grant::revision::Revision;
use crate::domain::grant::statements::Verified;
use crate::domain::grant::{decision, ending};
use crate::domain::ids::GrantId;
use crate::domain::ledger::input::ReserveInput;
use crate::domain::ledger::reserve::reserve;
use crate::domain::ledger::settlement;
use crate::domain::one_time::consume_proof;
use crate::domain::settings::Settings;
use crate::domain::token::introspection::introspect;
use crate::domain::token::model::TokenSpec;
use crate::domain::token::request::RequestedAccess;
use crate::proof::{BoundKey, PrivateKey, PublicKey, SignedRequest, VerifiedKey, base64url, sign_request};
use crate::protocol::{DelegationMode, Effect, OneOrMany, Outcome, ReservationState, ReserveDecision, Timestamp};

pub const RULES: usize = 2;
pub const MAX_DEPTH: usize = 3;
const OWNER: &str = "alice";
const SERVER: &str = "tools";
const OPERATION: &str = "issues.comment";
const URI: &str = "https://as.example/gnap";
const CLOCK_SKEW: Duration = Duration::minutes(2);

/// A grant as its client holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub id: GrantId,
    pub token: String,
    pub rule: usize,
    pub depth: usize,
}

/// Each `calls` is a ceiling on the one operation that there is.
#[derive(Clone, Debug)]
pub enum Command {
    /// Adds the owner and the resource server.
    SetUp,
    PutRule {
        rule: usize,
        calls: u32,
    },
    RemoveRule {
        rule: usize,
    },
    Grant {
        rule: usize,
        calls: u32,
    },
    Child {
        parent: Held,
        calls: u32,
        jti: String,
    },
    Revoke {
        grant: GrantId,
    },
    /// `call` stands for what the agent signed, and calls with the same `argument` repeat each other.
    Reserve {
        grant: Held,
        reservation: String,
        call: String,
        argument: u32,
        effect: Effect,
    },
    Settle {
        reservation: String,
        outcome: Outcome,
    },
    SweepReservations(Vec<String>),
    SweepGrants(Vec<String>),
    /// The one look-up.
    Introspect {
        grant: Held,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Done,
    Issued(Held),
    Allowed {
        resumes: bool,
    },
    Settled(ReservationState),
    /// The token is active, with this introspection response.
    Active(String),
    Denied(String),
}

pub fn settings() -> Settings {
    Settings {
        public_url: "https://as.example".parse().unwrap(),
        proof_methods: Vec::new(),
        poll_wait: Duration::seconds(5),
        token_lifetime: Duration::minutes(30),
        request_lifetime: Duration::minutes(10),
        grant_lifetime: Duration::minutes(40),
        reservation_timeout: Duration::seconds(30),
        clock_skew: CLOCK_SKEW,
        retention: Duration::minutes(10),
        undecided_per_task: 10,
        undecided_per_rule: 10,
        threshold: Default::default(),
    }
}

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn right(calls: u32) -> Value {
    let operations = json!({OPERATION: {"issue": {"wildcard": true}}});
    json!({"type": "agent_operation", "operations": operations, "ceilings": {OPERATION: {"calls": calls}}})
}

/// The resource server's key, the owner's, those of the rules' clients, and one for each depth. No run differs in them.
static KEYS: LazyLock<Vec<PrivateKey>> = LazyLock::new(|| {
    let key = |number: usize| {
        let seed = [number as u8; 32];
        let (x, d) =
            (base64url(Ed25519KeyPair::from_seed_unchecked(&seed).unwrap().public_key().as_ref()), base64url(&seed));
        let jwk = json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "kid": number.to_string(), "x": x, "d": d});
        PrivateKey::from_jwk(&jwk).unwrap()
    };
    (0..2 + RULES + MAX_DEPTH).map(key).collect()
});

fn client_key(rule: usize, depth: usize) -> &'static PrivateKey {
    &KEYS[if depth == 0 { 2 + rule } else { 1 + RULES + depth }]
}

fn rule_name(rule: usize) -> String {
    format!("rule-{rule}")
}

fn resource_server(key: PublicKey) -> ResourceServer {
    ResourceServer::new(SERVER, parse(json!({"key": key, "owners": [OWNER], "reserves": true, "operations": ["*"]})))
}

impl Command {
    fn signer(&self) -> &'static PrivateKey {
        match self {
            Self::Reserve { .. } | Self::Settle { .. } | Self::Introspect { .. } => &KEYS[0],
            Self::Grant { rule, .. } => client_key(*rule, 0),
            Self::Child { parent, .. } => client_key(parent.rule, parent.depth + 1),
            _ => &KEYS[1],
        }
    }

    /// Gives the headers of a request that its sender signs.
    pub fn sign(&self, nonce: &str, now: Timestamp) -> HeaderMap {
        let mut headers = HeaderMap::new();
        sign_request(self.signer(), &Method::POST, URI, &mut headers, &[], now.date_time(), Some(nonce)).unwrap();
        headers
    }

    /// Checks the signature as an instance does when the request arrives. `None` if it is not fresh.
    pub fn verify(&self, headers: &HeaderMap, now: Timestamp) -> Option<VerifiedKey> {
        let key = BoundKey::httpsig(self.signer().public().clone());
        SignedRequest::new(&Method::POST, URI, headers, &[]).verify(&key, now.date_time(), CLOCK_SKEW).ok()
    }

    pub fn run(&self, txn: &mut Txn, proof: &VerifiedKey) -> Result<Answer, Error> {
        let server = VerifiedResourceServer { id: SERVER.into(), proof: proof.clone() };
        if let Self::SetUp
        | Self::PutRule { .. }
        | Self::RemoveRule { .. }
        | Self::Revoke { .. }
        | Self::Settle { .. } = self
        {
            consume_proof(txn, proof)?;
        }
        match self {
            Self::SetUp => edit(txn, OWNER, |edit| {
                edit.set_resource_servers([(SERVER.into(), resource_server(KEYS[0].public().clone()))].into())?;
                edit.add_owner(Owner { name: OWNER.into(), ..Owner::default() }).map(drop)
            })?,
            Self::PutRule { rule, calls } => {
                let mut rule = Rule::new(OWNER, &rule_name(*rule), client_key(*rule, 0).public().clone());
                rule.items = vec![parse::<Right>(right(*calls)).into()];
                (rule.otherwise, rule.delegation.mode) = (Otherwise::Deny, DelegationMode::Automatic);
                edit(txn, OWNER, |edit| edit.put_rule(rule).map(drop))?;
            }
            Self::RemoveRule { rule } => _ = edit(txn, OWNER, |edit| Ok(edit.remove_rule(OWNER, &rule_name(*rule))))?,
            Self::Grant { rule, calls } => return request(txn, proof, RequestKind::Root, *calls, (*rule, 0)),
            Self::Child { parent, calls, jti } => {
                let claims = parse(json!({
                    "parent_ref": parent.id, "child_key_thumbprint": proof.key().thumbprint(), "access": [right(*calls)],
                    "aud": URI, "iat": txn.now.seconds(), "exp": txn.now.seconds() + 60, "jti": jti,
                }));
                let assertion = Verified { claims, signer: client_key(parent.rule, parent.depth).public().clone() };
                let kind = RequestKind::Child { parent: parent.id.clone(), assertion };
                return request(txn, proof, kind, *calls, (parent.rule, parent.depth + 1));
            }
            Self::Revoke { grant } => {
                let owner = txn.owner_named(OWNER).ok_or_else(|| Error::invalid("there is no owner"))?;
                decision::revoke(txn, &owner.reference(), grant)?;
            }
            Self::Reserve { grant, reservation, call, argument, effect } => {
                let request = parse(json!({
                    "resource_server": SERVER, "access_token": grant.token, "reservation": reservation,
                    "proof_id": call, "operation": OPERATION, "effect": effect,
                }));
                let input = ReserveInput::new(request, Some(parse(json!({"issue": argument}))))?;
                return Ok(match reserve(txn, &server, &input)? {
                    ReserveDecision::Allow { resumes, .. } => Answer::Allowed { resumes: resumes.is_some() },
                    ReserveDecision::Deny(denial) => Answer::Denied(format!("{}: {}", denial.code, denial.description)),
                });
            }
            Self::Settle { reservation, outcome } => {
                let settlements = [parse(json!({"reservation": reservation, "outcome": outcome}))];
                return Ok(Answer::Settled(settlement::settle(txn, &server, &settlements)?[0].state));
            }
            Self::SweepReservations(ids) => ids.iter().try_for_each(|id| settlement::sweep(txn, id))?,
            Self::SweepGrants(ids) => {
                ids.iter().filter_map(|id| GrantId::parse(id)).for_each(|id| _ = ending::sweep(txn, &id));
            }
            Self::Introspect { grant } => {
                let request = parse(json!({"resource_server": SERVER, "access_token": grant.token}));
                let active = introspect(txn, &server, &request)?.map(|token| json!(token.remaining).to_string());
                return Ok(active.map_or(Answer::Denied("inactive".into()), Answer::Active));
            }
        }
        Ok(Answer::Done)
    }
}

fn request(
    txn: &mut Txn,
    proof: &VerifiedKey,
    kind: RequestKind,
    calls: u32,
    (rule, depth): (usize, usize),
) -> Result<Answer, Error> {
    let token = TokenSpec { label: None, items: vec![parse(right(calls))], kind: Default::default() };
    let access = RequestedAccess::new(OneOrMany::One(token));
    let revision = Revision { access, interaction: None, identity: Default::default() };
    let new = NewGrant { proof: proof.clone(), display: Default::default(), attestation: None, kind, revision };
    Ok(match request_grant(txn, &new)? {
        Ok(outcome) => {
            let tokens = outcome.tokens.expect("the rule issues or denies");
            let token = tokens.as_slice()[0].value.expose().to_owned();
            Answer::Issued(Held { id: outcome.next.grant, token, rule, depth })
        }
        Err(denied) => Answer::Denied(denied.error.description),
    })
}
