"""A resource server on the public API alone: introspect, verify the proof, reserve, act, settle."""

import argparse
import json
import secrets
from dataclasses import dataclass
from datetime import timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urljoin

import requests
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from gnap import Json, Key, Refused, decode, digest
from http_message_signatures import (
    HTTPMessageSignaturesException,
    HTTPMessageVerifier,
    MappingKeyResolver,
    algorithms,
)

MAX_CALL_BYTES = 1 << 20
ARGUMENTS = {"notes.read": {"name"}, "notes.write": {"name", "text"}}
DENIAL_STATUS = {"invalid_token": 401, "insufficient_access": 403, "ceiling_reached": 403, "duplicate_call": 409}


def refusal(status: int, code: str, description: str) -> Refused:
    return Refused(status, {"code": code, "description": description})


@dataclass
class Request:
    method: str
    url: str
    headers: Message
    body: bytes


class AuthorizationServer:
    def __init__(self, grant_endpoint: str, resource_server: str, key: Key) -> None:
        self.endpoints: Json = requests.get(urljoin(grant_endpoint, "/.well-known/gnap-as-rs"), timeout=30).json()
        self.resource_server = resource_server
        self.key = key

    def post(self, endpoint: str, content: Json) -> Json:
        try:
            return self.key.send("POST", self.endpoints[endpoint], {"resource_server": self.resource_server, **content})
        except (Refused, requests.RequestException) as error:
            raise refusal(503, "introspection_failed", "the authorization server could not be asked") from error

    def reserve(self, call: Json) -> str:
        """Returns the reservation's id if the call is allowed."""
        reservation = secrets.token_urlsafe(16)
        try:
            answer = self.post("reservation_endpoint", {"reservation": reservation, **call})
        except Refused:
            # Only the answer may have been lost, and then the server has charged for a call that will not run.
            self.settle(reservation, "released")
            raise
        if answer.pop("decision") != "allow":
            raise Refused(DENIAL_STATUS.get(answer["code"], 403), answer)
        return reservation

    def settle(self, reservation: str, outcome: str) -> None:
        try:
            self.post("settlement_endpoint", {"settlements": [{"reservation": reservation, "outcome": outcome}]})
        except Refused:
            print(f"could not settle {reservation} as {outcome}; if it was reserved, it stays counted as unknown")


def verify_proof(request: Request, jwk: Json) -> dict[str, str]:
    """Checks that the token's key signed the request, and returns the ids that keep it from running twice."""
    if jwk.get("crv") != "Ed25519":
        raise refusal(401, "invalid_signature", "this service takes only Ed25519 keys")
    public = Ed25519PublicKey.from_public_bytes(decode(jwk["x"]))
    keys = MappingKeyResolver(public_keys={jwk["kid"]: public}, private_keys={})
    try:
        signatures = HTTPMessageVerifier(signature_algorithm=algorithms.ED25519, key_resolver=keys).verify(
            request,
            max_age=timedelta(seconds=100),
            expect_tag="gnap",
            require_components=["@method", "@target-uri", "authorization"],
            body=request.body,
        )
    except HTTPMessageSignaturesException as error:
        raise refusal(401, "invalid_signature", str(error)) from error
    # With two signatures, stripping one would make a replay look new.
    if len(signatures) != 1 or not signatures[0].nonce:
        raise refusal(401, "invalid_signature", "send exactly one signature, with a nonce")
    ids = {"proof_id": digest(f"{jwk['x']} {signatures[0].nonce}")}
    # Anyone on the way could have added a key that the signature does not cover.
    if key := signatures[0].covered_components.get('"idempotency-key"'):
        ids["idempotency_key"] = digest(key)
    return ids


def read_arguments(operation: str, body: bytes) -> dict[str, str]:
    if operation not in ARGUMENTS:
        raise refusal(404, "unknown_operation", "this service has notes.read and notes.write")
    try:
        arguments: dict[str, str] = json.loads(body)["arguments"]
        if arguments.keys() == ARGUMENTS[operation] and all(isinstance(value, str) for value in arguments.values()):
            return arguments
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise refusal(400, "invalid_request", f"{operation} takes the strings {sorted(ARGUMENTS[operation])}")


class Notes:
    def __init__(self, server: AuthorizationServer) -> None:
        self.server = server
        self.notes: dict[tuple[str, str], str] = {}

    def call(self, operation: str, request: Request) -> str | None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        is_gnap = scheme.lower() == "gnap" and token
        active = self.server.post("introspection_endpoint", {"access_token": token}) if is_gnap else {}
        if not active.get("active") or "key" not in active:
            raise refusal(401, "invalid_token", "send a live token as `Authorization: GNAP <token>`")
        ids = verify_proof(request, active["key"]["jwk"])

        # Parsed once: what the server checks is what runs.
        arguments = read_arguments(operation, request.body)
        effect = "read" if operation == "notes.read" else "idempotent_write"
        call = {"access_token": token, "operation": operation, "arguments": arguments, "effect": effect}
        reservation = self.server.reserve({**call, **ids})

        note = (active["sub"], arguments["name"])
        if operation == "notes.write":
            self.notes[note] = arguments["text"]
        self.server.settle(reservation, "used")
        return self.notes.get(note) if operation == "notes.read" else None


def serve(notes: Notes, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            answer: Json
            try:
                length = self.headers.get("Content-Length", "")
                if not length.isdecimal() or int(length) > MAX_CALL_BYTES:
                    raise refusal(413, "invalid_request", "a call states its length, of 1 MiB at most")
                # The target is built from our own address, never from the caller's Host header.
                request = Request("POST", public_url + self.path, self.headers, self.rfile.read(int(length)))
                status, answer = 200, {"result": notes.call(self.path.removeprefix("/operations/"), request)}
            except Refused as refused:
                status, answer = refused.status, {"error": refused.error}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            if status == 401:
                self.send_header("WWW-Authenticate", "GNAP")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    public_url = f"http://localhost:{server.server_port}"
    print(f"Serving notes at {public_url}", flush=True)
    server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grant-endpoint", default="http://localhost:4400/gnap")
    parser.add_argument("--id", default="tools", help="this resource server's id in agnap.toml")
    parser.add_argument("--key", default="tools.jwk", type=Path, help="its private Ed25519 key")
    parser.add_argument("--port", default=4401, type=int)
    options = parser.parse_args()
    serve(Notes(AuthorizationServer(options.grant_endpoint, options.id, Key.read(options.key))), options.port)


if __name__ == "__main__":
    main()
