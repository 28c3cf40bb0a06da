//! TLS, and the request for a client certificate.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use crate::files::{self, FileError};
use crate::proof::Certificate;

/// How often, at most, a handshake looks for a renewed certificate.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The `[tls]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// PEM: the certificate, then its chain.
    pub cert: PathBuf,
    /// PEM: the private key.
    pub key: PathBuf,
    /// Asks each caller for a certificate. A browser that holds one then asks its user.
    #[serde(default)]
    pub mtls: bool,
}

impl TlsConfig {
    pub(super) fn acceptor(&self, folder: &Path) -> Result<TlsAcceptor, FileError> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let files = Files { cert: folder.join(&self.cert), key: folder.join(&self.key), provider: provider.clone() };
        let verifier = Arc::new(AnyClientCert(provider.signature_verification_algorithms));
        let builder = (ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions())
            .map_err(|error| FileError::new(&files.cert, error))?;
        let builder =
            if self.mtls { builder.with_client_cert_verifier(verifier) } else { builder.with_no_client_auth() };
        let served =
            Mutex::new(LoadedCert { checked_at: Instant::now(), contents: files.contents(), identity: files.load()? });
        // Early data stays off: an mTLS call has no other defence against replay.
        let mut config = builder.with_cert_resolver(Arc::new(ReloadingCert { files, served }));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

#[derive(Debug)]
struct Files {
    cert: PathBuf,
    key: PathBuf,
    provider: Arc<CryptoProvider>,
}

impl Files {
    /// The bytes of both files, which unlike a time stamp show every replacement. A pipe is not read a second time.
    fn contents(&self) -> [Option<Vec<u8>>; 2] {
        [&self.cert, &self.key].map(|path| path.is_file().then(|| fs::read(path).ok())?)
    }

    fn load(&self) -> Result<Arc<CertifiedKey>, FileError> {
        let chain = files::read_certificates(&self.cert)?;
        let key = PrivateKeyDer::from_pem_slice(files::read_text(&self.key)?.as_bytes())
            .map_err(|_| FileError::new(&self.key, "it holds no unencrypted private key in PEM"))?;
        let mismatch = |error| FileError::new(&self.key, format!("it is no key for {}: {error}", self.cert.display()));
        CertifiedKey::from_der(chain, key, &self.provider).map(Arc::new).map_err(mismatch)
    }
}

/// Gives each handshake the last certificate and key that fitted each other.
#[derive(derive_more::Debug)]
#[debug("{files:?}")]
struct ReloadingCert {
    files: Files,
    served: Mutex<LoadedCert>,
}

struct LoadedCert {
    checked_at: Instant,
    /// What the files held when they were last tried.
    contents: [Option<Vec<u8>>; 2],
    identity: Arc<CertifiedKey>,
}

impl LoadedCert {
    fn reload(&mut self, files: &Files) {
        let contents = files.contents();
        self.checked_at = Instant::now();
        if contents == self.contents {
            return;
        }
        self.contents = contents;
        match files.load() {
            Ok(identity) => {
                tracing::info!("the TLS certificate was read again");
                self.identity = identity;
            }
            Err(error) => tracing::warn!(%error, "the TLS files have changed, but the last certificate stays in use"),
        }
    }
}

impl ResolvesServerCert for ReloadingCert {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut served = self.served.lock();
        if served.checked_at.elapsed() >= RELOAD_INTERVAL {
            served.reload(&self.files);
        }
        Some(served.identity.clone())
    }
}

/// Leaves out the private key.
/// Parses a client certificate. An unusable one counts as none, since its caller may not mean to prove anything.
pub(super) fn usable(der: &[u8]) -> Option<Certificate> {
    Certificate::from_der(der).inspect_err(|error| tracing::debug!(%error, "a client certificate is ignored")).ok()
}

/// Takes any certificate whose key signs the handshake. Whether that key may do anything is decided for each request
/// (RFC 9635 §11.4).
#[derive(Debug)]
struct AnyClientCert(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyClientCert {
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
