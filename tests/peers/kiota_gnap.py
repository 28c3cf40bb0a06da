"""A grant's life with shujaapay-kiota-gnap-auth. Each event is a JSON line, after which the test answers with a line."""

import asyncio
import json
import sys

from kiota_gnap_auth.errors import GnapError
from kiota_gnap_auth.gnap_grant_manager import GnapGrantManager
from kiota_gnap_auth.types import (
    AccessRight,
    ClientKeyConfig,
    InteractionConfig,
    InteractionFinish,
)


def tell(**event):
    print(json.dumps(event), flush=True)
    return sys.stdin.readline().strip()


async def live(endpoint):
    answers = []

    async def keep(response):
        await response.aread()
        answers.append(response)

    async with GnapGrantManager(endpoint, ClientKeyConfig("kiota", bytes(range(32)))) as client:
        # The package discards `manage.access_token`, so it is read from the answer as it passes.
        client._http_client.event_hooks["response"].append(keep)
        finish = InteractionFinish(uri="https://client.example/done")
        access = [AccessRight(type="photo-api", actions=["read"])]

        async def approved():
            pending = await client.request_grant(access, InteractionConfig(finish=finish))
            interact_ref = tell(redirect=pending.interact.redirect)
            return await client.continue_grant(pending.continuation.uri, pending.continuation.access_token, interact_ref)

        token = (await approved()).access_token
        management = answers[-1].json()["access_token"]["manage"]["access_token"]["value"]
        tell(issued=token.value)
        try:
            await client.rotate_token(token.manage, token.value)
        except GnapError as error:
            tell(refused=error.code)
        token = await client.rotate_token(token.manage, management)
        tell(rotated=token.value)
        await client.revoke_token(token.manage, management)
        tell(revoked=answers[-1].status_code)

        grant = await approved()
        tell(issued=grant.access_token.value)
        await client.delete_grant(grant.continuation.uri, grant.continuation.access_token)
        tell(cancelled=answers[-1].status_code)


asyncio.run(live(sys.argv[1]))
