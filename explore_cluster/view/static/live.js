// Keeps a live page up to date. It asks for the page again and changes only what differs, so that
// the focus, open folds, a playing video and what was typed all stay. Pages work without it.

const PAUSE_MS = 1500;

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.nodeName === "svg") {
    if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  } else if (old.nodeName === "FORM") {
    const inUse = old.dataset.edited || old.contains(document.activeElement);
    if (!inUse && !old.isEqualNode(fresh)) old.replaceWith(fresh);
  } else if (!old.dataset.version || old.dataset.version !== fresh.dataset.version) {
    patchAttributes(old, fresh);
    const olds = [...old.childNodes];
    const freshes = [...fresh.childNodes];
    freshes.forEach((node, place) => (olds[place] ? patch(olds[place], node) : old.append(node)));
    olds.slice(freshes.length).forEach((node) => node.remove());
  }
}

function patchAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

async function refresh() {
  const known = document.querySelector("[data-version]")?.dataset.version ?? "";
  const reply = await fetch(location.href, {
    cache: "no-store",
    headers: { "X-Known-Version": known },
  });
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!fresh.getElementById("main")) throw new Error(`The viewer answered ${reply.status}.`);
  document.title = fresh.title;
  patch(document.body, fresh.body);
}

async function follow() {
  while (document.body.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (!document.hidden) {
      await refresh().catch(() => (document.getElementById("offline").hidden = false));
    }
  }
}

document.addEventListener("input", (event) => (event.target.form.dataset.edited = "yes"));
follow();
