// A certified OIDC provider on loopback. Like Okta, it gives groups only as user info. Like
// Keycloak, its tokens are brief. It ends a session whose refresh token is used twice.

import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

const [port, redirectUri, peopleFile] = process.argv.slice(2);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "landfall",
      client_secret: "the client's secret",
      redirect_uris: [redirectUri],
      grant_types: ["authorization_code", "refresh_token"],
    },
  ],
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  ttl: { IdToken: 2 },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  // Read each time, so that a test can change someone's groups, or disable them.
  findAccount(_, id) {
    const claims = JSON.parse(readFileSync(peopleFile, "utf8"))[id];
    return claims && { accountId: id, claims: () => ({ sub: id, ...claims }) };
  },
  // A company does not ask its people for consent.
  async loadExistingGrant({ oidc }) {
    const grant = new provider.Grant({ accountId: oidc.session.accountId, clientId: "landfall" });
    grant.addOIDCScope("openid email groups");
    await grant.save();
    return grant;
  },
});

provider.on("grant.success", ({ oidc }) => console.log(`granted ${oidc.params.grant_type}`));
provider.on("grant.error", (_, error) => console.log(`refused: ${error.error_detail}`));
provider.listen(Number(port), "127.0.0.1", () => console.log("listening"));
