//! Durable grants whose token is opaque, signed or encrypted.

use std::path::Path;
use std::process::Command;

use agnap::proof::ProofMethod;
use anyhow::{Result, ensure};
use serde_json::json;

use crate::deployment::{Database, Deployment};
use crate::grants::new_key;
use crate::measure::Measurement;
use crate::options::Load;

pub const FORMATS: [&str; 3] = ["opaque", "jwt-signed", "jwt-encrypted"];

pub async fn measure(database: Database, format: &str, load: Load) -> Result<Measurement> {
    let (client, server) = (new_key()?, new_key()?);
    let parties = |folder: &Path| {
        std::fs::write(folder.join("viewer.pub.jwk"), serde_json::to_vec(client.public())?)?;
        std::fs::write(folder.join("photos.pub.jwk"), serde_json::to_vec(server.public())?)?;
        let mut key_new = Command::new(env!("CARGO_BIN_EXE_agnap"));
        ensure!(key_new.args(["key", "new", "sealing", "--encryption"]).current_dir(folder).output()?.status.success());
        let settings = match format {
            "opaque" => String::new(),
            "jwt-signed" => format!("token_format = '{format}'"),
            _ => format!("token_format = '{format}'\nencryption_key = 'sealing.pub.jwk'"),
        };
        Ok(format!(
            "[[rule]]\nname = 'viewer'\nowner = 'owner'\nclient = 'viewer.pub.jwk'\naccess = ['photos']\n\
             [[resource_server]]\nid = 'photos'\nkey = 'photos.pub.jwk'\nowners = ['owner']\nrights = ['photos']\n{settings}"
        ))
    };
    let deployment = Deployment::with(database, ProofMethod::HttpSig, parties).await?;
    deployment.target().measure(load, || Ok(vec![deployment.root_request(&client, &json!(["photos"]))?])).await
}
