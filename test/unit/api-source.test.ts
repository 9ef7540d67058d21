import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { Fault } from "../../src/fault.ts";
import { type ApiTuning, apiSource, connect } from "../../src/sources/api/source.ts";
import { service, type TestContext, tempFolder, testContext } from "./sources-support/context.ts";
import {
  type Answer,
  event,
  kubeconfigText,
  page,
  quiet,
  refuse,
  type ScriptedApi,
  scriptedApi,
  text,
} from "./sources-support/scripted-api.ts";

const WAIT = { timeout: 4000, interval: 10 };

async function follow(script: Answer[], tuning: Partial<ApiTuning> = {}): Promise<TestContext & ScriptedApi> {
  const api = await scriptedApi(...script);
  const context = testContext();
  await apiSource(connect(api), { minBackoffMs: 2, maxBackoffMs: 1000, ...tuning })(context);
  return { ...context, ...api };
}

describe("the API source", () => {
  it("resolves after the last page, then watches from the list's version", async () => {
    const run = await follow([page([service("a")], "7", "more"), page([service("b")], "7")]);
    expect(run.ports()).toEqual({ a: 80, b: 80 });
    expect(run.seen[1]?.query).toMatchObject({ continue: "more", limit: "250" });
    await expect.poll(() => run.seen[2]?.query, WAIT).toMatchObject({ watch: "true", resourceVersion: "7" });
  });

  it("applies events and resumes from a bookmark", async () => {
    const events = [
      event("MODIFIED", service("a", 81, "2")),
      event("DELETED", service("b", 80, "3")),
      event("BOOKMARK", { metadata: { resourceVersion: "9" } }),
    ];
    const run = await follow([page([service("a"), service("b")]), text(events.join(""))]);
    await expect.poll(() => run.seen[2]?.query.resourceVersion, WAIT).toBe("9");
    expect(run.ports()).toEqual({ a: 81 });
  });

  it.each([
    ["410", refuse(410)],
    ["a 410 event", text(event("ERROR", { code: 410 }))],
    ["a garbled line", text("{nonsense\n")],
  ])("lists again after %s, and drops what went meanwhile", async (_, answer) => {
    const run = await follow([page([service("a")]), answer, page([service("b")])]);
    await expect.poll(run.ports, WAIT).toEqual({ b: 80 });
  });

  it("starts over when a list expires between pages", async () => {
    const run = await follow([page([service("a")], "1", "more"), refuse(410), page([service("b")])]);
    expect(Object.keys(run.seen[2]?.query ?? {})).toEqual([]);
    expect(run.ports()).toEqual({ b: 80 });
  });

  it.each<[string, Answer, string | undefined, object]>([
    ["429", refuse(429), "more", { a: 80, b: 80 }],
    ["a cut connection", (response) => response.destroy(), "more", { a: 80, b: 80 }],
    ["a token that the server cannot read", refuse(400), undefined, { b: 80 }],
  ])("after %s between pages, asks for the right page", async (_, fault, token, ports) => {
    const run = await follow([page([service("a")], "1", "more"), fault, page([service("b")])]);
    expect([run.seen[2]?.query.continue, run.seen[2]?.query.limit]).toEqual([token, "250"]);
    expect(run.ports()).toEqual(ports);
  });

  it("does not take some other JSON for an empty list", async () => {
    expect((await follow([text("{}"), page([service("a")])])).ports()).toEqual({ a: 80 });
  });

  it("resumes before a line that was cut short", async () => {
    const cut = event("ADDED", service("a", 80, "2")) + event("ADDED", service("b", 80, "3")).slice(0, 40);
    const run = await follow([page([]), text(cut)]);
    await expect.poll(() => run.seen[2]?.query.resourceVersion, WAIT).toBe("2");
    expect(run.messages).toEqual([expect.stringContaining("middle of a line")]);
  });

  it("gives up a silent list and a silent watch", async () => {
    const added = text(event("ADDED", service("a", 80, "2")));
    const run = await follow([() => undefined, page([]), quiet, added], { silenceMs: 300 });
    await expect.poll(run.ports, WAIT).toEqual({ a: 80 });
  });

  it("waits as long as a 429 asks", async () => {
    const { seen } = await follow([refuse(429, { "Retry-After": "1" })]);
    expect((seen[1]?.at ?? 0) - (seen[0]?.at ?? 0)).toBeGreaterThan(990);
  });

  it("backs off from a server that ends every watch at once", async () => {
    const { seen } = await follow([page([]), ...Array<Answer>(5).fill(text(""))], { minBackoffMs: 20 });
    await expect.poll(() => seen.length, WAIT).toBe(7);
    expect((seen[6]?.at ?? 0) - (seen[5]?.at ?? 0)).toBeGreaterThan(150);
  });

  it("names the verb and resource that RBAC refuses", async () => {
    const run = await follow([refuse(403), page([]), refuse(403)]);
    await expect
      .poll(() => run.messages, WAIT)
      .toEqual([
        expect.stringContaining('Grant "list" on "services"'),
        expect.stringContaining('Grant "watch" on "services"'),
      ]);
  });

  it("keeps the last good record of a bad object, through a new list too", async () => {
    const run = await follow([page([service("a")]), refuse(410), page([service("a", -1), service("b")])]);
    await expect.poll(run.ports, WAIT).toEqual({ a: 80, b: 80 });
    expect(run.messages).toEqual([
      expect.stringContaining("Service default/a was not updated: spec.ports[0].port"),
    ]);
  });

  it("rejects when it is stopped before the first lists", async () => {
    const context = testContext();
    const first = apiSource(connect(await scriptedApi(quiet)))(context);
    context.stop();
    await expect(first).rejects.toMatchObject({ name: "AbortError" });
  });
});

