// An OpenID provider on loopback. It requires PKCE, and tells of groups only in its userinfo.
// Its page asks for a name and for groups, and vouches for whatever is typed.
const http = require("node:http");
const { text } = require("node:stream/consumers");
const { Provider } = require("oidc-provider");

const [port, redirectUri, secret] = process.argv.slice(2);
const people = new Map();
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "tideloop", client_secret: secret, redirect_uris: [redirectUri] }],
  pkce: { required: () => true },
  claims: { profile: ["preferred_username", "groups"] },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...people.get(sub) }) }),
  renderError: (context, error) => (context.body = error),
});
const protocol = provider.callback();

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    const fields = ["sub", "name", "groups"].map((name) => `<input name="${name}" aria-label="${name}">`);
    return response.end(`<form method="post">${fields.join("")}<button>Continue</button></form>`);
  }
  const { sub, name, groups } = Object.fromEntries(new URLSearchParams(await text(request)));
  if (!sub) return provider.interactionFinished(request, response, { error: "access_denied" });
  people.set(sub, { preferred_username: name, groups: groups.split(" ") });
  const grant = new provider.Grant({ accountId: sub, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId: sub }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

http
  .createServer((request, response) => (request.url.startsWith("/interaction") ? interact : protocol)(request, response))
  .listen(port, "127.0.0.1", () => console.log("listening"));
