// Asks for a token.

import { hasStatus, messageOf } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { Form } from "../lib/form.js";
import { read } from "../lib/read.js";
import { session } from "../lib/session.js";

/**
 * @param {string} why What ended the last session.
 * @param {() => void} onSignedIn
 * @returns {() => View}
 */
export function signInPage(why, onSignedIn) {
  const form = new Form();
  let problem = why;
  let isAsking = false;

  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    if (isAsking) return;
    isAsking = true;
    problem = "";
    session.token = form.get("token").trim();
    try {
      session.begin(await read.identity());
      onSignedIn();
    } catch (error) {
      problem = hasStatus(error, 403) ? "This is the host's token. The console needs a tenant's." : messageOf(error);
    }
    isAsking = false;
    redraw();
  };

  return () =>
    h(
      "form.card.sign-in",
      { onsubmit },
      h("h1", "Sign in to Stepbox"),
      // No other characters can be sent in a header.
      form.line("token", "Token", { isSecret: true, required: true, pattern: "[ -~]+" }),
      h("p.soft", "Your admin can make one. Its role applies here."),
      problem && h("p.problem.failed", { role: "alert" }, problem),
      h(
        ".row.below",
        h("button.primary", "Sign in"),
        h("span.soft", { role: "status" }, isAsking && "Waiting for the server…"),
      ),
    );
}
