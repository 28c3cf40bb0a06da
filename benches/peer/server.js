// oidc-provider at its best: opaque tokens, kept in memory, and one Ed25519 check a request.
// usage: node server.js PORT CLIENTS_FILE, where the file maps each client id to its public JWK.

import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

/** @import { Adapter, AdapterPayload, JWK } from "oidc-provider" */

/**
 * The bundled adapter is a small LRU cache, which would drop live tokens and replay records.
 * @returns {Adapter}
 */
function mapAdapter() {
  /** @type {Map<string, AdapterPayload>} */
  const records = new Map();
  const unused = () => Promise.reject(new Error("client credentials do not use this"));
  return {
    upsert: async (id, payload) => void records.set(id, payload),
    find: async (id) => records.get(id),
    destroy: async (id) => void records.delete(id),
    consume: unused,
    findByUid: unused,
    findByUserCode: unused,
    revokeByGrantId: unused,
  };
}

const [port, clientsFile] = process.argv.slice(2);
/** @type {Record<string, JWK>} */
const clientKeys = JSON.parse(readFileSync(clientsFile, "utf8"));

const provider = new Provider(`http://127.0.0.1:${port}`, {
  adapter: mapAdapter,
  clients: Object.entries(clientKeys).map(([id, key]) => ({
    client_id: id,
    token_endpoint_auth_method: "private_key_jwt",
    jwks: { keys: [key] },
    id_token_signed_response_alg: "EdDSA",
    grant_types: ["client_credentials"],
    response_types: [],
    redirect_uris: [],
  })),
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    dPoP: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
  },
  jwks: { keys: [generateKeyPairSync("ed25519").privateKey.export({ format: "jwk" })] },
  scopes: ["read"],
  ttl: { ClientCredentials: 3600 },
});

provider.listen(Number(port), "127.0.0.1");
