// Asks for a token, once the server needs one.
import { getJson, setToken } from "./api.js";
import { html, Notice, useState, useTitle } from "./ui.js";

export function SignIn({ onDone }) {
  const [problem, setProblem] = useState(null);
  useTitle("Sign in");
  const submit = async (event) => {
    event.preventDefault();
    const { token, remember } = event.target.elements;
    setToken(token.value.trim(), remember.checked);
    try {
      await getJson("/v1/me");
      onDone();
    } catch (error) {
      setToken(null);
      setProblem(error.status === 401 ? "That token is wrong, or has been revoked." : error.message);
    }
  };
  return html`<form class="card narrow" onSubmit=${submit}>
    <h1>Sign in</h1>
    <p class="quiet">This server needs a token. Whoever runs it makes one with <code>kpuforge token create NAME</code>.</p>
    <label class="field">Token <input name="token" type="password" required pattern="[ -~]+" autocomplete="current-password" /></label>
    <label class="toggle"><input name="remember" type="checkbox" /> Remember me in this browser</label>
    ${problem && html`<${Notice} tone="bad">${problem}<//>`}
    <button class="primary">Sign in</button>
  </form>`;
}
