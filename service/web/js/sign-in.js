// Asks for a token, once the server needs one.
import { request } from "./api.js";
import { signIn } from "./session.js";
import { html, Notice, useState, useTitle } from "./ui.js";

export function SignIn({ note }) {
  const [problem, setProblem] = useState(null);
  useTitle("Sign in");
  const submit = async (event) => {
    event.preventDefault();
    const { token, remember } = event.target.elements;
    try {
      await request("/v1/me", { token: token.value.trim() });
      signIn(token.value.trim(), remember.checked);
    } catch (error) {
      setProblem(error.status === 401 ? "That token is wrong, or has been revoked." : error.message);
    }
  };
  return html`<form class="card narrow" onSubmit=${submit}>
    <h1>Sign in</h1>
    ${note && html`<${Notice} tone="warn">${note}<//>`}
    <p class="quiet">This server needs a token. Whoever runs it makes one with <code>kpuforge token create NAME</code>.</p>
    <label class="field">Token <input name="token" type="password" required pattern="[ -~]+" autocomplete="current-password" /></label>
    <label class="toggle"><input name="remember" type="checkbox" /> Remember me in this browser</label>
    ${problem && html`<${Notice} tone="bad">${problem}<//>`}
    <button class="primary">Sign in</button>
  </form>`;
}
