// The npm package jose, as a client or a resource server that reads the server's JWTs.
// usage: node jose.js generate|encrypt|verify, with JSON on standard input and output.

import process from "node:process";
import { json } from "node:stream/consumers";
import * as jose from "jose";

const COMMANDS = {
  async generate() {
    const pair = await jose.generateKeyPair("ECDH-ES", { crv: "P-256", extractable: true });
    return { public: await jose.exportJWK(pair.publicKey), private: await jose.exportJWK(pair.privateKey) };
  },

  async encrypt({ text, jwk }) {
    const jwe = new jose.CompactEncrypt(new TextEncoder().encode(text));
    return jwe.setProtectedHeader({ alg: "ECDH-ES", enc: "A256GCM" }).encrypt(await jose.importJWK(jwk, "ECDH-ES"));
  },

  async verify({ token, jwks, decryptWith, options }) {
    if (decryptWith) {
      const { plaintext } = await jose.compactDecrypt(token, await jose.importJWK(decryptWith, "ECDH-ES"));
      token = new TextDecoder().decode(plaintext);
    }
    return jose.jwtVerify(token, jose.createLocalJWKSet(jwks), options);
  },
};

console.log(JSON.stringify(await COMMANDS[process.argv[2]](await json(process.stdin))));
