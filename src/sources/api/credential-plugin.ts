import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Cluster, User } from "@kubernetes/client-node";
import type { Authenticator } from "@kubernetes/client-node/dist/auth.js";
import { bufferFromFileOrString } from "@kubernetes/client-node/dist/config.js";
import type { Credential } from "@kubernetes/client-node/dist/exec_auth.js";

interface Exec {
  readonly command: string;
  readonly args?: string[];
  readonly env?: { name: string; value: string }[];
  readonly installHint?: string;
}

const TIMEOUT_MS = 60_000;

/** The ExecCredential that tells a plugin which version to answer in and, if it asks, for which cluster. */
function execInfo({ exec }: User, cluster: Cluster): string {
  const described = {
    server: cluster.server,
    "tls-server-name": cluster.tlsServerName,
    "insecure-skip-tls-verify": cluster.skipTLSVerify,
    "certificate-authority-data": bufferFromFileOrString(cluster.caFile, cluster.caData)?.toString("base64"),
    "proxy-url": cluster.proxyUrl,
  };
  const spec = { interactive: false, cluster: exec.provideClusterInfo ? described : undefined };
  return JSON.stringify({ apiVersion: exec.apiVersion, kind: "ExecCredential", spec });
}

type Status = Credential["status"];

/** The parser's message would quote the output, which may be a token. */
function statusIn(output: string): Status | undefined {
  try {
    return (JSON.parse(output) as Credential).status;
  } catch {
    return undefined;
  }
}

async function runPlugin(user: User, cluster: Cluster): Promise<Status> {
  const { command, args, env, installHint } = user.exec as Exec;
  const own = Object.fromEntries((env ?? []).map(({ name, value }) => [name, value]));
  const running = promisify(execFile)(command, args ?? [], {
    env: { ...process.env, ...own, KUBERNETES_EXEC_INFO: execInfo(user, cluster) },
    timeout: TIMEOUT_MS,
  });
  running.child.stdin?.on("error", () => {}).end();
  const { stdout } = await running.catch(({ stderr, code, signal }) => {
    // Node's own message has the arguments, which may hold a secret.
    const cause = String(stderr ?? "").trim() || (code === "ENOENT" && installHint) || (code ?? signal);
    throw new Error(`the credential plugin ${command} failed: ${cause}`);
  });
  const status = statusIn(stdout);
  if (status?.token || (status?.clientCertificateData && status.clientKeyData)) return status;
  throw new Error(`the credential plugin ${command} printed no ExecCredential with a token or certificate`);
}

/**
 * Runs a credential plugin as client-go does. The library's own runner gives it no KUBERNETES_EXEC_INFO, and runs it again
 * for each request if its credential has no expiry.
 */
export function credentialPlugin(user: User, cluster: Cluster): Authenticator {
  let kept: Status | undefined;
  /** Requests that need a credential at the same time share one run. */
  let running: Promise<Status> | undefined;
  const renew = (): Promise<Status> => {
    running ??= runPlugin(user, cluster).finally(() => {
      running = undefined;
    });
    return running;
  };
  return {
    isAuthProvider: () => true,
    async applyAuthentication(_, options): Promise<void> {
      if (!kept || Date.parse(kept.expirationTimestamp) <= Date.now()) kept = await renew();
      const { token, clientCertificateData: cert, clientKeyData: key } = kept;
      if (cert && key) Object.assign(options, { cert, key });
      if (token) options.headers = { ...options.headers, Authorization: `Bearer ${token}` };
    },
  };
}
