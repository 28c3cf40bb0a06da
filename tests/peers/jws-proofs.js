// The proofs jwsd and jws (RFC 9635 §7.3.3, §7.3.4), on the npm package jose.
// usage: node jws-proofs.js generate|sign|verify, with JSON on standard input and output.

import { createHash } from "node:crypto";
import { json } from "node:stream/consumers";
import { CompactSign, compactVerify, exportJWK, generateKeyPair, importJWK } from "jose";

const sha256 = (text) => createHash("sha256").update(text).digest();

function binding({ method, url, token }) {
  return { htm: method, uri: url, ...(token && { ath: sha256(token).toString("base64url") }) };
}

function payloadOf(proof, body) {
  return proof === "jwsd" && body ? sha256(body) : Buffer.from(body);
}

async function signAs(jwk, typ, request, payload) {
  const header = { alg: jwk.alg, kid: jwk.kid, typ, created: Math.floor(Date.now() / 1000), ...binding(request) };
  return new CompactSign(payload).setProtectedHeader(header).sign(await importJWK(jwk));
}

const commands = {
  async generate({ alg }) {
    const pair = await generateKeyPair(alg, { extractable: true });
    const jwk = async (key) => ({ ...(await exportJWK(key)), alg, kid: `jose-${alg}` });
    return { private: await jwk(pair.privateKey), public: await jwk(pair.publicKey) };
  },

  // With `successor`, the two nested signatures of a key rotation.
  async sign({ proof, jwk, successor, request }) {
    const payload = payloadOf(proof, request.body);
    if (!successor) return signAs(jwk, `gnap-binding-${proof}`, request, payload);
    const inner = await signAs(jwk, `gnap-binding-rotation-${proof}`, request, payload);
    return signAs(successor, `gnap-binding-${proof}`, request, Buffer.from(inner));
  },

  // Whether the JWS is this key's proof of the request.
  async verify({ proof, jwk, jws, request }) {
    const { protectedHeader, payload } = await compactVerify(jws, await importJWK(jwk));
    const expected = { kid: jwk.kid, alg: jwk.alg, typ: `gnap-binding-${proof}`, ...binding(request) };
    return (
      Object.entries(expected).every(([member, value]) => protectedHeader[member] === value) &&
      Number.isInteger(protectedHeader.created) &&
      payloadOf(proof, request.body).equals(payload)
    );
  },
};

console.log(JSON.stringify(await commands[process.argv[2]](await json(process.stdin))));
