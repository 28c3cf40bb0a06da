// One call of the Open Payments SDK, with its response validation on: JSON in, JSON out.
import { createPrivateKey } from "node:crypto";
import process from "node:process";
import { json } from "node:stream/consumers";
import { createAuthenticatedClient, OpenPaymentsClientError } from "@interledger/open-payments";

const { jwk, wallet, args } = await json(process.stdin);
const client = await createAuthenticatedClient({
  walletAddressUrl: wallet,
  keyId: jwk.kid,
  privateKey: createPrivateKey({ key: jwk, format: "jwk" }),
  validateResponses: true,
  requestTimeoutMs: 120_000,
  logLevel: "silent",
});
const [resource, method] = process.argv[2].split(".");
try {
  console.log(JSON.stringify((await client[resource][method](...args)) ?? null));
} catch (error) {
  if (!(error instanceof OpenPaymentsClientError) || !error.code) throw error;
  console.log(JSON.stringify({ refused: error.code }));
}
