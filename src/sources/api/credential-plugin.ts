import type { Cluster, User } from "@kubernetes/client-node";
import type { Authenticator } from "@kubernetes/client-node/dist/auth.js";
import { bufferFromFileOrString } from "@kubernetes/client-node/dist/config.js";
import { type Credential, ExecAuth } from "@kubernetes/client-node/dist/exec_auth.js";

const NEVER = "9999-01-01T00:00:00Z";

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

/**
 * The library's runner of credential plugins, with two things that client-go does and it does not. The plugin
 * gets KUBERNETES_EXEC_INFO, and a credential with no expiry is kept, not fetched again for each request.
 */
export function credentialPlugin(user: User, cluster: Cluster): Authenticator {
  const runner = new ExecAuth();
  const { tokenCache } = runner as unknown as { tokenCache: Record<string, Credential | null> };
  const env = [...(user.exec.env ?? []), { name: "KUBERNETES_EXEC_INFO", value: execInfo(user, cluster) }];
  return {
    isAuthProvider: () => true,
    async applyAuthentication(_, options): Promise<void> {
      await runner.applyAuthentication({ ...user, exec: { ...user.exec, env } }, options);
      const status = tokenCache[user.name]?.status;
      if (status && !status.expirationTimestamp) Object.assign(status, { expirationTimestamp: NEVER });
    },
  };
}
