/** Has @kubernetes/client-node read a kubeconfig, and mends where it differs from client-go. */
import { existsSync } from "node:fs";
import type { OutgoingHttpHeaders } from "node:http";
import { dirname, resolve } from "node:path";
import type { Cluster, User } from "@kubernetes/client-node";
// The package's index would bring all its generated clients into the bundle.
import { KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { parseAllDocuments } from "yaml";
import { Fault, messageOf } from "../../fault.ts";
import { fieldAt } from "../../model/problem.ts";
import { oneLine, shown } from "../../model/text.ts";
import { readTextFile } from "../../text-file.ts";

/** The current context, with absolute paths. */
export interface Context {
  readonly cluster: Cluster;
  readonly user: User;
  /** The library does not know this field, which kubeadm writes for kube-proxy. */
  readonly tokenFile: string | undefined;
  /** Headers for the fields that go with `as`, which the library does not know either. */
  readonly impersonation?: OutgoingHttpHeaders;
}

function impersonationOf(user: unknown): OutgoingHttpHeaders {
  const extra = Object.entries(fieldAt(user, "as-user-extra") ?? {});
  const headers = [
    ["Impersonate-Uid", fieldAt(user, "as-uid")],
    ["Impersonate-Group", fieldAt(user, "as-groups")],
    ...extra.map(([key, values]) => [`Impersonate-Extra-${encodeURIComponent(key)}`, values]),
  ];
  return Object.fromEntries(headers.filter(([, value]) => value));
}

function entriesOf(file: unknown, list: string): unknown[] {
  const entries = fieldAt(file, list);
  return Array.isArray(entries) ? entries : [];
}

/** No error quotes the file, which holds secrets. */
function parseFile(path: string): unknown {
  try {
    // As client-go does, it reads YAML 1.1, and only the first document.
    const [document] = parseAllDocuments(readTextFile(path), { version: "1.1", logLevel: "error" });
    if (document?.errors[0]) throw document.errors[0];
    const file: unknown = document?.toJS();
    if (!file) throw new Error("it is empty");
    return file;
  } catch (error) {
    const cause = oneLine(messageOf(error).split("\n", 1)[0] ?? "");
    throw fault(path, `cannot be read: ${cause}. Correct it, or pass another with --kubeconfig`);
  }
}

function fault(path: string, what: string): Fault {
  return new Fault(`The kubeconfig ${oneLine(path)} ${what}.`);
}

export function readKubeconfig(path: string, master: string | undefined): Context {
  const file = parseFile(path);
  // The library would pass over a cluster with no server, and read a token-file only once.
  const users = new Map<unknown, unknown>();
  for (const entry of entriesOf(file, "clusters"))
    if (master) Object.assign(fieldAt(entry, "cluster") ?? {}, { server: master });
  for (const entry of entriesOf(file, "users")) {
    const user = fieldAt(entry, "user");
    users.set(fieldAt(entry, "name"), structuredClone(user));
    Object.assign(user ?? {}, { "token-file": undefined });
  }
  const config = new KubeConfig();
  config.loadFromString(JSON.stringify(file), { onInvalidEntry: "filter" });

  const current = config.getCurrentContext();
  if (!current) throw fault(path, "has no current context. Choose one with kubectl config use-context");
  const lacks = (what: string, name: unknown, remedy: string): Fault =>
    fault(path, `uses the ${what} ${shown(name)}, which ${remedy}`);
  const context = config.getContextObject(current);
  if (!context) throw lacks("context", current, "is not defined or has no cluster. Choose another");
  const cluster = config.getCurrentCluster();
  if (!cluster)
    throw lacks("cluster", context.cluster, "is not defined or has no server. Add it, or --master");
  const user = context.user ? config.getCurrentUser() : { name: "anonymous" };
  if (!user) throw lacks("user", context.user, "is not defined. Add it");

  const text = (field: string, value: unknown): string | undefined => {
    if (value && typeof value !== "string") throw fault(path, `has a ${field} that is not a string`);
    return (value as string | undefined)?.trim() || undefined;
  };
  const absolute = (field: string, value: unknown): string | undefined => {
    const relative = text(field, value);
    return relative && resolve(dirname(path), relative);
  };
  const written = users.get(user.name);
  const command = text("command", user.exec?.command);
  return {
    cluster: { ...cluster, caFile: absolute("certificate-authority", cluster.caFile) },
    user: {
      ...user,
      token: text("token", user.token),
      certFile: absolute("client-certificate", user.certFile),
      keyFile: absolute("client-key", user.keyFile),
      exec: command?.includes("/") ? { ...user.exec, command: absolute("command", command) } : user.exec,
    },
    tokenFile: absolute("tokenFile", fieldAt(written, "tokenFile") ?? fieldAt(written, "token-file")),
    impersonation: impersonationOf(written),
  };
}

export function readServiceAccount(master: string | undefined): Context {
  const config = new KubeConfig();
  config.loadFromCluster();
  const cluster = config.getCurrentCluster();
  const tokenFile: string = config.getCurrentUser()?.authProvider.config.tokenFile;
  if (!cluster || !(master || process.env.KUBERNETES_SERVICE_HOST) || !existsSync(tokenFile)) {
    throw new Fault(
      "There is no kubeconfig, and this is not a pod with a service account. Pass --kubeconfig, or --manifests to run with no cluster.",
    );
  }
  // The library takes some ports for plain HTTP, and cannot do without one.
  const server = master || cluster.server.replace(/^http:/, "https:").replace(/:undefined$/, "");
  return { cluster: { ...cluster, server }, user: { name: "service-account" }, tokenFile };
}
