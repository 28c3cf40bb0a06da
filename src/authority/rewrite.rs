//! Reading and replacing the constraints of an item in their written form.

use serde_json::{Map, Value, json};

use super::json::sorted;
use super::{InvalidAccess, Right};

impl Right {
    /// The arguments of its first operation with their constraints, in the order of [`Right::describe`].
    pub(crate) fn written_arguments(&self) -> Vec<(String, Value)> {
        let written = self.operations().next().and_then(|operation| self.written_constraints(operation));
        written.into_iter().flat_map(sorted).map(|(name, constraint)| (name.clone(), constraint.clone())).collect()
    }

    /// The item with other constraints, each given by operation and argument. What was optional stays so.
    pub(crate) fn with_constraints<'a>(
        &self,
        constraints: impl IntoIterator<Item = (&'a str, &'a str, Value)>,
    ) -> Result<Self, InvalidAccess> {
        let mut constraints = constraints.into_iter().peekable();
        if constraints.peek().is_none() {
            return Ok(self.clone());
        }
        let mut written = json!(self);
        for (operation, argument, mut constraint) in constraints {
            let old = written.get_mut("operations").and_then(|all| all.get_mut(operation)?.get_mut(argument));
            let old = old.ok_or_else(|| InvalidAccess::new("there is no such argument").in_member(argument))?;
            if old["optional"] == true && constraint.get("wildcard").is_none() {
                constraint["optional"] = true.into();
            }
            *old = constraint;
        }
        Self::from_json(&written)
    }

    pub(crate) fn without_validity(&self) -> Result<Self, InvalidAccess> {
        self.rewritten(|members| drop(members.remove("validity")))
    }

    /// The item with no validity, and with no ceiling of a single call.
    pub(crate) fn repeatable(&self) -> Result<Self, InvalidAccess> {
        self.without_validity()?.rewritten(|members| {
            if let Some(Value::Object(mut ceilings)) = members.remove("ceilings") {
                ceilings.retain(|_, ceiling| *ceiling != json!({"calls": 1}));
                members.extend((!ceilings.is_empty()).then(|| ("ceilings".to_owned(), ceilings.into())));
            }
        })
    }

    /// The item after an edit of its JSON members. Other rights come back unchanged.
    fn rewritten(&self, edit: impl FnOnce(&mut Map<String, Value>)) -> Result<Self, InvalidAccess> {
        let mut written = json!(self);
        written.as_object_mut().filter(|_| self.is_operation()).map(edit);
        Self::from_json(&written)
    }
}
