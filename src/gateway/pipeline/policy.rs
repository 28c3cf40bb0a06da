//! The operator's own limits, which hold whatever a grant says.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::schema::Schema;
use crate::authority::{Call, PathArgument, Right};
use crate::client::layer::{Refusal, RefusalCode};
use crate::clock;
use crate::gateway::config::{ConfigError, Within};

/// The `[policy]` table, by operation.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct Policies(Arc<BTreeMap<String, PolicyConfig>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyConfig {
    enabled: Option<bool>,
    /// Constraints as in a grant. An argument that is not named here is free.
    #[serde(default)]
    arguments: Map<String, Value>,
}

pub(crate) enum Policy {
    Unrestricted,
    Off,
    Bounded { arguments: Vec<String>, bounds: Right },
}

impl Policies {
    pub fn of(&self, operation: &str, schema: &Schema) -> Result<Policy, ConfigError> {
        let Some(config) = self.0.get(operation) else { return Ok(Policy::Unrestricted) };
        Policy::new(operation, config, schema).within(format_args!("policy.{operation:?}"))
    }

    /// Refuses a policy for an unknown operation. A misspelt name would leave the real one without its limits.
    pub fn refuse_stray(&self, is_known: impl Fn(&str) -> bool) -> Result<(), ConfigError> {
        let stray = self.0.keys().find(|name| !is_known(name));
        stray.map_or(Ok(()), |name| Err(ConfigError::new(format!("policy.{name:?}: there is no such operation"))))
    }
}

impl Policy {
    fn new(operation: &str, config: &PolicyConfig, schema: &Schema) -> Result<Self, ConfigError> {
        if config.enabled == Some(false) {
            return Ok(Self::Off);
        }
        let arguments: Vec<_> = config.arguments.keys().cloned().collect();
        if let Some(unknown) = arguments.iter().find(|name| !schema.has_argument(name)) {
            return Err(ConfigError::new(format!("the operation has no argument `{unknown}`")));
        }
        let item = json!({"type": "agent_operation", "operations": {operation: config.arguments}});
        Ok(Self::Bounded { arguments, bounds: Right::from_json(&item).map_err(ConfigError::new)? })
    }

    pub fn path_arguments(&self, operation: &str) -> Vec<PathArgument> {
        match self {
            Self::Bounded { bounds, .. } => bounds.path_arguments(operation),
            Self::Unrestricted | Self::Off => Vec::new(),
        }
    }

    pub fn is_off(&self) -> bool {
        matches!(self, Self::Off)
    }

    /// Checks a call, and leaves it as it was. A refusal has no `required_access`, since no owner can lift it.
    pub fn check(&self, call: &mut Call) -> Result<(), Refusal> {
        let refuse = |reason: &dyn std::fmt::Display| {
            let description = format!("the gateway's policy forbids this call, whatever is granted: {reason}");
            Refusal::new(RefusalCode::InsufficientAccess, description)
        };
        match self {
            Self::Unrestricted => Ok(()),
            Self::Off => Err(refuse(&format_args!("{} is switched off", call.operation))),
            Self::Bounded { arguments, bounds } => {
                // An item covers only calls whose every argument it names, so it is shown just the bounded ones.
                let arguments = arguments.iter().filter_map(|name| call.arguments.remove_entry(name)).collect();
                let bounded = Call { operation: call.operation.clone(), arguments };
                let verdict = bounds.covers(&bounded, clock::now()).map_err(|denial| refuse(&denial));
                call.arguments.extend(bounded.arguments);
                verdict
            }
        }
    }
}
