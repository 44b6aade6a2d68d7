// An OpenID provider. Anyone may sign in, and is in the group "Sales".
import { exportJWK, generateKeyPair } from "jose";
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
const { privateKey } = await generateKeyPair("RS256", { extractable: true });
const groups = ["Sales"];

const provider = new Provider(`http://localhost:${port}`, {
  jwks: { keys: [await exportJWK(privateKey)] },
  cookies: { keys: ["for tests"] },
  clients: [
    { client_id: "gateway", client_secret: "gateway secret: +/%", redirect_uris: [callback] },
    { client_id: "worker", client_secret: "worker", grant_types: ["client_credentials"], response_types: [] },
  ],
  pkce: { required: () => true },
  claims: { openid: ["sub", "groups"] },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId, groups }) }),
  extraTokenClaims: () => ({ groups }),
  features: {
    clientCredentials: { enabled: true },
    dPoP: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "read write", accessTokenFormat: "jwt" }),
    },
  },
});
provider.listen(Number(port), "127.0.0.1");
