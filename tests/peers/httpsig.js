// The npm package http-message-signatures, with keys from node:crypto.
// usage: node httpsig.js generate|sign|verify, with JSON on standard input and output.

import crypto from "node:crypto";
import { json } from "node:stream/consumers";
import { createSigner, createVerifier, httpbis } from "http-message-signatures";

const RSA = ["rsa", { modulusLength: 2048 }];

// By JWS name. The package lacks PS256, and its PS512 signer leaves the salt at Node's default, the longest that fits,
// where RFC 9421 §3.3.1 wants 64 bytes. So for those two it builds the signature base and node:crypto signs it.
const ALGORITHMS = {
  EdDSA: { keyType: ["ed25519"], name: "ed25519" },
  Ed25519: { keyType: ["ed25519"], name: "ed25519" },
  ES256: { keyType: ["ec", { namedCurve: "P-256" }], name: "ecdsa-p256-sha256" },
  ES384: { keyType: ["ec", { namedCurve: "P-384" }], name: "ecdsa-p384-sha384" },
  RS256: { keyType: RSA, name: "rsa-v1_5-sha256" },
  PS256: { keyType: RSA, pssHash: "sha256" },
  PS512: { keyType: RSA, name: "rsa-pss-sha512", pssHash: "sha512" },
};

function pss(key) {
  return { key, padding: crypto.constants.RSA_PKCS1_PSS_PADDING, saltLength: crypto.constants.RSA_PSS_SALTLEN_DIGEST };
}

function contentDigest(algorithm, body) {
  return `${algorithm}=:${crypto.createHash(algorithm.replace("-", "")).update(body).digest("base64")}:`;
}

// RFC 9635 §7.3.1.
function requiredFields({ headers, body }) {
  return ["@method", "@target-uri", body && "content-digest", headers.authorization && "authorization"].filter(Boolean);
}

const commands = {
  generate({ alg }) {
    const pair = crypto.generateKeyPairSync(...ALGORITHMS[alg].keyType);
    const jwk = (key) => ({ ...key.export({ format: "jwk" }), alg, kid: `node-${alg}` });
    return { private: jwk(pair.privateKey), public: jwk(pair.publicKey), httpsig_alg: ALGORITHMS[alg].name };
  },

  // Gives the request's headers, with the signature.
  async sign({ jwk, digest, request }) {
    const { name, pssHash } = ALGORITHMS[jwk.alg];
    const key = crypto.createPrivateKey({ key: jwk, format: "jwk" });
    const fields = requiredFields(request);
    if (request.body) {
      request.headers["content-digest"] = contentDigest(digest, request.body);
      request.headers["content-type"] = "application/json";
      fields.push("content-type");
    }
    const config = {
      key: pssHash ? { sign: async (base) => crypto.sign(pssHash, base, pss(key)) } : createSigner(key, name),
      fields,
      params: ["keyid", "tag", "created", "nonce"],
      paramValues: { keyid: jwk.kid, tag: "gnap", nonce: crypto.randomUUID() },
    };
    return (await httpbis.signMessage(config, request)).headers;
  },

  async verify({ jwk, request }) {
    const { name, pssHash } = ALGORITHMS[jwk.alg];
    const key = crypto.createPublicKey({ key: jwk, format: "jwk" });
    const verify = name
      ? createVerifier(key, name)
      : async (base, signature) => crypto.verify(pssHash, base, pss(key), signature);
    const config = {
      keyLookup: async ({ keyid, tag }) => (keyid === jwk.kid && tag === "gnap" ? { verify } : null),
      requiredFields: requiredFields(request),
      requiredParams: ["created", "keyid", "nonce", "tag"],
      maxAge: 120,
    };
    const digestMatches = !request.body || request.headers["content-digest"] === contentDigest("sha-256", request.body);
    return digestMatches && (await httpbis.verifyMessage(config, request)) === true;
  },
};

console.log(JSON.stringify(await commands[process.argv[2]](await json(process.stdin))));
