//! Agents that request, delegate, call and retry, and an owner who revokes. Each notes what it was told.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use http::Method;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::gateway::rig::{TestGateway, capped_comments, comment, until};
use crate::support::{Draft, Held, Reply, World, new_key};

pub const TASK_CEILING: u32 = 4;

pub struct Task {
    /// The root, then its child.
    pub grants: Vec<Held>,
    pub calls: Vec<Call>,
    pub revoked: bool,
}

pub struct Call {
    /// Unique, so that the service's record shows which calls arrived.
    pub text: String,
    pub succeeded: bool,
    pub after_revocation: bool,
}

pub struct Load<'a> {
    world: &'a World,
    gateway: TestGateway,
    stopped: AtomicBool,
    successes: AtomicUsize,
    failures: AtomicUsize,
}

impl<'a> Load<'a> {
    pub fn new(world: &'a World, gateway: TestGateway) -> Self {
        Self { world, gateway, stopped: false.into(), successes: 0.into(), failures: 0.into() }
    }

    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
    }

    pub fn failures(&self) -> usize {
        self.failures.load(SeqCst)
    }

    /// More than were in flight, so service has resumed.
    pub async fn more_calls_succeed(&self) {
        let before = self.successes.load(SeqCst);
        until(async || self.successes.load(SeqCst) > before + 8).await;
    }

    pub async fn more_requests_fail(&self) {
        let before = self.failures();
        until(async || self.failures() > before + 8).await;
    }

    async fn note_failure(&self) {
        self.failures.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(30)).await;
    }

    /// Makes a request anew until the server answers it.
    async fn insist(&self, draft: impl Fn() -> Draft) -> Reply {
        let mut answer = None;
        until(async || {
            answer = draft().try_send().await.ok().filter(|reply| reply.status != 503);
            if answer.is_none() {
                self.note_failure().await;
            }
            answer.is_some()
        })
        .await;
        answer.unwrap()
    }

    pub async fn run(&self, seed: u64) -> Vec<Task> {
        let (world, mut random, mut tasks) = (self.world, StdRng::seed_from_u64(seed), Vec::new());
        let access = capped_comments(TASK_CEILING);
        while !self.stopped.load(SeqCst) {
            let (key, child_key) = (world.key("bot"), new_key());
            let root = Held { response: self.insist(|| world.grant_request(&key, &access, json!({}))).await.ok(), key };
            let request = || {
                world.grant_request(
                    &child_key,
                    &access,
                    root.delegation(&root.assertion_claims(world, &child_key, &access)),
                )
            };
            let child = Held { response: self.insist(request).await.ok(), key: child_key };
            let mut task = Task { grants: vec![root, child], calls: Vec::new(), revoked: false };
            let revoke_before = random.random_range(1..16);
            for number in 0..TASK_CEILING + 2 {
                if number == revoke_before {
                    let route = format!("/owner/api/grants/{}", task.grants[0].id());
                    self.insist(|| world.draft(Method::DELETE, &route).signed(&world.key("alice"))).await.ok();
                    task.revoked = true;
                }
                let text = agnap::random::id();
                let succeeded = self.call(&task.grants[random.random_range(0..2)], &text).await;
                task.calls.push(Call { text, succeeded, after_revocation: task.revoked });
            }
            tasks.push(task);
        }
        tasks
    }

    /// After a failure it sends the very same bytes again, and then the same idempotency key under a new signature.
    async fn call(&self, grant: &Held, text: &str) -> bool {
        let body = json!({"arguments": comment(text)}).to_string();
        let sign = || {
            self.gateway.sign_raw(
                grant,
                Method::POST,
                "/operations/issues.comment",
                &body,
                &[("idempotency-key", text)],
            )
        };
        let first = sign();
        for signed in [first.clone(), first, sign(), sign(), sign(), sign()] {
            match self.gateway.try_send(&signed).await.map(|answer| answer.status) {
                Ok(200) => {
                    self.successes.fetch_add(1, SeqCst);
                    return true;
                }
                Ok(401 | 403) => return false,
                Ok(409) => {}
                _ => self.note_failure().await,
            }
        }
        false
    }
}
