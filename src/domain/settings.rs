//! What the operator chose, as the domain needs it.

use time::Duration;

use crate::domain::GrantId;
use crate::proof::ProofMethod;
use crate::protocol::Threshold;
use crate::public_url::PublicUrl;

#[derive(Clone, Debug)]
pub struct Settings {
    pub public_url: PublicUrl,
    pub proof_methods: Vec<ProofMethod>,
    pub poll_wait: Duration,
    pub token_lifetime: Duration,
    /// How long a request waits for its owner.
    pub request_lifetime: Duration,
    /// How long an item lasts when its `validity` gives no end.
    pub grant_lifetime: Duration,
    /// When an unsettled reservation becomes unknown.
    pub reservation_timeout: Duration,
    /// How far a signature's `created` may be from our clock.
    pub clock_skew: Duration,
    /// How long ended grants, their audit logs and settled reservations are kept.
    pub retention: Duration,
    /// How many requests of children and asks may wait for the owner in one task.
    pub undecided_per_task: u32,
    /// How many requests may wait for the owner in all the tasks of one rule.
    pub undecided_per_rule: u32,
    /// What no owner approves without a challenge.
    pub threshold: Threshold,
}

impl Settings {
    /// The grant endpoint, which is also the server's identity (RFC 9635 §1.2).
    pub fn grant_endpoint(&self) -> String {
        self.public_url.join("/gnap")
    }

    /// The names of the proof methods, for discovery.
    pub fn proof_names(&self) -> Vec<String> {
        self.proof_methods.iter().map(ToString::to_string).collect()
    }

    pub fn poll_wait_seconds(&self) -> u32 {
        self.poll_wait.whole_seconds().try_into().unwrap_or(u32::MAX)
    }

    pub fn interaction_uri(&self, grant: &GrantId, link: &str) -> String {
        format!("{}/interact/{grant}/{link}", self.public_url)
    }

    pub fn user_code_uri(&self) -> String {
        self.public_url.join("/code")
    }

    /// Where an owner says how calls of unknown outcome ended.
    pub fn outcomes_uri(&self) -> String {
        self.public_url.join("/owner/outcomes")
    }

    pub fn owner_page_uri(&self, grant: &GrantId) -> String {
        format!("{}/owner/grants/{grant}", self.public_url)
    }
}
