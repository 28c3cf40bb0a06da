"""An agent that gets a grant for one note, and hands a sub-agent the right to read it once."""

import argparse
import secrets
import time
from typing import Any

from gnap import Json, Key, Refused

NOTE = {"name": {"exact": "plan"}}
READ_AND_WRITE: list[Json] = [
    {
        "type": "agent_operation",
        "operations": {"notes.read": NOTE, "notes.write": {**NOTE, "text": {"max_length": 500}}},
    }
]
READ_ONCE: list[Json] = [
    {"type": "agent_operation", "operations": {"notes.read": NOTE}, "ceilings": {"notes.read": {"calls": 1}}}
]


class Agent:
    """A fresh key, and one grant that is bound to it."""

    def __init__(self, name: str, grant_endpoint: str, service: str) -> None:
        self.name = name
        self.grant_endpoint = grant_endpoint
        self.service = service
        self.key = Key()
        self.grant: Json = {}

    def request(self, access: list[Json], extra: Json) -> None:
        """Requests a grant, and polls until the owner has decided (RFC 9635 section 5.2)."""
        client = {"key": {"proof": "httpsig", "jwk": self.key.jwk}, "display": {"name": self.name}}
        request = {"client": client, "access_token": {"access": access}, **extra}
        self.grant = self.key.send("POST", self.grant_endpoint, request)
        if "access_token" not in self.grant:
            link = self.grant.get("interact", {}).get("redirect") or self.grant.get("approval_uri")
            print(f"{self.name} waits for the owner at {link}", flush=True)
        while "access_token" not in self.grant:
            time.sleep(self.grant["continue"].get("wait", 5))
            self.grant = self.continue_grant("POST")

    def continue_grant(self, method: str) -> Json:
        continuation = self.grant["continue"]
        return self.key.send(method, continuation["uri"], token=continuation["access_token"]["value"])

    def delegate(self, child_thumbprint: str, access: list[Json]) -> str:
        """Offers part of the grant to another key. The token itself is never shared."""
        now = int(time.time())
        claims = {
            "parent_ref": self.grant["delegation_ref"],
            "child_key_thumbprint": child_thumbprint,
            "access": access,
            "aud": self.grant_endpoint,
            "iat": now,
            "exp": now + 120,
            "jti": secrets.token_urlsafe(16),
        }
        return self.key.sign_jws("agnap-delegation+jwt", claims)

    def call(self, operation: str, **arguments: Any) -> None:
        url = f"{self.service}/operations/{operation}"
        try:
            answer = self.key.send("POST", url, {"arguments": arguments}, self.grant["access_token"]["value"])
            print(f"{self.name}: {operation} gave {answer['result']!r}")
        except Refused as refusal:
            print(f"{self.name}: {operation} was refused, {refusal}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--grant-endpoint", default="http://localhost:4400/gnap")
    parser.add_argument("--service", default="http://localhost:4401", help="the notes service's public URL")
    options = parser.parse_args()

    planner = Agent("planner", options.grant_endpoint, options.service)
    planner.request(READ_AND_WRITE, {"interact": {"start": ["redirect"]}})
    planner.call("notes.write", name="plan", text="Ship on Friday")
    planner.call("notes.read", name="diary")

    reader = Agent("reader", options.grant_endpoint, options.service)
    reader.request(READ_ONCE, {"delegation": {"assertion": planner.delegate(reader.key.thumbprint, READ_ONCE)}})
    reader.call("notes.read", name="plan")
    reader.call("notes.read", name="plan")
    reader.call("notes.write", name="plan", text="Never ship")

    planner.continue_grant("DELETE")
    print("planner cancelled its grant")
    reader.call("notes.read", name="plan")


if __name__ == "__main__":
    try:
        main()
    except Refused as refusal:
        raise SystemExit(str(refusal)) from None
