// Fetches the page again and changes only what differs, so that focus, scrolling and typing stay.
"use strict";
(() => {
  const PAUSES_MS = { slow: 3000, fast: 400 };
  const TIMEOUT_MS = 30000;
  const main = document.querySelector("main");
  const button = document.getElementById("live");
  // The reader's own state, which the server knows nothing of.
  const READERS = new Set(["open", "checked", "selected"]);
  let isOn = sessionStorage.getItem("pyctl-live") !== "off";
  let staleSince = null;

  function patch(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.data !== fresh.data) old.data = fresh.data;
      return;
    }
    for (const { name } of [...old.attributes]) {
      if (!READERS.has(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (!READERS.has(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    patchChildren(old, fresh);
  }

  // A form's own `id` property may be one of its fields.
  const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;

  function patchChildren(old, fresh) {
    const spare = new Map();
    for (const child of old.childNodes) {
      if (!spare.has(keyOf(child))) spare.set(keyOf(child), []);
      spare.get(keyOf(child)).push(child);
    }
    const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
    for (const unused of [...spare.values()].flat()) unused.remove();
    let next = old.firstChild;
    for (const [kept, child] of pairs) {
      if (kept) patch(kept, child);
      if (kept && kept === next) next = next.nextSibling;
      else old.insertBefore(kept ?? child, next);
    }
  }

  function show(page) {
    const focused = document.activeElement;
    const rows = () => [...main.querySelectorAll("tbody tr")];
    const row = rows().indexOf(focused.closest("tr"));
    patch(main, page.querySelector("main"));
    document.title = page.title;
    if (document.activeElement === focused) return;
    // A link, never a button: the next key must not act on whatever took the row's place.
    const neighbour = rows()[Math.min(row, rows().length - 1)]?.querySelector("a");
    (focused.isConnected ? focused : (neighbour ?? main)).focus({ preventScroll: true });
  }

  // The last good page stays to be read. The next good one takes this banner away.
  function warn(cause) {
    let banner = document.getElementById("stale");
    if (!banner) {
      banner = Object.assign(document.createElement("p"), { id: "stale", className: "banner bad" });
      banner.setAttribute("role", "alert");
      main.prepend(banner);
    }
    const text = `What follows is out of date. ${cause}`;
    if (banner.textContent !== text) banner.textContent = text;
    main.dataset.refresh = "slow";
  }

  // What the reader has selected, or is being asked about, must not change under them.
  function isHeld() {
    const selection = getSelection();
    const hasText = !selection.isCollapsed && main.contains(selection.anchorNode);
    return hasText || main.querySelector("[name=job]:checked, :popover-open") !== null;
  }

  // Progress is shown even with live updates off.
  const isWanted = () => (isOn || main.dataset.refresh === "fast") && !document.hidden && !isHeld();

  function label() {
    const state = staleSince ? "stale" : !isOn ? "off" : isHeld() ? "held" : "live";
    button.dataset.state = state;
    button.textContent = {
      stale: `Stale since ${staleSince?.toLocaleTimeString()}`,
      off: "Not live",
      held: "Held",
      live: "Live",
    }[state];
  }

  async function refresh() {
    try {
      const response = await fetch(main.dataset.url, {
        headers: { "X-Pyctl-Refresh": "1" },
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      if (response.status === 401) location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!page.querySelector("main[data-refresh]")) throw new Error("not one of our pages");
      const error = !main.querySelector("#error") && page.querySelector("#error .cause");
      staleSince = error ? (staleSince ?? new Date()) : null;
      if (error) warn(error.textContent);
      else if (isWanted()) show(page);
    } catch {
      staleSince ??= new Date();
    }
  }

  async function keepUp() {
    let took = 0;
    while (main.dataset.refresh in PAUSES_MS) {
      // A page that is costly to make is asked for less often.
      const pause = Math.max(PAUSES_MS[main.dataset.refresh], Math.min(took * 4, 10000));
      await new Promise((resolve) => setTimeout(resolve, pause));
      const began = performance.now();
      if (isWanted()) await refresh();
      took = performance.now() - began;
      label();
    }
  }

  button.addEventListener("click", () => {
    isOn = !isOn;
    sessionStorage.setItem("pyctl-live", isOn ? "on" : "off");
    label();
  });

  // An action comes back to the same page: return to the same place in it.
  addEventListener("submit", (event) => {
    const row = event.target.closest("tr")?.id;
    sessionStorage.setItem("pyctl-place", JSON.stringify({ url: main.dataset.url, y: scrollY, row }));
  });
  const place = JSON.parse(sessionStorage.getItem("pyctl-place"));
  sessionStorage.removeItem("pyctl-place");
  if (place?.url === main.dataset.url) {
    scrollTo(0, place.y);
    document.getElementById(place.row)?.querySelector("button")?.focus({ preventScroll: true });
  }

  button.hidden = !(main.dataset.refresh in PAUSES_MS);
  label();
  keepUp();
})();
