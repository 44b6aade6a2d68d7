// Follows decisions live. Everything else works without a script.
"use strict";

const PAUSE_MS = 2000;

async function refresh(shown) {
  const response = await fetch(location.href);
  if (response.status === 401 || response.status === 403) return location.reload();
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById(shown.id);
  // Not from under a keyboard or a selection.
  const isInUse = shown.contains(document.activeElement) || !getSelection().isCollapsed;
  if (!isInUse && fresh.innerHTML !== shown.innerHTML) shown.replaceChildren(...fresh.childNodes);
}

async function follow(shown, state) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (document.hidden) continue;
    const isUp = await refresh(shown).then(() => true, () => false);
    const words = isUp ? "Following" : "No answer; trying again";
    if (state.textContent !== words) state.textContent = words;
    state.classList.toggle("lost", !isUp);
  }
}

const live = document.querySelector("[data-live]");
if (live) follow(live, document.querySelector(".live"));
