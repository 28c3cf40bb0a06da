//! The owner API.

use std::time::Duration;

use http::Method;
use serde::Serialize;
use url::Url;

use super::{ClientError, Download, Request, Signer};
use crate::proof::PrivateKey;
use crate::protocol::{
    Decision, FrontEndList, GrantList, GrantQuery, GrantView, IssuedFrontEnd, NewFrontEnd, NewRule, Reconcile,
    RuleChange, RuleList, RuleView, SettlementState, Stopped, Threshold, Thresholds, Timeline, TimelineQuery,
    UnknownOutcomes, Verdict,
};

/// The largest answer. A page of 100 of the largest modifications fits, so no agent can stop its owner from listing.
const RESPONSE_BYTES: usize = 512 << 20;
pub(super) const EXPORT_TIMEOUT: Duration = Duration::from_secs(3600);

/// An owner, who signs with the key that the server has for them. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Owner {
    public_url: Url,
    signer: Signer,
}

impl Owner {
    pub fn new(public_url: Url, key: PrivateKey) -> Self {
        Self { public_url, signer: Signer::new(key) }
    }

    /// One page of the owner's grants, newest first. Its `next` is the `after` of the following page.
    pub async fn grants(&self, query: &GrantQuery) -> Result<GrantList, ClientError> {
        let GrantQuery { state, parent, roots, after, limit } = query;
        let query = [
            ("state", state.map(|state| state.to_string())),
            ("parent", parent.clone()),
            ("roots", roots.then(|| "true".to_owned())),
            ("after", after.clone()),
            ("limit", limit.map(|limit| limit.to_string())),
        ];
        self.request(Method::GET, &["grants"], &query).fetch().await
    }

    /// One grant, with its usage and children.
    pub async fn grant(&self, id: &str) -> Result<GrantView, ClientError> {
        self.request(Method::GET, &["grants", id], &[]).fetch().await
    }

    /// Approves the request as it stood at `revision`. If it has changed since, the error is `conflict`.
    pub async fn approve(&self, id: &str, revision: u64) -> Result<GrantView, ClientError> {
        self.decide(id, &Decision::new(Verdict::Approve, revision)).await
    }

    /// Refuses the request as it stood at `revision`.
    pub async fn deny(&self, id: &str, revision: u64) -> Result<GrantView, ClientError> {
        self.decide(id, &Decision::new(Verdict::Deny, revision)).await
    }

    /// Sends any decision, such as an approval of less than was requested.
    pub async fn decide(&self, id: &str, decision: &Decision) -> Result<GrantView, ClientError> {
        self.post(&["grants", id, "decision"], decision).fetch().await
    }

    /// Ends a grant and all its descendants.
    pub async fn revoke(&self, id: &str) -> Result<(), ClientError> {
        self.request(Method::DELETE, &["grants", id], &[]).send().await?.success().map(drop)
    }

    /// One page of the calls whose outcome nobody knows.
    pub async fn unknown_outcomes(&self, after: Option<&str>) -> Result<UnknownOutcomes, ClientError> {
        self.request(Method::GET, &["reservations"], &[("after", after.map(str::to_owned))]).fetch().await
    }

    /// Says whether such a call took effect.
    pub async fn reconcile(&self, reservation: &str, outcome: &Reconcile) -> Result<SettlementState, ClientError> {
        self.post(&["reservations", reservation], outcome).fetch().await
    }

    /// What needs a challenge before this owner can approve it.
    pub async fn thresholds(&self) -> Result<Thresholds, ClientError> {
        self.request(Method::GET, &["threshold"], &[]).fetch().await
    }

    /// Replaces the owner's own threshold.
    pub async fn set_threshold(&self, threshold: &Threshold) -> Result<Thresholds, ClientError> {
        self.request(Method::PUT, &["threshold"], &[]).json(threshold).fetch().await
    }

    /// The front ends that hold a live AG-UI token of this owner.
    pub async fn front_ends(&self) -> Result<FrontEndList, ClientError> {
        self.request(Method::GET, &["front-ends"], &[]).fetch().await
    }

    /// Makes a token with which a front end decides in the owner's name.
    pub async fn add_front_end(&self, new: &NewFrontEnd) -> Result<IssuedFrontEnd, ClientError> {
        self.post(&["front-ends"], new).fetch().await
    }

    pub async fn revoke_front_end(&self, id: &str) -> Result<(), ClientError> {
        self.request(Method::DELETE, &["front-ends", id], &[]).send().await?.success().map(drop)
    }

    /// The audit log of the task that the grant is in, as JSON Lines for [`crate::protocol::audit::Verifier`].
    pub async fn audit(&self, id: &str) -> Result<Download, ClientError> {
        self.request(Method::GET, &["grants", id, "audit"], &[]).timeout(EXPORT_TIMEOUT).download().await
    }

    /// Part of the audit log of the task that the grant is in.
    pub async fn timeline(&self, id: &str, query: &TimelineQuery) -> Result<Timeline, ClientError> {
        let query = [("after", query.after), ("before", query.before), ("limit", query.limit.map(|n| n as u64))];
        let query = query.map(|(name, number)| (name, number.map(|number| number.to_string())));
        self.request(Method::GET, &["grants", id, "timeline"], &query).fetch().await
    }

    /// Ends all of the owner's grants and requests at once, and suspends their standing rules.
    pub async fn stop_everything(&self) -> Result<Stopped, ClientError> {
        self.request(Method::POST, &["stop"], &[]).fetch().await
    }

    pub async fn rules(&self) -> Result<RuleList, ClientError> {
        self.request(Method::GET, &["rules"], &[]).fetch().await
    }

    pub async fn rule(&self, name: &str) -> Result<RuleView, ClientError> {
        self.request(Method::GET, &["rules", name], &[]).fetch().await
    }

    pub async fn create_rule(&self, rule: &NewRule) -> Result<RuleView, ClientError> {
        self.post(&["rules"], rule).fetch().await
    }

    /// Edits, suspends or resumes a standing rule.
    pub async fn change_rule(&self, name: &str, change: &RuleChange) -> Result<RuleView, ClientError> {
        self.request(Method::PATCH, &["rules", name], &[]).json(change).fetch().await
    }

    /// Removes a standing rule, which ends what it has issued.
    pub async fn remove_rule(&self, name: &str) -> Result<(), ClientError> {
        self.request(Method::DELETE, &["rules", name], &[]).send().await?.success().map(drop)
    }

    fn post(&self, route: &[&str], content: &impl Serialize) -> Request<'_> {
        self.request(Method::POST, route, &[]).json(content)
    }

    pub(super) fn request(&self, method: Method, route: &[&str], query: &[(&str, Option<String>)]) -> Request<'_> {
        let mut url = self.public_url.clone();
        // A URL that takes no path is not an HTTP one, and is refused when the request is sent.
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(["owner", "api"]).extend(route);
        }
        for (name, value) in query {
            if let Some(value) = value {
                url.query_pairs_mut().append_pair(name, value);
            }
        }
        self.signer.request(method, url).response_limit(RESPONSE_BYTES)
    }
}
