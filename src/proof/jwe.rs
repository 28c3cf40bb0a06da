//! Compact JSON Web Encryption (RFC 7516) of a JWT, in one suite: `ECDH-ES` on P-256, with `A256GCM`.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, ECDH_P256, ParsedPublicKey, UnparsedPublicKey};
use aws_lc_rs::encoding::{AsBigEndian, EcPrivateKeyBin};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::kdf::{SskdfDigestAlgorithmId, get_sskdf_digest_algorithm, sskdf_digest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{base64url, digest, from_base64url};

const ALG: &str = "ECDH-ES";
const ENC: &str = "A256GCM";
const COORDINATE_BYTES: usize = 32;

/// A JWE, or a key for one, that cannot be made or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JweError {
    #[error(
        "an encryption key is a P-256 JWK whose \"alg\", if it has one, is \"ECDH-ES\": see `agnap key new --help`"
    )]
    Key,
    #[error("this is a private key: give its public half")]
    PrivateKey,
    #[error("this is a public key: give its private half")]
    PublicKey,
    #[error("it is not a compact JWE with ECDH-ES and A256GCM for this key")]
    Undecryptable,
    #[error("the cryptographic library failed")]
    Crypto,
}

/// The public key of a JWE's recipient. It serializes as a JWK.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct EncryptionKey {
    /// Uncompressed.
    point: Vec<u8>,
    kid: Option<String>,
}

fn coordinate(jwk: &Value, member: &str) -> Option<Vec<u8>> {
    from_base64url(jwk.get(member)?.as_str()?).filter(|bytes| bytes.len() == COORDINATE_BYTES)
}

impl EncryptionKey {
    fn from_public_members(jwk: &Value) -> Option<Self> {
        let text = |member| jwk.get(member).and_then(Value::as_str);
        let suits = (text("kty")?, text("crv")?) == ("EC", "P-256")
            && text("alg").is_none_or(|alg| alg == ALG)
            && text("use").is_none_or(|purpose| purpose == "enc");
        let point = [vec![4], coordinate(jwk, "x")?, coordinate(jwk, "y")?].concat();
        ParsedPublicKey::try_from(UnparsedPublicKey::new(&ECDH_P256, &point)).ok()?;
        suits.then(|| Self { point, kid: text("kid").map(str::to_owned) })
    }

    fn of(private: &agreement::PrivateKey) -> Result<Self, Unspecified> {
        Ok(Self { point: private.compute_public_key()?.as_ref().to_vec(), kid: None })
    }

    /// The key's public members, in the order of RFC 7638 §3.
    fn required_members(&self) -> Value {
        let mut halves = self.point.rchunks(COORDINATE_BYTES).map(base64url);
        let (y, x) = (halves.next(), halves.next());
        json!({"crv": "P-256", "kty": "EC", "x": x, "y": y})
    }

    /// The key as a JWK.
    pub fn to_jwk(&self) -> Value {
        let mut jwk = self.required_members();
        (jwk["alg"], jwk["use"]) = (ALG.into(), "enc".into());
        self.kid.iter().for_each(|kid| jwk["kid"] = kid.as_str().into());
        jwk
    }

    /// Encrypts a JWT to this key. The members of `header` stay readable.
    pub fn encrypt(&self, jwt: &str, header: Map<String, Value>) -> Result<String, JweError> {
        self.seal(jwt, header.into()).map_err(|_| JweError::Crypto)
    }

    fn seal(&self, jwt: &str, mut header: Value) -> Result<String, Unspecified> {
        let ephemeral = agreement::PrivateKey::generate(&ECDH_P256)?;
        (header["alg"], header["enc"], header["cty"]) = (ALG.into(), ENC.into(), "JWT".into());
        header["epk"] = Self::of(&ephemeral)?.required_members();
        self.kid.iter().for_each(|kid| header["kid"] = kid.as_str().into());
        let header = base64url(header.to_string().as_bytes());

        let (iv, mut content) = (crate::random::bytes(), jwt.as_bytes().to_vec());
        let tag = content_key(&ephemeral, self)?.seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(iv),
            Aad::from(&header),
            &mut content,
        )?;
        Ok(format!("{header}..{}.{}.{}", base64url(&iv), base64url(&content), base64url(tag.as_ref())))
    }
}

