// express-rate-limit, counting by the keys in $ARENA_KEYS.
// Usage: keys_app.js LIMIT WINDOW_SECONDS [PAGES], where the first key is revoked after PAGES.
const express = require("express");
const { rateLimit } = require("express-rate-limit");
const { address, createServer } = require("./serve");

const [limit, seconds, revokedAfter = Infinity] = process.argv.slice(2).map(Number);
const keys = process.env.ARENA_KEYS.split(" ");
const valid = new Set(keys);
let servedToFirst = 0;

const keyOf = (req) => (req.get("Authorization") ?? "").replace(/^Bearer /, "");

// Errors quote the key, as those of some APIs do, so a client that stores them must mask it.
const problem = (res, status, title, detail) =>
  res.status(status).type("application/problem+json").json({ status, title, detail });

const app = express();
app.use((req, res, next) =>
  valid.has(keyOf(req)) ? next() : problem(res, 401, "Unauthorized", `${keyOf(req)} is not valid`),
);
app.get("/malformed", (req, res) => problem(res, 400, "Bad Request", `No query from ${keyOf(req)}`));
app.use(
  rateLimit({
    limit,
    windowMs: seconds * 1000,
    legacyHeaders: false,
    standardHeaders: "draft-8",
    keyGenerator: keyOf,
  }),
);
app.get("/item/:n", (req, res) => {
  if (keyOf(req) === keys[0] && ++servedToFirst >= revokedAfter) valid.delete(keys[0]);
  res.json({ n: Number(req.params.n) });
});
createServer(app).listen(address);
