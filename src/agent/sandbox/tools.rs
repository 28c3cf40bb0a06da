//! What an `[[mcp]]` table with a `command` adds to the secrets, and what its own process is spared.

use std::env;
use std::path::Path;

use toml::{Table, Value};

use super::secrets::named_file;
use super::{Secrets, looks_like_credential};
use crate::files;

pub const SECRET_ARGUMENT_ADVICE: &str =
    "pass it in `env` instead, or run the gateway where agents cannot list processes";
const SCRIPT_EXTENSIONS: [&str; 13] =
    ["js", "mjs", "cjs", "ts", "mts", "py", "pyz", "sh", "rb", "pl", "php", "jar", "dll"];

impl Secrets {
    pub(super) fn add_tool(&mut self, folder: &Path, tool: &Table) {
        let cwd = tool.get("cwd").and_then(Value::as_str).map_or_else(|| folder.to_owned(), |cwd| folder.join(cwd));
        let words = tool.get("command").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let name = || tool.get("name").and_then(Value::as_str).map(str::to_owned);
        if words.iter().any(Value::is_table) {
            self.exposing_tools.extend(name());
        }
        if tool.get("confine").and_then(Value::as_bool) == Some(false) {
            self.unconfined_tools.extend(name());
        }
        let variables = tool.get("env").and_then(Value::as_table).into_iter().flatten();
        let variables = variables.map(|(name, value)| (name.as_str(), value));
        for (position, (name, setting)) in words.iter().map(|word| ("", word)).chain(variables).enumerate() {
            let Some(text) = setting.as_str() else {
                self.add_setting(folder, "", setting);
                // As GOOGLE_APPLICATION_CREDENTIALS does, it may only say where the real secret is.
                self.hidden.extend(secret(folder, setting).and_then(|secret| named_file(&cwd, &secret)));
                continue;
            };
            let Some(file) = named_file(&cwd, text) else { continue };
            if looks_like_credential(name, text) {
                self.hidden.insert(file);
                continue;
            }
            let is_script = file.extension().is_some_and(|it| SCRIPT_EXTENSIONS.iter().any(|script| it == *script));
            let is_code = position == 0 || is_script || has_shebang(&file);
            self.tool_data.extend((!is_code).then(|| file.clone()));
            self.read_only.insert(file);
        }
        self.tool_folders.insert(cwd);
    }

    /// A warning for each tool whose command line holds a secret, which no confinement hides.
    pub fn secret_arguments(&self) -> impl Iterator<Item = String> {
        self.exposing_tools.iter().map(|name| {
            format!("the `command` of `{name}` holds a secret, which any process can read, a confined one too")
        })
    }

    /// The secrets to keep from a tool: all but the files that its own `words` name, such as its credential.
    pub fn kept_from_tool(&self, cwd: &Path, words: &[String]) -> Self {
        // As written, since an agent may be able to make such a name a link to another secret.
        let own: Vec<_> = words.iter().filter_map(|word| named_file(cwd, word)).collect();
        let mut secrets = self.clone();
        secrets.hidden.retain(|path| !own.contains(path));
        secrets.read_only.retain(|path| !self.tool_data.contains(path));
        // A tool starts in the configuration's folder, so the files there are covered singly.
        secrets.folders.clear();
        secrets
    }
}

fn secret(folder: &Path, source: &Value) -> Option<String> {
    match source.get("file").and_then(Value::as_str) {
        Some(file) => Some(files::read_text(&folder.join(file)).ok()?.trim().to_owned()),
        None => env::var(source.get("env")?.as_str()?).ok(),
    }
}

fn has_shebang(file: &Path) -> bool {
    let mut start = [0; 2];
    std::fs::File::open(file).and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start)).is_ok()
        && start == *b"#!"
}
