// npm's oidc-provider on loopback: node oidc_provider.mjs NPM_PREFIX PORT DESK_URL SCENE.json
// The scene is read for each request. It has the claims of `people`, and any `fault` to put in ID tokens.
import { generateKeyPairSync, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const [prefix, port, desk, file] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${prefix}/`).resolve("oidc-provider"));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const scene = () => JSON.parse(readFileSync(file));

// Its own pages load a font from the internet, so each one is replaced.
const provider = new Provider(`http://localhost:${port}`, {
  clients: [{
    client_id: "desk",
    client_secret: "a secret",
    redirect_uris: [`${desk}sso-callback`],
    post_logout_redirect_uris: [`${desk}sign-in`],
  }],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
  claims: { profile: ["preferred_username", "groups"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...scene().people[sub] }) }),
  renderError: (ctx, out) => { ctx.body = out; },
  features: {
    devInteractions: { enabled: false },
    rpInitiatedLogout: {
      logoutSource: (ctx, form) => {
        ctx.body = `<!doctype html>${form}<button form="op.logoutForm" name="logout" value="yes">Leave</button>`;
      },
    },
  },
});

provider.use(async (ctx, next) => {
  if (ctx.path.startsWith("/interaction/")) {
    const accountId = ctx.query.subject;
    if (!accountId) return (ctx.body = '<!doctype html><form><input name="subject" aria-label="Subject"></form>');
    const grant = new provider.Grant({ accountId, clientId: "desk" });
    grant.addOIDCScope("openid profile email");
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    return ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
  }
  await next();
  // A certified provider never issues such a token, so its own is changed and signed again with its key.
  if (ctx.body?.id_token && scene().fault) {
    const [header, payload] = ctx.body.id_token.split(".");
    const claims = { ...JSON.parse(Buffer.from(payload, "base64url")), ...scene().fault };
    const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
    ctx.body.id_token = `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
  }
});

provider.listen(Number(port), "127.0.0.1");
