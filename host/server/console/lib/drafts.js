// What has been typed or sent, kept for the tab so that it outlasts Back and a reload.

import { session } from "./session.js";

/** @param {string} name */
function itemOf(name) {
  return `draft ${location.pathname} ${session.identity?.tenant} ${name}`;
}

/** @param {string} name */
export function readDraft(name) {
  return JSON.parse(sessionStorage.getItem(itemOf(name)) ?? "null") ?? undefined;
}

/**
 * @param {string} name
 * @param {unknown} value Undefined removes the draft.
 */
export function saveDraft(name, value) {
  sessionStorage.removeItem(itemOf(name));
  try {
    if (value !== undefined && session.identity) sessionStorage.setItem(itemOf(name), JSON.stringify(value));
  } catch {
    // It is larger than the browser allows, and so lasts only as long as its page.
  }
}
