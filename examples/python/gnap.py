"""Ed25519 keys and signed requests (RFC 9635 section 7.3.1), for the two examples beside this file."""

import base64
import hashlib
import json
import secrets
from pathlib import Path
from typing import Any, Self

import requests
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from http_message_signatures import HTTPMessageSigner, MappingKeyResolver, algorithms

Json = dict[str, Any]


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


def digest(text: str) -> str:
    return encode(hashlib.sha256(text.encode()).digest())


class Refused(Exception):
    """An error answer from the server or from a resource server."""

    def __init__(self, status: int, error: Json) -> None:
        super().__init__(f"{error['code']}: {error.get('description', '')}")
        self.status = status
        self.error = error


class Key:
    """A private key, and the requests that it signs."""

    def __init__(self, private: Ed25519PrivateKey | None = None, kid: str | None = None) -> None:
        self.private = private or Ed25519PrivateKey.generate()
        members = {"crv": "Ed25519", "kty": "OKP", "x": encode(self.private.public_key().public_bytes_raw())}
        # RFC 7638: the required members, in order, with no spaces.
        self.thumbprint = digest(json.dumps(members, separators=(",", ":")))
        self.kid = kid or self.thumbprint
        self.jwk = {**members, "kid": self.kid, "alg": "EdDSA"}

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a private JWK, as `agnap key new` writes it."""
        jwk = json.loads(path.read_text(encoding="utf-8-sig"))
        return cls(Ed25519PrivateKey.from_private_bytes(decode(jwk["d"])), jwk.get("kid"))

    def sign_jws(self, typ: str, claims: Json) -> str:
        header = {"alg": "EdDSA", "kid": self.kid, "typ": typ}
        signed = ".".join(encode(json.dumps(part).encode()) for part in (header, claims))
        return f"{signed}.{encode(self.private.sign(signed.encode()))}"

    def send(self, method: str, url: str, content: Json | None = None, token: str | None = None) -> Json:
        """Returns the JSON answer. Raises Refused for an error."""
        headers = {"Authorization": f"GNAP {token}"} if token else {}
        covered = ["@method", "@target-uri", *(name.lower() for name in headers)]
        body = None
        if content is not None:
            body = json.dumps(content).encode()
            headers["Content-Type"] = "application/json"
        request = requests.Request(method, url, headers=headers, data=body).prepare()
        keys = MappingKeyResolver(public_keys={}, private_keys={self.kid: self.private})
        HTTPMessageSigner(signature_algorithm=algorithms.ED25519, key_resolver=keys).sign(
            request,
            key_id=self.kid,
            covered_component_ids=covered,
            body=body,  # adds and covers Content-Digest
            nonce=secrets.token_urlsafe(16),
            tag="gnap",
            include_alg=False,
        )
        with requests.Session() as session:
            response = session.send(request, timeout=30, allow_redirects=False)
        answer: Json = response.json() if response.content else {}
        if "error" in answer:
            raise Refused(response.status_code, answer["error"])
        response.raise_for_status()
        return answer
