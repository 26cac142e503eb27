// The token with which the page calls the API. A session with the identity provider is shared by
// all tabs, so that a link opens signed in. A pasted token never ends, so it stays in its tab.

const PASTED = "landfall.token";
// Several servers may share an origin, behind a proxy.
const SHARED = `landfall.session:${location.pathname}`;
const signOuts = new BroadcastChannel(SHARED);

function dropTokens() {
  sessionStorage.removeItem(PASTED);
  localStorage.removeItem(SHARED);
}

export const session = {
  token: () => sessionStorage.getItem(PASTED) ?? localStorage.getItem(SHARED),
  isShared: () => session.token() !== null && session.token() === localStorage.getItem(SHARED),
  /** @param {string} token */
  paste: (token) => sessionStorage.setItem(PASTED, token),
  /** @param {string} token */
  begin(token) {
    sessionStorage.removeItem(PASTED);
    localStorage.setItem(SHARED, token);
  },
  /** Drops the token in use, which the server no longer takes. */
  forget: () =>
    session.isShared() ? localStorage.removeItem(SHARED) : sessionStorage.removeItem(PASTED),
  /** Drops every token, in every tab. */
  end() {
    dropTokens();
    signOuts.postMessage(null);
  },
  /** The token that the server must be told to end, if there is one. */
  sharedToken: () => localStorage.getItem(SHARED),
};

/** @param {{signedIn: () => void, signedOut: () => void}} listeners */
export function followOtherTabs({ signedIn, signedOut }) {
  addEventListener("storage", ({ key, newValue }) => key === SHARED && newValue && signedIn());
  signOuts.addEventListener("message", () => {
    dropTokens();
    signedOut();
  });
}
