//! TLS, and the request for a client certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use crate::files::{self, FileError};
use crate::proof::Certificate;

/// The `[tls]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// PEM: the certificate, then its chain.
    pub cert: PathBuf,
    /// PEM.
    pub key: PathBuf,
    /// Asks each caller for a certificate. A browser that holds one then asks its user.
    #[serde(default)]
    pub mtls: bool,
}

impl TlsConfig {
    pub(super) fn acceptor(&self, folder: &Path) -> Result<TlsAcceptor, FileError> {
        let (cert_path, key_path) = (folder.join(&self.cert), folder.join(&self.key));
        let chain = files::read_certificates(&cert_path)?;
        let key = PrivateKeyDer::from_pem_slice(files::read_text(&key_path)?.as_bytes())
            .map_err(|_| FileError::new(&key_path, "it holds no unencrypted private key in PEM"))?;
        let unfit = |error| FileError::new(&key_path, format!("it is no key for {}: {error}", cert_path.display()));

        let provider = crypto::aws_lc_rs::default_provider();
        let verifier = Arc::new(Possession(provider.signature_verification_algorithms));
        let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = match self.mtls {
            true => builder.map_err(unfit)?.with_client_cert_verifier(verifier),
            false => builder.map_err(unfit)?.with_no_client_auth(),
        };
        // Early data stays off: an mTLS call has no other defence against replay.
        let mut config = builder.with_single_cert(chain, key).map_err(unfit)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

/// A certificate that cannot be used counts as none, since its caller may not mean to prove anything with it.
pub(super) fn usable(der: &[u8]) -> Option<Certificate> {
    Certificate::from_der(der).inspect_err(|error| tracing::debug!(%error, "a client certificate is ignored")).ok()
}

/// Takes any certificate whose key signs the handshake. Whether that key may do anything is decided for each request
/// (RFC 9635 §11.4).
#[derive(Debug)]
struct Possession(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for Possession {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _chain: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
