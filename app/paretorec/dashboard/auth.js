// Stores the admin key in sessionStorage, which limits it to this tab.

const STORAGE_KEY = "paretorec-key";

/** Return the stored admin key, or null if signed out. */
export const getAdminKey = () => sessionStorage.getItem(STORAGE_KEY);

/** Store `adminKey` until the tab closes. */
export const setAdminKey = (adminKey) => sessionStorage.setItem(STORAGE_KEY, adminKey);

/** Remove the stored admin key. */
export const clearAdminKey = () => sessionStorage.removeItem(STORAGE_KEY);

/** If the URL fragment is `#key=...`, store that key and remove the fragment from the address bar. */
export function consumeKeyFragment() {
  const encodedKey = location.hash.match(/^#key=(.+)/)?.[1];
  if (!encodedKey) return;
  history.replaceState(null, "", location.pathname);
  // Escape the plus signs of a base64 key, which URLSearchParams would decode as spaces.
  setAdminKey(new URLSearchParams(`key=${encodedKey.replaceAll("+", "%2B")}`).get("key"));
}
