import { execFile } from "node:child_process";
import { promisify } from "node:util";
import type { Cluster, User } from "@kubernetes/client-node";
import type { Authenticator } from "@kubernetes/client-node/dist/auth.js";
import { bufferFromFileOrString } from "@kubernetes/client-node/dist/config.js";
import type { Credential } from "@kubernetes/client-node/dist/exec_auth.js";

type Variable = { name: string; value: string };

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

async function runPlugin(user: User, cluster: Cluster): Promise<Credential["status"]> {
  const { command, args, env } = user.exec as { command: string; args?: string[]; env?: Variable[] };
  const own = Object.fromEntries((env ?? []).map(({ name, value }) => [name, value]));
  const { stdout } = await promisify(execFile)(command, args ?? [], {
    env: { ...process.env, ...own, KUBERNETES_EXEC_INFO: execInfo(user, cluster) },
    timeout: TIMEOUT_MS,
  }).catch(({ stderr, code, signal }) => {
    // Node's own message has the arguments, which may hold a secret.
    throw new Error(
      `the credential plugin ${command} failed: ${String(stderr ?? "").trim() || (code ?? signal)}`,
    );
  });
  const { status } = JSON.parse(stdout) as Partial<Credential>;
  if (!status) throw new Error(`the credential plugin ${command} gave no credential`);
  return status;
}

/**
 * Runs a credential plugin as client-go does. The library's own runner gives it no KUBERNETES_EXEC_INFO, and runs it again
 * for each request if its credential has no expiry.
 */
export function credentialPlugin(user: User, cluster: Cluster): Authenticator {
  let kept: Credential["status"] | undefined;
  return {
    isAuthProvider: () => true,
    async applyAuthentication(_, options): Promise<void> {
      if (!kept || Date.parse(kept.expirationTimestamp) <= Date.now()) kept = await runPlugin(user, cluster);
      const { token, clientCertificateData: cert, clientKeyData: key } = kept;
      if (cert && key) Object.assign(options, { cert, key });
      if (token) options.headers = { ...options.headers, Authorization: `Bearer ${token}` };
    },
  };
}
