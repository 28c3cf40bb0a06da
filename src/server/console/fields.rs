//! A form whose fields depend on what it shows. After an error, a page shows it again as it was filled in.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::authority::json::{self, JsonError};
use crate::domain::Error;
use crate::proof::PublicKey;

/// A ticked box that nobody sees. A browser sends no field for an unticked box, so this one tells a form with every
/// box unticked from a post that has no boxes at all.
const BOXES_SENT: &str = "boxes";

#[derive(Default, Deserialize)]
#[serde(transparent)]
pub struct Fields(HashMap<String, String>);

impl Fields {
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(name.to_owned(), value.to_string());
        self
    }

    /// Returns a field, trimmed. One that was not sent is empty.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |text| text.trim())
    }

    /// Whether a box is ticked, as every box is at first.
    pub fn is_ticked(&self, name: &str) -> bool {
        self.0.contains_key(name) || !self.0.contains_key(BOXES_SENT)
    }

    /// Reads one of the values that a radio button or a list offers.
    pub fn choice<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let chosen = Some(self.text(name)).filter(|text| !text.is_empty());
        let chosen = chosen.map(|text| serde_json::from_value(text.into())).transpose();
        chosen.map_err(|_| Error::invalid(format!("`{name}` is not one of the choices")))
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let typed = Some(self.text(name)).filter(|text| !text.is_empty());
        let unfit = |_| Error::invalid(format!("{} takes a whole number", name.replace('_', " ")));
        typed.map(str::parse).transpose().map_err(unfit)
    }
}

/// Returns the entries of a text area that takes one on each line.
pub fn entries(text: &str) -> Vec<String> {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

/// Parses JSON that was pasted into a text area, perhaps with the byte order mark of its file.
pub fn pasted_json(text: &str) -> Result<Value, JsonError> {
    json::parse(text.trim().trim_start_matches('\u{feff}').as_bytes())
}

pub fn pasted_key(text: &str) -> Result<PublicKey, Error> {
    let invalid = |cause: &dyn std::fmt::Display| Error::invalid(format!("the public key: {cause}"));
    let jwk = pasted_json(text).map_err(|error| invalid(&error))?;
    PublicKey::from_jwk(&jwk).map_err(|error| invalid(&error))
}