/// Derives the content key as in RFC 7518 §4.6.2, with no `apu` and no `apv`.
fn content_key(own: &agreement::PrivateKey, peer: &EncryptionKey) -> Result<LessSafeKey, Unspecified> {
    agreement::agree(own, UnparsedPublicKey::new(&ECDH_P256, &peer.point), Unspecified, |shared| {
        let info = [&(ENC.len() as u32).to_be_bytes(), ENC.as_bytes(), &[0; 8], &256_u32.to_be_bytes()].concat();
        let sha256 = get_sskdf_digest_algorithm(SskdfDigestAlgorithmId::Sha256).ok_or(Unspecified)?;
        let mut key = [0; 32];
        sskdf_digest(sha256, shared, &info, &mut key)?;
        Ok(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key)?))
    })
}

impl TryFrom<Value> for EncryptionKey {
    type Error = JweError;

    fn try_from(jwk: Value) -> Result<Self, JweError> {
        let key = Self::from_public_members(&jwk).ok_or(JweError::Key)?;
        if jwk.get("d").is_some() { Err(JweError::PrivateKey) } else { Ok(key) }
    }
}

impl From<EncryptionKey> for Value {
    fn from(key: EncryptionKey) -> Self {
        key.to_jwk()
    }
}

/// The private key of a JWE's recipient. `Debug` shows only its public half.
#[derive(derive_more::Debug)]
#[debug("DecryptionKey({public:?})")]
pub struct DecryptionKey {
    public: EncryptionKey,
    private: agreement::PrivateKey,
}

impl DecryptionKey {
    /// Makes a new key, whose `kid` is its thumbprint.
    pub fn generate() -> Result<Self, JweError> {
        let private = agreement::PrivateKey::generate(&ECDH_P256).map_err(|_| JweError::Crypto)?;
        let mut public = EncryptionKey::of(&private).map_err(|_| JweError::Crypto)?;
        public.kid = Some(digest(public.required_members().to_string().as_bytes()));
        Ok(Self { public, private })
    }

    /// Reads a private JWK. Its private and public members must belong together.
    pub fn from_jwk(jwk: &Value) -> Result<Self, JweError> {
        let public = EncryptionKey::from_public_members(jwk).ok_or(JweError::Key)?;
        let secret = coordinate(jwk, "d").ok_or(JweError::PublicKey)?;
        let private = agreement::PrivateKey::from_private_key(&ECDH_P256, &secret).map_err(|_| JweError::Key)?;
        let matches = EncryptionKey::of(&private).is_ok_and(|own| own.point == public.point);
        matches.then_some(Self { public, private }).ok_or(JweError::Key)
    }

    /// The key as a JWK, `d` included.
    pub fn to_jwk(&self) -> Result<Value, JweError> {
        let secret: EcPrivateKeyBin = self.private.as_be_bytes().map_err(|_| JweError::Crypto)?;
        let mut jwk = self.public.to_jwk();
        jwk["d"] = base64url(secret.as_ref()).into();
        Ok(jwk)
    }

    /// The public half.
    pub fn public(&self) -> &EncryptionKey {
        &self.public
    }

    /// The JWT inside. Anybody can encrypt to a public key, so its signature is still to be checked.
    pub fn decrypt(&self, compact: &str) -> Result<String, JweError> {
        self.open(compact).ok_or(JweError::Undecryptable)
    }

    fn open(&self, compact: &str) -> Option<String> {
        let [protected, "", iv, content, tag] = compact.splitn(6, '.').collect::<Vec<_>>()[..] else { return None };
        let header: Value = serde_json::from_slice(&from_base64url(protected)?).ok()?;
        if header["alg"] != ALG || header["enc"] != ENC || ["crit", "zip"].iter().any(|name| !header[name].is_null()) {
            return None;
        }
        let key = content_key(&self.private, &EncryptionKey::from_public_members(&header["epk"])?).ok()?;
        let nonce = Nonce::try_assume_unique_for_key(&from_base64url(iv)?).ok()?;
        let tag = from_base64url(tag).filter(|tag| tag.len() == AES_256_GCM.tag_len())?;
        let mut sealed = [from_base64url(content)?, tag].concat();
        String::from_utf8(key.open_in_place(nonce, Aad::from(protected), &mut sealed).ok()?.to_vec()).ok()
    }
}
