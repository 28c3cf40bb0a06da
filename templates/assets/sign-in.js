// The steps of a sign-in that follow a redirect or need the browser's authenticator. As a module it runs after the
// page's main script, which puts the origin key into each form.

/** @param {HTMLFormElement} form */
async function askAuthenticator(form) {
  const problem = /** @type {HTMLElement} */ (form.querySelector("#passkey-error"));
  const answer = /** @type {HTMLInputElement} */ (form.elements.namedItem("answer"));
  const options = JSON.parse(form.dataset.options ?? "");
  try {
    const credential = await ("user" in options
      ? navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) })
      : navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options) }));
    answer.value = JSON.stringify(credential);
    form.submit();
  } catch (error) {
    problem.textContent = explain(error);
    problem.hidden = false;
  }
}

/**
 * @param {unknown} error
 * @returns {string}
 */
function explain(error) {
  if (!(error instanceof DOMException)) return "This browser is too old for passkeys.";
  if (error.name === "InvalidStateError") return "This device already holds one of your passkeys.";
  if (error.name === "NotAllowedError") return "No passkey was used. You can try again.";
  return `The browser refused: ${error.message}`;
}

const returned = document.getElementById("returned");
if (returned instanceof HTMLFormElement) returned.submit();

const passkey = document.getElementById("passkey");
if (passkey instanceof HTMLFormElement) {
  document.getElementById("passkey-retry")?.addEventListener("click", () => askAuthenticator(passkey));
  askAuthenticator(passkey);
}
