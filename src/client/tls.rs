//! What a signer brings to a TLS handshake: whom it trusts, and its own certificate.

use reqwest::{ClientBuilder, Identity};
use rustls_pki_types::CertificateDer;

use super::ClientError;
use crate::proof::{Certificate, PrivateKey};

#[derive(Clone, Debug, Default)]
pub(super) struct TlsSettings {
    /// If there are any, they replace the system's.
    pub roots: Vec<CertificateDer<'static>>,
    /// Without a certificate, the key signs one for itself.
    pub identity: Option<(PrivateKey, Option<Certificate>)>,
}

impl TlsSettings {
    pub fn apply(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, ClientError> {
        if !self.roots.is_empty() {
            let roots: Result<Vec<_>, _> = self.roots.iter().map(|root| reqwest::Certificate::from_der(root)).collect();
            builder = builder.tls_certs_only(roots.map_err(unusable)?);
        }
        match &self.identity {
            Some((key, certificate)) => Ok(builder.identity(identity(key, certificate.as_ref())?)),
            None => Ok(builder),
        }
    }
}

fn identity(key: &PrivateKey, certificate: Option<&Certificate>) -> Result<Identity, ClientError> {
    let pair = rcgen::KeyPair::try_from(key.to_pkcs8().map_err(unusable)?).map_err(unusable)?;
    let certificate = match certificate {
        Some(given) => format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", given.to_base64()),
        None => rcgen::CertificateParams::default().self_signed(&pair).map_err(unusable)?.pem(),
    };
    Identity::from_pem([certificate, pair.serialize_pem()].concat().as_bytes()).map_err(unusable)
}

fn unusable(cause: impl std::fmt::Display) -> ClientError {
    ClientError::InvalidRequest(format!("TLS cannot be set up: {cause}"))
}
