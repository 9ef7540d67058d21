/** Real Helm, with the chart, against the lab's API server. */
import { beforeAll } from "vitest";
import { agentRole, roleBinding } from "./api/credentials.ts";
import type { ApiServer } from "./api/server.ts";
import { chart, Rendered } from "./chart.ts";
import { bareEnv } from "./host.ts";
import type { Lab } from "./lab.ts";
import type { ApiObject } from "./objects/store.ts";

export const SECRET = "/api/v1/namespaces/kube-system/secrets/fairlead-cluster-key";

export function useHelm(store: ApiServer, lab: Lab) {
  // The chart makes objects of these names.
  beforeAll(() => store.delete(agentRole, roleBinding("fairlead")));

  function helm(args: string[], input?: string): Promise<string> {
    const env = { ...bareEnv(), HOME: lab.folder, KUBECONFIG: store.credentials.kubeconfig("admin") };
    return store.host.spawn(["helm", "-n", "kube-system", ...args], { env }).output(input);
  }

  async function install(values: object = {}): Promise<Rendered> {
    const input = JSON.stringify(values);
    const args = ["upgrade", "--install", "--reset-values", "fairlead", chart, "-f", "-", "-o", "json"];
    return new Rendered(JSON.parse(await helm(args, input)).manifest);
  }

  const uninstall = () => helm(["uninstall", "fairlead", "--ignore-not-found"]);
  const storedSecret = () => store.client.get<ApiObject & { data?: { keys: string } }>(SECRET);

  return { helm, install, uninstall, storedSecret };
}
