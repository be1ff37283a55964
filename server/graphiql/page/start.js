"use strict";

// This runs before any other script. The rest of the page is modules, which do not wait for the CDN either.
{
  // A fragment is never sent to a server. It is taken out of the address bar at once.
  const takeFragment = () => {
    const fragment = new URLSearchParams(location.hash.slice(1));
    if (fragment.has("link") || fragment.has("token")) history.replaceState(null, "", location.pathname + location.search);
    return fragment;
  };
  const fragment = takeFragment();

  let assetFailed = false;
  addEventListener("error", (event) => (assetFailed ||= Boolean(event.target.integrity)), true);
  const assetsLoaded = new Promise((resolve) => addEventListener("load", () => resolve(!assetFailed)));
  const parsed = new Promise((resolve) => document.addEventListener("readystatechange", resolve));

  const page = Promise.all([import("./main.js"), parsed]).then(([main]) => main);
  page.then((main) => main.start(fragment, assetsLoaded));
  addEventListener("hashchange", async () => {
    const fragment = takeFragment();
    (await page).signInAgain(fragment);
  });
}
