//! Why a key or a proof is refused, in words for the developer who sent it.

use super::jws::JwsError;
use super::{Algorithm, ProofMethod};

/// A key that cannot be used. The text never holds key material.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    #[error("a JWK must be a JSON object")]
    NotAnObject,
    #[error("the JWK needs the member \"{0}\", as a string")]
    MissingMember(&'static str),
    #[error("the JWK's \"kid\" must be 1 to 256 printable ASCII characters, since a signature's keyid repeats it")]
    InvalidKid,
    #[error("the algorithm {0:?} is not supported; use EdDSA, Ed25519, ES256, ES384, RS256, PS256 or PS512")]
    UnsupportedAlgorithm(String),
    #[error("a symmetric key (kty \"oct\") is never sent by value; use the public half of a key pair")]
    Symmetric,
    #[error("the JWK holds the private member \"{0}\"; only the public key belongs here")]
    PrivateMember(&'static str),
    #[error("the JWK is a public key (it has no \"d\"); signing needs the private one")]
    NotPrivate,
    #[error("the JWK's \"{member}\" must be \"{expected}\" for signatures with {algorithm}")]
    WrongMember { member: &'static str, expected: &'static str, algorithm: Algorithm },
    #[error("the JWK's \"{0}\" must be base64url, without padding or stray bits")]
    NotBase64Url(&'static str),
    #[error("the JWK's \"{member}\" must hold exactly {expected} bytes, not {found}")]
    WrongLength { member: &'static str, expected: usize, found: usize },
    #[error("the JWK's \"{0}\" is not in its one canonical form: drop leading zero bytes, and reduce a coordinate")]
    NotCanonical(&'static str),
    #[error("the Ed25519 key is a point of small order, for which anyone can sign; generate a new key")]
    SmallOrder,
    #[error("the RSA modulus has {0} bits; use one of 2048 to 8192")]
    RsaSize(usize),
    #[error("the RSA exponent must be odd, at least 3 and at most 32 bits long; 65537 is usual")]
    RsaExponent,
    #[error("the JWK's members do not form a valid {0} key; export the key again")]
    InvalidMaterial(Algorithm),
    #[error(
        "a key must be an object with \"proof\" and one of \"jwk\", \"cert\" and \"cert#S256\", \
        such as {{\"proof\": \"httpsig\", \"jwk\": {{…}}}}"
    )]
    NotAKeyObject,
    #[error("the key is given in several formats; keep one of \"jwk\", \"cert\" and \"cert#S256\"")]
    SeveralFormats,
    #[error("the certificate cannot be used: {0}")]
    InvalidCertificate(String),
    #[error("\"cert#S256\" must be the SHA-256 hash of the certificate's DER, in base64url without padding")]
    InvalidThumbprint,
    #[error(
        "\"cert#S256\" names neither this connection's client certificate nor a registered one; \
        send the certificate as \"cert\""
    )]
    UnknownCertificate,
    #[error("the text holds no unencrypted Ed25519, P-256, P-384 or RSA private key in PEM")]
    NotPemKey,
    #[error("the proof method {0:?} is not supported; use \"httpsig\", \"jwsd\", \"jws\" or \"mtls\"")]
    UnsupportedProof(String),
    #[error("the object form of \"proof\" needs \"{member}\": {expected}; or send the string \"httpsig\" in its place")]
    ProofMember { member: &'static str, expected: String },
    #[error("the cryptography library failed to make a key or a signature")]
    Crypto,
}

/// A request that does not prove its key (RFC 9635 §7.3). The text is safe to send back: it holds no token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProofError {
    #[error("the request is not signed: send Signature-Input and Signature headers (RFC 9421) with tag=\"gnap\"")]
    Unsigned,
    #[error("the {field} header is not a valid structured field (RFC 9651): {reason}")]
    MalformedField { field: String, reason: String },
    #[error("{what} is longer than {limit} bytes; shorten it")]
    TooLong { what: String, limit: usize },
    #[error("the request has more than {limit} {what}; send fewer")]
    TooMany { what: &'static str, limit: usize },
    #[error(
        "Signature-Input needs the member {label} as a list of quoted names, such as {label}=(\"@method\" \"@target-uri\")"
    )]
    MalformedInput { label: String },
    #[error("the Signature header needs the member {label}=:<base64>: to go with the one in Signature-Input")]
    MissingSignature { label: String },
    #[error("no signature has the parameter tag=\"gnap\"; add it (RFC 9635 §7.3.1)")]
    WrongTag,
    #[error("the signature needs keyid={expected:?}, the \"kid\" of the key that must sign this request, but has {}",
        found.as_ref().map_or("none".to_owned(), |found| format!("{found:?}")))]
    WrongKeyId { expected: String, found: Option<String> },
    #[error("remove the signature's alg parameter: in GNAP the key decides the algorithm (RFC 9635 §7.3.1)")]
    AlgParameter,
    #[error("the signature's {name} parameter must be {expected}")]
    InvalidParameter { name: &'static str, expected: &'static str },
    #[error("the signature's created time is {} s {} the server's clock, which reads {now}; at most {max_skew} s is allowed. \
        Sign each request afresh, count in seconds, and check the clock",
        ahead.unsigned_abs(), if *ahead > 0 { "ahead of" } else { "behind" })]
    ClockSkew { ahead: i64, now: i64, max_skew: i64 },
    #[error("the signature expired at {expires}, and the server's clock reads {now}; sign the request again")]
    Expired { expires: i64, now: i64 },
    #[error("the signature must cover \"{0}\"; add it to the list in Signature-Input (RFC 9635 §7.3.1)")]
    NotCovered(&'static str),
    #[error("the signature covers {component}, which {reason}")]
    InvalidComponent { component: String, reason: &'static str },
    #[error(
        "the Content-Digest header needs {algorithm}=:<base64>:, the algorithm that the key's proof names \
        (sha-256 unless its object form says otherwise)"
    )]
    MissingDigest { algorithm: &'static str },
    #[error("Content-Digest does not match the {length} bytes that arrived; hash the body exactly as it is sent")]
    DigestMismatch { length: usize },
    #[error(
        "the signature has {found} bytes, but one by this {algorithm} key has {expected}; \
        sign with that key, and send ECDSA as r and s side by side, not as DER"
    )]
    SignatureLength { algorithm: Algorithm, expected: usize, found: usize },
    #[error(
        "the signature does not verify with the {algorithm} key {keyid:?}. The server used \"@method\": {method} and \
        \"@target-uri\": {target_uri}; sign exactly these, and change no covered header afterwards"
    )]
    BadSignature { algorithm: Algorithm, keyid: String, method: String, target_uri: String },
    #[error("send exactly one Authorization header, of the form \"GNAP <token>\" (RFC 9635 §7.2)")]
    MalformedAuthorization,
    #[error("send exactly one Detached-JWS header (RFC 9635 §7.3.3)")]
    NoDetachedJws,
    #[error("with the proof \"jws\", send the content as a compact JWS, of type application/jose (RFC 9635 §7.3.4)")]
    NotAttached,
    #[error("the content is a JWS, but the key's proof is \"{0}\"; send the content as application/json")]
    UnexpectedJws(ProofMethod),
    #[error("the JWS header needs \"{member}\": {expected:?}")]
    WrongJwsMember { member: &'static str, expected: String },
    #[error("the JWS header needs \"ath\", the token's SHA-256 hash in base64url, exactly when a token is sent")]
    WrongTokenHash,
    #[error(
        "the JWS payload does not match the {length} bytes of content: a detached JWS signs the 32 bytes of their \
        SHA-256 hash, or nothing if there is no content"
    )]
    PayloadMismatch { length: usize },
    #[error(
        "no TLS client certificate arrived with the request: present one with an Ed25519, P-256, P-384 or RSA key, \
        to a server that has mTLS turned on"
    )]
    NoCertificate,
    #[error("the TLS client certificate holds the key {found}, but this request must come from the key {expected}")]
    WrongCertificate { expected: String, found: String },
    #[error("the new key must have the same proof method and parameters as the old one (RFC 9635 §6.1.1)")]
    ProofChanged,
    #[error("mtls has no key rotation (RFC 9635 §7.3.2.1); renew the certificate with the same key, or ask anew")]
    NoRotation,
    #[error("the new key must sign a JWS whose payload is the old key's JWS, of \"typ\" \"{inner_type}\"")]
    NotNested { inner_type: &'static str },
    #[error(
        "it needs a signature with tag=\"gnap-rotate\" that covers \"signature\" and \"signature-input\", \
        each with ;key=\"<the label of the old key's signature>\" (RFC 9635 §7.3.1.1)"
    )]
    NotCountersigned,
    #[error("the new key is not proved: {0}")]
    NewKey(Box<ProofError>),
    #[error(transparent)]
    Jws(#[from] JwsError),
    #[error(transparent)]
    Key(#[from] KeyError),
}
