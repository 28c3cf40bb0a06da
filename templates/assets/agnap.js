// Every page works without this script. It adds the session's origin key, local times, a search, and live updates.
{
  const SHOWN_POLL_MS = 2000;
  const HIDDEN_POLL_MS = 20000;

  /**
   * Browsers send a cookie to every port of its host, but keep storage for one origin. A session that starts with this
   * key needs it on every form, so a program that gets the cookie through another port cannot act as the owner.
   * @param {ParentNode} root
   */
  const addOriginKey = (root) => {
    const name = "agnap.origin_key";
    const key = localStorage.getItem(name) ?? crypto.randomUUID();
    localStorage.setItem(name, key);
    for (const field of root.querySelectorAll('input[name="origin_key"]')) {
      field.setAttribute("value", key);
    }
  };

  /** @param {ParentNode} root */
  const showLocalTimes = (root) => {
    const format = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
    for (const time of root.querySelectorAll("time")) {
      const moment = Date.parse(time.dateTime);
      if (!Number.isNaN(moment)) time.textContent = format.format(moment);
    }
  };

  const markCurrentPage = () => {
    const links = [...document.querySelectorAll("a")].filter((link) => link.closest("header nav"));
    const section = document.querySelector("[data-section]")?.getAttribute("data-section") ?? location.pathname;
    const above = links.filter((link) => `${section}/`.startsWith(`${link.pathname}/`));
    const [nearest] = above.sort((a, b) => b.pathname.length - a.pathname.length);
    nearest?.setAttribute("aria-current", nearest.pathname === location.pathname ? "page" : "true");
  };

  /** A group's box sets those of its actions, and is ticked while any of them is. */
  const linkBoxes = () => {
    for (const group of document.querySelectorAll(".group")) {
      const [all, ...each] = [...group.querySelectorAll("input")].filter((box) => box.closest(".group-heading, .action-title"));
      if (!all) continue;
      const follow = () => {
        all.checked = each.some((box) => box.checked);
        all.indeterminate = all.checked && each.some((box) => !box.checked);
      };
      // A click on a partly ticked group unticks it, which is the safer guess.
      const lead = () => each.forEach((box) => (box.checked = all.checked));
      all.addEventListener("change", lead);
      each.forEach((box) => box.addEventListener("change", follow));
      if (all.checked) follow();
      else lead();
    }
  };

  const offerSearch = () => {
    const search = document.querySelector("input#search");
    if (!(search instanceof HTMLInputElement)) return;
    search.closest("[data-needs-script]")?.removeAttribute("hidden");
    const actions = [...document.querySelectorAll(".actions > li")];
    const note = search.insertAdjacentElement("afterend", document.createElement("span"));
    note?.setAttribute("role", "status");
    search.addEventListener("input", () => {
      const wanted = search.value.trim().toLowerCase();
      const lacks = (/** @type {Element} */ action) =>
        ![...action.querySelectorAll(".action-title, .sentence")].some((part) => part.textContent?.toLowerCase().includes(wanted));
      const hidden = actions.filter((action) => action.toggleAttribute("hidden", lacks(action))).length;
      if (note) note.textContent = hidden ? `${hidden} others are out of sight, and still count.` : "";
    });
  };

  /** Asks for the page again and swaps the parts that have changed, so any instance of the server can answer. */
  const keepLive = () => {
    const source = document.querySelector("main")?.dataset.source;
    if (!source) return;
    const partsOf = (/** @type {Document} */ page) => [...page.querySelectorAll("[data-live]")];
    const shown = new Map(partsOf(document).map((part) => [part.id, part.innerHTML]));
    const stale = document.getElementById("stale");

    const refresh = async () => {
      const response = await fetch(source + location.search, { redirect: "error" });
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      document.title = page.title;
      for (const part of partsOf(page).filter((part) => shown.get(part.id) !== part.innerHTML)) {
        const old = document.getElementById(part.id);
        // What the owner is about to press or copy must not move.
        const selection = getSelection();
        if (!old || old.querySelector("button:hover") || (selection?.type === "Range" && selection.containsNode(old, true))) continue;
        shown.set(part.id, part.innerHTML);
        const focused = old.contains(document.activeElement) ? document.activeElement?.id : undefined;
        addOriginKey(part);
        showLocalTimes(part);
        old.replaceChildren(...part.childNodes);
        if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
      }
    };

    let timer = 0;
    const schedule = (/** @type {number} */ delay) => {
      clearTimeout(timer);
      timer = window.setTimeout(async () => {
        const isCurrent = await refresh().then(() => true, () => false);
        stale?.toggleAttribute("hidden", isCurrent);
        schedule(document.hidden ? HIDDEN_POLL_MS : SHOWN_POLL_MS);
      }, delay);
    };
    document.addEventListener("visibilitychange", () => document.hidden || schedule(0));
    schedule(SHOWN_POLL_MS);
  };

  keepLive();
  addOriginKey(document);
  showLocalTimes(document);
  markCurrentPage();
  linkBoxes();
  offerSearch();
}
