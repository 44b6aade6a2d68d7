// This script keeps the list of decisions up to date. Everything else works without a script.
"use strict";

const PAUSE_MS = 2000;
const FOLLOWING = "Following";

async function refresh(shown) {
  const response = await fetch(location.href);
  if (response.status === 401 || response.status === 403) return location.reload();
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(shown.id);
  // Do not replace the list while the focus is in it or the user has selected text.
  if (shown.contains(document.activeElement) || !getSelection().isCollapsed) return "Paused while you are in the list";
  if (fresh.innerHTML !== shown.innerHTML) shown.replaceChildren(...fresh.childNodes);
  return FOLLOWING;
}

async function follow(shown, state) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (document.hidden) continue;
    const words = (await refresh(shown).catch(() => null)) ?? "No answer; trying again";
    if (state.textContent !== words) state.textContent = words;
    state.classList.toggle("lost", words !== FOLLOWING);
  }
}

const live = document.querySelector("[data-live]");
if (live) follow(live, document.querySelector(".live"));