describe("the API client", () => {
  const path = "/api/v1/services";

  it("reads the token file for each request", async () => {
    const api = await scriptedApi();
    const client = connect(api);
    await client.request({ path });
    writeFileSync(api.tokenFile, "second\n");
    await client.request({ path });
    expect(api.seen.map((each) => each.authorization)).toEqual(["Bearer first", "Bearer second"]);
  });

  it.each([
    ["missing", rmSync],
    ["empty", (file: string) => writeFileSync(file, "")],
  ])("keeps the last token while its file is %s", async (_, spoil) => {
    const api = await scriptedApi();
    const client = connect(api);
    await client.request({ path });
    spoil(api.tokenFile);
    await client.request({ path });
    expect(api.seen[1]?.authorization).toBe("Bearer first");
  });

  it("runs a credential plugin beside the kubeconfig, and again only after a 401", async () => {
    const api = await scriptedApi(text(""), refuse(401));
    const status = '{"status":{"token":"%s","expirationTimestamp":"2999-01-01T00:00:00Z"}}';
    writeFileSync(join(api.kubeconfig, "../plugin"), `#!/bin/sh\nprintf '${status}' $$`, { mode: 0o755 });
    writeFileSync(
      api.kubeconfig,
      kubeconfigText({ server: connect(api).server }, { exec: { command: "./plugin" } }),
    );
    const client = connect(api);
    for (let i = 0; i < 3; i++) await client.request({ path }).catch(() => {});
    const [first, refused, next] = api.seen.map((each) => each.authorization);
    expect(refused).toBe(first);
    expect(next).toMatch(/^Bearer \d+$/);
    expect(next).not.toBe(first);
  });

  it("sends JSON, and gives the status of a refusal", async () => {
    const client = connect(await scriptedApi((response, request) => request.pipe(response), refuse(409)));
    expect(await client.request({ method: "POST", path, body: { note: "é" } })).toEqual({ note: "é" });
    await expect(client.request({ path })).rejects.toMatchObject({ status: 409 });
  });
});

describe("connect", () => {
  const server = "https://127.0.0.1:1";

  it.each([
    ["is missing", undefined, /cannot be read: ENOENT/],
    ["is empty", "", /it is empty/],
    ["is not YAML", "token: secret\n  a: [", /cannot be read/],
    ["has no current context", kubeconfigText({ server }, {}, ""), /no current context/],
    ["names an unknown context", kubeconfigText({ server }, {}, "other"), /the context "other"/],
    [
      "lacks its CA file",
      kubeconfigText({ server, "certificate-authority": "ca.crt" }, {}),
      /ca\.crt.*ENOENT/,
    ],
    ["lacks its token file", kubeconfigText({ server }, { tokenFile: "gone" }), /token file.*ENOENT/],
    [
      "has a broken key",
      kubeconfigText({ server }, { "client-certificate-data": "eA==", "client-key-data": "eA==" }),
      /certificate and key/,
    ],
    [
      "has a token that is no text",
      kubeconfigText({ server }, { token: ["secret"] }),
      /a token that is not a string/,
    ],
    [
      "has a context with no cluster",
      "current-context: a\ncontexts: [{ name: a, context: {} }]",
      /"a".*has no cluster/,
    ],
    ["has no server", kubeconfigText({}, {}), /cluster "lab".*has no server.*--master/],
    ["uses plain HTTP to another host", kubeconfigText({ server: "http://192.0.2.1" }, {}), /https:\/\/HOST/],
  ])("gives one line when the kubeconfig %s", (_, content, cause) => {
    const kubeconfig = join(tempFolder(), "kubeconfig");
    if (content !== undefined) writeFileSync(kubeconfig, content);
    const attempt = (): unknown => connect({ kubeconfig });
    expect(attempt).toThrow(Fault);
    expect(attempt).toThrow(cause);
    expect(attempt).toThrow(/^(?!.*secret).*$/);
  });

  it("takes the server from master", async () => {
    expect(connect({ ...(await scriptedApi()), master: "[::1]:6443" }).server).toBe("https://[::1]:6443");
  });

  it("needs no server beside master, and minds no bad entry that the context does not use", () => {
    const kubeconfig = join(tempFolder(), "kubeconfig");
    const config = JSON.parse(kubeconfigText({}, { token: "t" }));
    config.clusters.push({ name: "broken" }, null);
    config.users.push(
      { user: { token: 1 } },
      { name: "other", user: { "token-file": "gone", "client-key": 7 } },
    );
    config.contexts.push({ name: "empty", context: {} });
    writeFileSync(kubeconfig, JSON.stringify(config));
    expect(connect({ kubeconfig, master: "https://192.0.2.1" }).server).toBe("https://192.0.2.1");
  });

  it("uses no default kubeconfig outside a cluster", async () => {
    vi.stubEnv("KUBECONFIG", (await scriptedApi()).kubeconfig).stubEnv("KUBERNETES_SERVICE_HOST", "");
    onTestFinished(() => void vi.unstubAllEnvs());
    expect(() => connect({})).toThrow(/Pass --kubeconfig/);
  });
});
