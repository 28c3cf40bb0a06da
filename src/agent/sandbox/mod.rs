//! Keeping a command away from agnap's secrets.
//!
//! Landlock can only allow, and what it allows for a folder holds for all beneath. So by itself it hides a secret by
//! allowing each of its neighbours, and no file can be made beside the secret or any folder above it. Where the system
//! gives us a mount namespace, mounts cover the secrets in place of that, and Landlock keeps the mounts as they are.
//! What an older Landlock cannot govern is refused by a filter on system calls, where it would lead to a secret.

mod environment;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod plan;
#[cfg(target_os = "linux")]
mod rules;
#[cfg(target_os = "linux")]
mod seccomp;
mod secrets;
#[cfg(target_os = "linux")]
mod stage;
mod tools;

pub use self::environment::looks_like_credential;
#[cfg(target_os = "linux")]
pub use self::plan::Sandbox;
pub use self::secrets::Secrets;
#[cfg(target_os = "linux")]
pub use self::stage::run_stage;
pub use self::tools::SECRET_ARGUMENT_ADVICE;

#[cfg(not(target_os = "linux"))]
pub enum Sandbox {}

#[cfg(not(target_os = "linux"))]
impl Sandbox {
    pub fn new(_: &Secrets, _: &[std::path::PathBuf], _: bool) -> anyhow::Result<Self> {
        anyhow::bail!("a command can be confined only on Linux; with --unconfined it runs all the same")
    }

    pub fn for_tool(_: &Secrets, _: &std::path::Path) -> anyhow::Result<Self> {
        anyhow::bail!("that works only on Linux")
    }

    pub fn is_intact(&self) -> bool {
        match *self {}
    }

    pub fn closed_folders(&self) -> Option<String> {
        match *self {}
    }

    pub fn gaps(&self) -> Option<String> {
        match *self {}
    }

    pub fn notes(&self) -> Vec<String> {
        match *self {}
    }

    pub fn command(&self) -> anyhow::Result<std::process::Command> {
        match *self {}
    }

    pub async fn breach(&self) -> &std::path::Path {
        match *self {}
    }
}
