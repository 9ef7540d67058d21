import { existsSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import type { RequestOptions } from "node:https";
import { dirname, resolve } from "node:path";
import { createSecureContext } from "node:tls";
import { type Cluster, KubeConfig, type User } from "@kubernetes/client-node";
import { parse } from "yaml";
import { codeOf, Fault, messageOf } from "../fault.ts";
import { canonical, isLoopback } from "../model/address.ts";
import { dig } from "../model/problem.ts";
import { oneLine, shown } from "../model/text.ts";

export interface ConnectOptions {
  readonly kubeconfig?: string | undefined;
  /** Replaces the server's address, in a kubeconfig or in a cluster. */
  readonly master?: string | undefined;
}

export interface Access {
  readonly server: URL;
  /** TLS settings and credentials, read anew each time because they rotate. */
  authorize(): Promise<RequestOptions>;
}

interface Entries {
  readonly cluster: Cluster;
  readonly user: User;
  readonly tokenFile: string | undefined;
}

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

/** Never tries ~/.kube/config: a node's traffic must not follow whichever cluster someone last used. */
export function loadAccess({ kubeconfig, master }: ConnectOptions): Access {
  const entries = kubeconfig ? fromFile(kubeconfig) : fromServiceAccount(master);
  const { cluster, user, tokenFile } = entries;
  const server = serverUrl(master || cluster.server);
  checkFiles(entries, kubeconfig ? `the kubeconfig ${oneLine(kubeconfig)}` : "the pod's service account");
  const config = new KubeConfig();
  // KubeConfig takes plain HTTP only together with this setting.
  const skipTLSVerify = cluster.skipTLSVerify || server.protocol === "http:";
  config.loadFromClusterAndUser({ ...cluster, server: server.href, skipTLSVerify }, user);
  return {
    server,
    async authorize(): Promise<RequestOptions> {
      const options: RequestOptions = {};
      await config.applyToHTTPSOptions(options);
      if (tokenFile === undefined) return options;
      const token = (await readFile(tokenFile, "utf8")).trim();
      return { ...options, headers: { ...options.headers, Authorization: `Bearer ${token}` } };
    },
  };
}

function fromServiceAccount(master: string | undefined): Entries {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = "443" } = process.env;
  const server = master || (host && `https://${host.includes(":") ? `[${host}]` : host}:${port}`);
  const tokenFile = `${SERVICE_ACCOUNT}/token`;
  if (!server || !existsSync(tokenFile)) {
    throw new Fault(
      "There is no kubeconfig, and this is not a pod with a service account. Pass --kubeconfig, or --manifests to run with no cluster.",
    );
  }
  const cluster = { name: "cluster", server, caFile: `${SERVICE_ACCOUNT}/ca.crt`, skipTLSVerify: false };
  return { cluster, user: { name: "service-account" }, tokenFile };
}

function fromFile(path: string): Entries {
  const fault = (what: string): Fault => new Fault(`The kubeconfig ${oneLine(path)} ${what}.`);
  const config = new KubeConfig();
  let users: unknown;
  try {
    const text = readFileSync(path, "utf8");
    if (text.trim() === "") throw new Error("it is empty");
    config.loadFromString(text);
    config.makePathsAbsolute(dirname(resolve(path)));
    users = dig(parse(text, { logLevel: "error", merge: true }), "users");
  } catch (error) {
    // A YAML error goes on to quote the file, which holds secrets.
    const cause = oneLine(messageOf(error).split("\n", 1)[0] ?? "");
    throw fault(`cannot be read: ${cause}. Correct it, or pass another with --kubeconfig`);
  }
  if (!config.currentContext)
    throw fault("has no current context. Choose one with kubectl config use-context");
  const missing = (what: string, name: unknown): Fault =>
    fault(`uses the ${what} ${shown(name)} but does not define it. Add it, or choose another context`);
  const context = config.getContextObject(config.currentContext);
  if (!context) throw missing("context", config.currentContext);
  const cluster = config.getCurrentCluster();
  if (!cluster) throw missing("cluster", context.cluster);
  const user = context.user ? config.getCurrentUser() : { name: "anonymous" };
  if (!user) throw missing("user", context.user);
  // KubeConfig does not know `tokenFile`, which is what kubeadm writes for kube-proxy.
  const entry = Array.isArray(users) ? users.find((each) => dig(each, "name") === context.user) : undefined;
  const tokenFile = dig(entry, "user", "tokenFile");
  return { cluster, user, tokenFile: tokenFile ? resolve(dirname(path), String(tokenFile)) : undefined };
}

function serverUrl(text: string): URL {
  const written = text.includes("://") ? text : `https://${text}`;
  const url = URL.canParse(written) ? new URL(written) : undefined;
  if (url?.protocol === "https:") return url;
  // Plain HTTP is for `kubectl proxy`. Anywhere else it would give the credentials away.
  const host = url?.hostname.replace(/^\[|\]$/g, "") ?? "";
  if (url?.protocol === "http:" && (host === "localhost" || isLoopback(canonical(host) ?? ""))) return url;
  throw new Fault(`The API server's address ${shown(text)} cannot be used. Write it as https://HOST:PORT.`);
}

/** Finds at the start what would otherwise fail every request for ever. */
function checkFiles({ cluster, user, tokenFile }: Entries, origin: string): void {
  const load = (what: string, file: string | undefined, data?: string): Buffer | undefined => {
    try {
      if (file) return readFileSync(file);
      return data ? Buffer.from(data, "base64") : undefined;
    } catch (error) {
      const cause = codeOf(error) ?? messageOf(error);
      throw new Fault(
        oneLine(
          `The ${what} ${file} of ${origin} cannot be read (${cause}). Check its path and permissions.`,
        ),
      );
    }
  };
  load("token file", tokenFile);
  if (load("CA certificate", cluster.caFile, cluster.caData)?.includes("-----BEGIN") === false) {
    throw new Fault(`The CA certificate of ${origin} is not in PEM form. Replace it.`);
  }
  const cert = load("client certificate", user.certFile, user.certData);
  const key = load("client key", user.keyFile, user.keyData);
  try {
    if (!cert !== !key) throw new Error("one of the two is missing");
    createSecureContext({ cert, key });
  } catch (error) {
    throw new Fault(
      `The client certificate and key of ${origin} cannot be used (${oneLine(messageOf(error))}). Replace them.`,
    );
  }
}
