// An OpenID Connect provider on loopback that signs in whoever is named in its form. It prints its issuer.
// usage: node oidc.js REDIRECT_URI USERS_FILE, where the file maps each subject to its claims and may change meanwhile.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [redirectUri, usersFile] = process.argv.slice(2);
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  clients: [{ client_id: "agnap", client_secret: "s3cret: with+marks&%", redirect_uris: [redirectUri] }],
  claims: { openid: ["sub"], profile: ["preferred_username"], email: ["email", "email_verified"], groups: ["groups"] },
  cookies: { keys: ["test"] },
  // The bundled pages load fonts from the internet.
  features: { devInteractions: { enabled: false } },
  renderError: (context, error) => void (context.body = error),
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, ...JSON.parse(readFileSync(usersFile, "utf8"))[sub] }),
  }),
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
});

const protocol = provider.callback();
server.on("request", async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return protocol(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><input name="subject"><button id="login">Sign in</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("subject");
  const grant = new provider.Grant({ accountId, clientId: "agnap" });
  grant.addOIDCScope("openid profile email groups");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
});
console.log(`issuer ${issuer}`);
