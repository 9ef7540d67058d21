import { Agent, type RequestOptions } from "node:https";
import { createSecureContext } from "node:tls";
import { bufferFromFileOrString, KubeConfig } from "@kubernetes/client-node/dist/config.js";
import { codeOf, Fault, messageOf } from "../../fault.ts";
import { hostOf, isLocalhost } from "../../model/address.ts";
import { oneLine, shown } from "../../model/text.ts";
import { readTextFile } from "../../text-file.ts";
import { credentialPlugin } from "./credential-plugin.ts";
import { type Context, readKubeconfig, readServiceAccount } from "./kubeconfig.ts";
import { proxyFromEnvironment } from "./proxy.ts";

export interface ConnectOptions {
  readonly kubeconfig?: string | undefined;
  /** Replaces the server's address, in a kubeconfig or in a cluster. */
  readonly master?: string | undefined;
}

export interface Access {
  readonly server: URL;
  /** The host and port of the proxy, if there is one. */
  readonly proxy: string | undefined;
  /** TLS settings and credentials, read anew each time because they rotate. */
  authorize(): Promise<RequestOptions>;
  /** After a 401. A credential plugin then runs again, though its last token has not expired. */
  forgetCredentials(): void;
}

/** An unused connection is closed this soon, since nothing would notice if it died. */
const IDLE_MS = 1000;

/** Never tries ~/.kube/config: a node's traffic must not follow whichever cluster someone last used. */
export function loadAccess({ kubeconfig, master }: ConnectOptions): Access {
  const context = kubeconfig ? readKubeconfig(kubeconfig, master) : readServiceAccount(master);
  const { user, tokenFile, impersonation } = context;
  const server = serverUrl(context.cluster.server);
  const origin = kubeconfig ? `the kubeconfig ${oneLine(kubeconfig)}` : "the pod's service account";
  checkFiles(context, origin);
  const proxyUrl = context.cluster.proxyUrl || proxyFromEnvironment(server);
  if (proxyUrl && !URL.canParse(proxyUrl))
    throw new Fault(`The proxy-url of ${origin} is not a URL. Correct it.`);
  // KubeConfig takes plain HTTP only together with this setting.
  const skipTLSVerify = context.cluster.skipTLSVerify || server.protocol === "http:";
  const cluster = { ...context.cluster, server: server.href.replace(/\/$/, ""), skipTLSVerify, proxyUrl };
  const load = (): KubeConfig => {
    const config = new KubeConfig();
    config.loadFromClusterAndUser(cluster, { ...user, exec: undefined });
    if (user.exec) config.addAuthenticator(credentialPlugin(user, cluster));
    return config;
  };
  let config = load();
  const readToken = tokenFile ? tokenReader(tokenFile) : undefined;
  // The library would connect anew for each page of a list. Node keeps connections with other certificates apart.
  const direct = server.protocol === "https:" && !proxyUrl;
  const pool = direct ? { agent: new Agent({ keepAlive: true, timeout: IDLE_MS }) } : {};
  return {
    server,
    proxy: proxyUrl && new URL(proxyUrl).host,
    forgetCredentials(): void {
      config = load();
    },
    async authorize(): Promise<RequestOptions> {
      // As in Go, any certificate of the CA file is trusted, not only a root.
      const options: RequestOptions = { allowPartialTrustChain: true };
      await config.applyToHTTPSOptions(options);
      const token = readToken?.();
      return {
        ...options,
        ...pool,
        headers: { ...options.headers, ...impersonation, ...(token && { Authorization: `Bearer ${token}` }) },
      };
    },
  };
}

/** As in client-go, the last token stays in use while its file is missing or empty, as it may be during a rotation. */
function tokenReader(file: string): () => string {
  let token = "";
  return () => {
    try {
      token = readTextFile(file).trim() || token;
    } catch (error) {
      if (!token) throw error;
    }
    return token;
  };
}

function serverUrl(text: string): URL {
  const written = text.includes("://") ? text : `https://${text}`;
  const url = URL.canParse(written) ? new URL(written) : undefined;
  if (url?.protocol === "https:") return url;
  // Plain HTTP is for `kubectl proxy`. Anywhere else it would give the credentials away.
  if (url?.protocol === "http:" && isLocalhost(hostOf(url))) return url;
  throw new Fault(`The API server's address ${shown(text)} cannot be used. Write it as https://HOST:PORT.`);
}

/** Finds at the start what would otherwise fail every request for ever. */
function checkFiles({ cluster, user, tokenFile }: Context, origin: string): void {
  const load = (what: string, file: string | undefined, data?: string): Buffer | undefined => {
    try {
      return bufferFromFileOrString(file, data) ?? undefined;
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
