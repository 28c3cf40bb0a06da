// Browsers send a cookie to every port of its host, but keep storage for one origin. A session that starts with this
// key needs it on every form, so a program that gets the cookie through another port cannot act as the owner.
{
  const name = "agnap.origin_key";
  const key = localStorage.getItem(name) ?? crypto.randomUUID();
  localStorage.setItem(name, key);
  for (const field of document.querySelectorAll('input[name="origin_key"]')) {
    field.setAttribute("value", key);
  }
}
