import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { apiServerAddress, inServiceRange } from "../addresses.ts";
import type { ApiObject } from "../objects/store.ts";
import { run } from "../process.ts";

export const API_PORT = 6443;

/**
 * "admin" may do anything, "fairlead" what an agent needs, and "nobody" nothing. The API server
 * itself gives "system:kube-proxy" its role.
 */
export type User = "admin" | "fairlead" | "nobody" | "system:kube-proxy";

const rbac = "rbac.authorization.k8s.io";

/** A test holds these rules equal to the chart's. */
export const agentRole: ApiObject = {
  apiVersion: `${rbac}/v1`,
  kind: "ClusterRole",
  metadata: { name: "fairlead" },
  rules: [
    { apiGroups: [""], resources: ["services", "nodes", "pods"], verbs: ["list", "watch"] },
    { apiGroups: ["discovery.k8s.io"], resources: ["endpointslices"], verbs: ["list", "watch"] },
    { apiGroups: ["networking.k8s.io"], resources: ["servicecidrs"], verbs: ["list", "watch"] },
    { apiGroups: [""], resources: ["events"], verbs: ["create"] },
  ],
};

export function roleBinding(user: User): ApiObject {
  return {
    apiVersion: `${rbac}/v1`,
    kind: "ClusterRoleBinding",
    metadata: { name: user },
    roleRef: { apiGroup: rbac, kind: "ClusterRole", name: agentRole.metadata.name },
    subjects: [{ apiGroup: rbac, kind: "User", name: user }],
  };
}

/** A throwaway certificate and tokens for one API server. */
export class Credentials {
  readonly tokens: Record<User, string> = {
    admin: randomUUID(),
    fairlead: randomUUID(),
    nobody: randomUUID(),
    "system:kube-proxy": randomUUID(),
  };
  readonly keyFile: string;
  readonly certificateFile: string;
  readonly tokenFile: string;

  constructor(private readonly folder: string) {
    this.keyFile = join(folder, "server.key");
    this.certificateFile = join(folder, "server.crt");
    this.tokenFile = join(folder, "tokens.csv");
  }

  /** The certificate is self-signed, unless it has an issuer. */
  async create(issuer?: Credentials): Promise<void> {
    const names = `DNS:kubernetes,DNS:kubernetes.default.svc,IP:${apiServerAddress},IP:127.0.0.1,IP:${inServiceRange(1).IPv4}`;
    await run("openssl", [
      ..."req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 -subj".split(" "),
      ...(issuer
        ? [`/CN=${randomUUID()}`, "-CA", issuer.certificateFile, "-CAkey", issuer.keyFile]
        : ["/CN=kubernetes"]),
      ...["-addext", `subjectAltName=${names}`, "-keyout", this.keyFile, "-out", this.certificateFile],
    ]);
    const rows = Object.entries(this.tokens).map(
      ([user, token]) => `${token},${user},${user}${user === "admin" ? ",system:masters" : ""}\n`,
    );
    writeFileSync(this.tokenFile, rows.join(""));
  }

  get certificate(): string {
    return readFileSync(this.certificateFile, "utf8");
  }

  /** Writes a kubeconfig and gives its path. */
  kubeconfig(user: User, server = `https://${apiServerAddress}:${API_PORT}`): string {
    const path = join(this.folder, `${user}-${randomUUID()}.kubeconfig`);
    const config = {
      apiVersion: "v1",
      kind: "Config",
      "current-context": "lab",
      contexts: [{ name: "lab", context: { cluster: "lab", user } }],
      clusters: [{ name: "lab", cluster: { server, "certificate-authority": this.certificateFile } }],
      users: [{ name: user, user: { token: this.tokens[user] } }],
    };
    writeFileSync(path, JSON.stringify(config));
    return path;
  }

  /** Writes the files that kubelet mounts into a pod, and gives their folder. */
  serviceAccount(user: User): string {
    const path = join(this.folder, `${user}-serviceaccount`);
    mkdirSync(path, { recursive: true });
    writeFileSync(join(path, "token"), this.tokens[user]);
    writeFileSync(join(path, "ca.crt"), this.certificate);
    writeFileSync(join(path, "namespace"), "kube-system");
    return path;
  }
}
