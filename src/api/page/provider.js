// Signs in with the company's OIDC provider: an authorization code, with PKCE.

import { post, Problem } from "./api.js";

const ATTEMPT = "landfall.sign-in";
const HAS_SIGNED_OUT = "landfall.signed-out";

/** The provider still knows whoever has signed out here, so it is told to ask the next person. */
export const noteSignOut = () => localStorage.setItem(HAS_SIGNED_OUT, "true");

/** @param {Uint8Array} bytes */
const base64url = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");

const randomText = () => base64url(crypto.getRandomValues(new Uint8Array(32)));
const ownAddress = () => location.origin + location.pathname;

/**
 * Leaves the page for the provider's, and keeps what is needed on the way back.
 * @param {SignInProvider} provider @param {boolean} switchesAccount
 */
export async function goToProvider(provider, switchesAccount) {
  const { authorization_endpoint, client_id, scope, account_prompt } = provider;
  if (!isSecureContext) throw new Problem(400, "signing in takes a page that is served over HTTPS");
  const [state, nonce, verifier] = [randomText(), randomText(), randomText()];
  const challenge = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  sessionStorage.setItem(ATTEMPT, JSON.stringify({ state, nonce, verifier, hash: location.hash }));
  const url = new URL(authorization_endpoint);
  const parameters = {
    response_type: "code",
    client_id,
    scope,
    state,
    nonce,
    redirect_uri: ownAddress(),
    code_challenge: base64url(new Uint8Array(challenge)),
    code_challenge_method: "S256",
    ...((switchesAccount || localStorage.getItem(HAS_SIGNED_OUT)) && { prompt: account_prompt }),
  };
  for (const [name, value] of Object.entries(parameters)) url.searchParams.set(name, value);
  location.assign(url);
}

export const isBackFromProvider = () => new URLSearchParams(location.search).has("state");

/**
 * Returns the token. The address is again the one from which the person left.
 * @returns {Promise<string>}
 */
export async function redeemCode() {
  const answer = new URLSearchParams(location.search);
  const { state, nonce, verifier, hash = "" } = JSON.parse(sessionStorage.getItem(ATTEMPT) ?? "{}");
  sessionStorage.removeItem(ATTEMPT);
  history.replaceState(null, "", ownAddress() + hash);
  // Or a link could sign its reader in as its author.
  if (answer.get("state") !== state)
    throw new Problem(401, "that sign-in was not started in this tab; try again");
  const code = answer.get("code");
  if (code === null) {
    const why = answer.get("error_description") ?? answer.get("error");
    const remedy =
      answer.get("error") === "invalid_scope" ? "; check `scopes` under [sign_in]" : "";
    throw new Problem(401, `the identity provider has refused the sign-in: ${why}${remedy}`);
  }
  const body = { code, code_verifier: verifier, redirect_uri: ownAddress(), nonce };
  const { token } = await post("sign-in", JSON.stringify(body));
  localStorage.removeItem(HAS_SIGNED_OUT);
  return token;
}
