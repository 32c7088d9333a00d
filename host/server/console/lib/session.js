// Who is signed in. The token is kept for the tab alone, and is never written to a cookie or to lasting storage.
// A new tab asks the open ones for theirs.

/** @typedef {{ kind: "ask" } | { kind: "offer", token: string, usedAt: number } | { kind: "sign-out", token: string }} Message */

/** How long a new tab waits for offers. */
const OFFER_MS = 300;
/** Named by the path, since an embedder can serve several consoles from one origin. */
const TOKEN_ITEM = `token ${location.pathname}`;
const tabs = new BroadcastChannel(TOKEN_ITEM);

class Session {
  token = sessionStorage.getItem(TOKEN_ITEM) ?? "";
  /** @type {Api["Identity"] | undefined} */
  identity;
  /** Is told when the session ends, and why. */
  onEnd = (/** @type {string} */ _why) => {};
  #usedAt = Date.now();

  constructor() {
    for (const event of ["pointerdown", "keydown"]) {
      addEventListener(event, () => {
        this.#usedAt = Date.now();
      });
    }
    tabs.addEventListener("message", (/** @type {MessageEvent<Message>} */ { data }) => {
      if (!this.identity || !this.token) return;
      if (data.kind === "ask") tabs.postMessage({ kind: "offer", token: this.token, usedAt: this.#usedAt });
      if (data.kind === "sign-out" && data.token === this.token) this.#end("You have signed out in another tab.");
    });
  }

  get isAdmin() {
    return this.identity?.role === "admin";
  }

  get canOperate() {
    return this.isAdmin || this.identity?.role === "operator";
  }

  get canUpload() {
    return this.isAdmin || this.identity?.role === "author";
  }

  /** Whether it may read runs and flows. */
  get canRead() {
    return this.canOperate || this.identity?.role === "viewer";
  }

  /** Tabs can have different tenants. The one that was used last is the one that this tab was opened from. */
  async borrowToken() {
    let newest = 0;
    const take = (/** @type {MessageEvent<Message>} */ { data }) => {
      if (data.kind === "offer" && data.usedAt > newest) {
        newest = data.usedAt;
        this.token = data.token;
      }
    };
    tabs.addEventListener("message", take);
    tabs.postMessage({ kind: "ask" });
    await new Promise((resolve) => setTimeout(resolve, OFFER_MS));
    tabs.removeEventListener("message", take);
  }

  /** @param {Api["Identity"]} identity */
  begin(identity) {
    this.identity = identity;
    sessionStorage.setItem(TOKEN_ITEM, this.token);
  }

  signOut() {
    tabs.postMessage({ kind: "sign-out", token: this.token });
    this.#end("");
  }

  /** The server does not know `token`. Nothing else that it answers ends a session. @param {string} token */
  reject(token) {
    if (this.identity && token === this.token) this.#end("Your token no longer works. It may have been revoked.");
  }

  /** @param {string} why */
  #end(why) {
    this.identity = undefined;
    this.token = "";
    // Drafts go too, since they may hold a tenant's data.
    for (const item of Object.keys(sessionStorage)) {
      if (item.includes(location.pathname)) sessionStorage.removeItem(item);
    }
    this.onEnd(why);
  }
}

export const session = new Session();
