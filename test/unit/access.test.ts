import { once } from "node:events";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:https";
import { type AddressInfo, connect as connectTcp } from "node:net";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream";
import type { TLSSocket } from "node:tls";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { parse, stringify } from "yaml";
import { proxyFromEnvironment } from "../../src/sources/api/proxy.ts";
import { connect } from "../../src/sources/api/source.ts";
import { Credentials } from "../lab/api/credentials.ts";
import { tempFolder } from "./sources-support/context.ts";
import { kubeconfigText } from "./sources-support/scripted-api.ts";

async function certificate(issuer?: Credentials): Promise<Credentials> {
  const made = new Credentials(tempFolder());
  await made.create(issuer);
  return made;
}

const base64 = (path: string) => readFileSync(path, "base64");

/** A server that tells each client how it has seen it. `ask` reads a kubeconfig beside the server's certificate. */
async function mirror(issuer?: Credentials) {
  const own = await certificate(issuer);
  const tls = {
    key: readFileSync(own.keyFile),
    cert: own.certificate,
    requestCert: true,
    rejectUnauthorized: false,
  };
  const server = createServer(tls, ({ socket, headers }, response) => {
    const { servername } = socket as TLSSocket & { servername: string };
    const client = (socket as TLSSocket).getPeerCertificate().fingerprint256;
    response.end(JSON.stringify({ ...headers, port: socket.remotePort, client, servername }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const asker = (cluster: object, user: object) => {
    const kubeconfig = join(dirname(own.keyFile), "kubeconfig");
    const url = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
    writeFileSync(kubeconfig, kubeconfigText({ server: url, ...cluster }, user));
    const client = connect({ kubeconfig });
    return () => client.request({ path: "/" }) as Promise<Record<string, unknown>>;
  };
  return { own, asker, port: (server.address() as AddressInfo).port };
}

const trusting = { "certificate-authority": "server.crt" };

it("trusts only the kubeconfig's CA, under the name that it gives, unless told not to check", async () => {
  const [{ own, asker }, other] = await Promise.all([mirror(), certificate()]);
  const ask = (cluster: object) => asker(cluster, { token: "t" })();
  expect(await ask(trusting)).toMatchObject({ authorization: "Bearer t" });
  expect(await ask({ "certificate-authority-data": base64(own.certificateFile) })).toHaveProperty("port");
  expect(await ask({ ...trusting, "tls-server-name": "kubernetes" })).toMatchObject({
    servername: "kubernetes",
  });
  expect(await ask({ "insecure-skip-tls-verify": true })).toHaveProperty("port");
  await expect(ask({})).rejects.toThrow(/self-signed/);
  await expect(ask({ "certificate-authority": other.certificateFile })).rejects.toThrow(/self-signed/);
  await expect(ask({ ...trusting, "tls-server-name": "other" })).rejects.toThrow(/altnames/);
});

it("trusts an intermediate certificate whose root is nowhere, and no other", async () => {
  const root = await certificate();
  const [intermediate, sibling] = [await certificate(root), await certificate(root)];
  const { asker } = await mirror(intermediate);
  const ask = (ca: Credentials) => asker({ "certificate-authority": ca.certificateFile }, { token: "t" })();
  expect(await ask(intermediate)).toMatchObject({ authorization: "Bearer t" });
  await expect(ask(sibling)).rejects.toThrow(/certificate/);
});

it("keeps its connection from one request to the next, until the client's certificate rotates", async () => {
  const [{ asker }, first, second] = await Promise.all([mirror(), certificate(), certificate()]);
  const ask = asker(trusting, { "client-certificate": first.certificateFile, "client-key": first.keyFile });
  const before = await ask();
  expect(before.client).toBeTruthy();
  expect(await ask()).toEqual(before);

  copyFileSync(second.certificateFile, first.certificateFile);
  copyFileSync(second.keyFile, first.keyFile);
  const inline = {
    "client-certificate-data": base64(second.certificateFile),
    "client-key-data": base64(second.keyFile),
  };
  const { client } = await ask();
  expect(client).not.toBe(before.client);
  expect(await asker(trusting, inline)()).toMatchObject({ client });
});

it("leaves out the line break that a YAML block puts after a token", async () => {
  expect(await (await mirror()).asker(trusting, { token: "t\n" })()).toMatchObject({
    authorization: "Bearer t",
  });
});

it.each([
  [{ token: "t", tokenFile: "/dev/null" }, { authorization: "Bearer t" }],
  [{ username: "a", password: "b" }, { authorization: "Basic YTpi" }],
  [
    { token: "t", as: "other" },
    { authorization: "Bearer t", "impersonate-user": "other" },
  ],
  [
    { as: "other", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": { "example.com/team": ["c"] } },
    { "impersonate-uid": "7", "impersonate-group": "a, b", "impersonate-extra-example.com%2fteam": "c" },
  ],
  [{ exec: { command: "echo", args: ['{"status":{"token":"made"}}'] } }, { authorization: "Bearer made" }],
])("has the library send the credentials %j", async (user, headers) => {
  expect(await (await mirror()).asker(trusting, user)()).toMatchObject(headers);
});

it("tells a credential plugin its version and cluster, and keeps a token that has no expiry", async () => {
  const script =
    "console.log(JSON.stringify({ status: { token: process.pid + process.env.KUBERNETES_EXEC_INFO } }))";
  const apiVersion = "client.authentication.k8s.io/v1";
  const exec = { apiVersion, command: process.execPath, args: ["-e", script], provideClusterInfo: true };
  const { own, asker } = await mirror();
  const ask = asker(trusting, { exec });
  const [{ authorization, host }, second] = await Promise.all([ask(), ask()]);
  expect(second).toMatchObject({ authorization });
  expect(JSON.parse(String(authorization).replace(/^Bearer \d+/, ""))).toMatchObject({
    apiVersion,
    kind: "ExecCredential",
    spec: {
      interactive: false,
      cluster: { server: `https://${host}`, "certificate-authority-data": base64(own.certificateFile) },
    },
  });
  expect(await ask()).toMatchObject({ authorization });
});

it.each(["cat; echo SECRET", `echo '{"status":{}}'`])(
  "refuses the plugin `%s`, and quotes no output",
  async (script) => {
    const exec = { apiVersion: "client.authentication.k8s.io/v1", command: "sh", args: ["-c", script] };
    await expect((await mirror()).asker(trusting, { exec })()).rejects.toThrow(
      /^the credential plugin sh printed no ExecCredential with a token or certificate$/,
    );
  },
);

describe("a proxy", () => {
  /** It takes every CONNECT to the given port of this machine, or with none, never answers. */
  async function proxyTo(port?: number) {
    const targets: unknown[] = [];
    const proxy = createHttpServer().on("connect", ({ url }, socket) => {
      targets.push(url);
      onTestFinished(() => void socket.destroy());
      if (!port) return;
      socket.write("HTTP/1.1 200 OK\r\n\r\n");
      pipeline(socket, connectTcp(port, "127.0.0.1"), socket, () => {});
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void proxy.close());
    return { targets, url: `http://127.0.0.1:${(proxy.address() as AddressInfo).port}` };
  }

  it.each(["proxy-url", "HTTPS_PROXY"])(
    "is used when %s names it, with an intermediate CA too",
    async (way) => {
      const intermediate = await certificate(await certificate());
      const { asker, port } = await mirror(intermediate);
      const { url, targets } = await proxyTo(port);
      vi.stubEnv("NO_PROXY", "other");
      vi.stubEnv("HTTPS_PROXY", way === "HTTPS_PROXY" ? url : "http://127.0.0.1:1");
      onTestFinished(() => void vi.unstubAllEnvs());
      const cluster = {
        server: "https://kubernetes:6443",
        "certificate-authority": intermediate.certificateFile,
        "proxy-url": way === "proxy-url" ? url : undefined,
      };
      expect(await asker(cluster, { token: "t" })()).toMatchObject({ authorization: "Bearer t" });
      expect(targets).toEqual(["kubernetes:6443"]);
    },
  );

  it("that never answers is given up", async () => {
    const kubeconfig = join(tempFolder(), "kubeconfig");
    writeFileSync(
      kubeconfig,
      kubeconfigText({ server: "https://kubernetes", "proxy-url": (await proxyTo()).url }, {}),
    );
    await expect(connect({ kubeconfig }).request({ path: "/", silenceMs: 100 })).rejects.toThrow(
      /sent nothing/,
    );
  });

  it.each([
    ["https://api.example.com", "", true],
    ["https://api.example.com", "*", false],
    ["https://api.example.com", "other, Example.com", false],
    ["https://api.example.com", "ample.com,example.com:6443,10.0.0.0/8", true],
    ["https://api.example.com", "*.example.com:443", false],
    ["https://example.com", ".example.com", true],
    ["https://10.96.0.1", "10.96.0.0/12", false],
    ["https://10.96.0.1", "0.1,10.96.0.10,fd00::/8", true],
    ["https://[fd00::1]:6443", "fd00:0::1", false],
    ["https://[fd00::1]:6443", "[fd00::1]:6443", false],
    ["https://localhost:6443", "", false],
    ["https://127.0.0.2:6443", "", false],
  ])("for %s with no_proxy=%s: %s", (server, no_proxy, used) => {
    const proxy = proxyFromEnvironment(new URL(server), { https_proxy: "proxy:3128", no_proxy });
    expect(proxy).toBe(used ? "http://proxy:3128" : undefined);
  });
});

it.each<[string, (text: string) => Buffer]>([
  ["UTF-16, as PowerShell saves it", (text) => Buffer.from(`\uFEFF${text}`, "utf16le")],
  ["a separator at its end", (text) => Buffer.from(`${text}---\n`)],
  ["lone carriage returns", (text) => Buffer.from(text.replaceAll("\n", "\r"))],
])("reads a kubeconfig with %s", (_, saved) => {
  const kubeconfig = join(tempFolder(), "kubeconfig");
  const config = parse(kubeconfigText({ server: "https://192.0.2.1:6443" }, { token: "t" }));
  writeFileSync(kubeconfig, saved(stringify(config)));
  expect(connect({ kubeconfig }).server).toBe("https://192.0.2.1:6443");
});
