//! Taking credentials out of a command's environment.

use std::env;
use std::process::Command;

use super::Secrets;

/// Words in a variable's name that mark a credential.
const CREDENTIAL_WORDS: [&str; 10] =
    ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS", "KEY", "APIKEY", "PAT"];
/// A shorter secret could be a part of any value by chance.
const MIN_SECRET_BYTES: usize = 8;

impl Secrets {
    /// Removes credentials, and returns their names. `keep` overrules only the guess by name.
    pub fn clean_environment(&self, command: &mut Command, keep: &[String]) -> Vec<String> {
        let mut removed = Vec::new();
        for (variable, value) in env::vars_os() {
            let (name, value) = (variable.to_string_lossy().into_owned(), value.to_string_lossy());
            let is_ours = name.starts_with("AGNAP_");
            let is_known = self.variables.contains(&name)
                || self.values.iter().any(|secret| secret.len() >= MIN_SECRET_BYTES && value.contains(secret));
            if is_ours || is_known || looks_like_credential(&name, &value) && !keep.contains(&name) {
                command.env_remove(variable);
                removed.extend((!is_ours).then_some(name));
            }
        }
        removed.sort();
        removed
    }
}

pub fn looks_like_credential(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    // GIT_CONFIG_KEY_0 names a setting, and git fails without it.
    let has_word = name.split('_').any(|word| CREDENTIAL_WORDS.contains(&word)) && !name.starts_with("GIT_CONFIG_KEY_");
    has_word || name.ends_with("PASSWORD") || url::Url::parse(value).is_ok_and(|url| url.password().is_some())
}
