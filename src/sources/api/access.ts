import { existsSync, readFileSync } from "node:fs";
import { Agent, type RequestOptions } from "node:https";
import { createSecureContext } from "node:tls";
import { codeOf, Fault, messageOf } from "../../fault.ts";
import { canonical, isLoopback } from "../../model/address.ts";
import { oneLine, shown } from "../../model/text.ts";
import { type Entries, readKubeconfig } from "./kubeconfig.ts";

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

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";
/** An unused connection is closed this soon, since nothing would notice if it died. */
const IDLE_MS = 1000;

/** Never tries ~/.kube/config: a node's traffic must not follow whichever cluster someone last used. */
export function loadAccess({ kubeconfig, master }: ConnectOptions): Access {
  const entries = kubeconfig ? readKubeconfig(kubeconfig) : fromServiceAccount(master);
  const { cluster, user, tokenFile } = entries;
  const server = serverUrl(master || cluster.server);
  checkFiles(entries, kubeconfig ? `the kubeconfig ${oneLine(kubeconfig)}` : "the pod's service account");
  const plain = !(
    user.exec ||
    user.authProvider ||
    user.username ||
    user.impersonateUser ||
    cluster.proxyUrl
  );
  const credentials = (plain ? fromFiles : fromLibrary)(entries, server);
  return {
    server,
    async authorize(): Promise<RequestOptions> {
      const options = await credentials();
      const token = tokenFile === undefined ? user.token : readFileSync(tokenFile, "utf8").trim();
      return token
        ? { ...options, headers: { ...options.headers, Authorization: `Bearer ${token}` } }
        : options;
    },
  };
}

function contentOf(file: string | undefined, data?: string): Buffer | undefined {
  if (file) return readFileSync(file);
  return data ? Buffer.from(data, "base64") : undefined;
}

/** Certificates and tokens, which is all that a pod or a node has as a rule. */
function fromFiles({ cluster, user }: Entries, server: URL): Access["authorize"] {
  // The pages of a list share a connection. Node keeps those with other certificates apart.
  const agent = server.protocol === "https:" && new Agent({ keepAlive: true, timeout: IDLE_MS });
  return async () => ({
    agent,
    ca: contentOf(cluster.caFile, cluster.caData),
    cert: contentOf(user.certFile, user.certData),
    key: contentOf(user.keyFile, user.keyData),
    rejectUnauthorized: !cluster.skipTLSVerify,
    ...(cluster.tlsServerName ? { servername: cluster.tlsServerName } : {}),
  });
}

/** Credential plugins, proxies and the like. Only they pay for loading the library. */
function fromLibrary({ cluster, user }: Entries, server: URL): Access["authorize"] {
  const loading = import("./kube-library.ts").then(({ KubeConfig }) => {
    const config = new KubeConfig();
    // KubeConfig takes plain HTTP only together with this setting.
    const skipTLSVerify = cluster.skipTLSVerify || server.protocol === "http:";
    config.loadFromClusterAndUser({ ...cluster, server: server.href, skipTLSVerify }, user);
    return config;
  });
  return async () => {
    const options: RequestOptions = {};
    await (await loading).applyToHTTPSOptions(options);
    return options;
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
      return contentOf(file, data);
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
    // With no `ca` of its own, a context would parse every certificate that Node.js comes with.
    if (cert) createSecureContext({ cert, key, ca: cert });
  } catch (error) {
    throw new Fault(
      `The client certificate and key of ${origin} cannot be used (${oneLine(messageOf(error))}). Replace them.`,
    );
  }
}
