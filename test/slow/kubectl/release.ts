import { realpathSync } from "node:fs";
import { expect } from "vitest";
import { releaseOf } from "../../lab/agent.ts";
import type { KubeletNode } from "../../lab/kubelet/node.ts";
import { expectOrphanFound } from "./in-trouble.ts";
import { type AnyCluster, IMAGE, plugin, pluginJson } from "./plugin.ts";

/** The release's build, mounted over the image's own. It serves an empty folder of manifests. */
function releasedAgent(nodeName: string): object {
  const mounts = {
    "/opt/fairlead": { hostPath: { path: realpathSync(releaseOf("0.2.0")) } },
    "/host/bpf": { hostPath: { path: "/sys/fs/bpf" } },
    "/sys/fs/cgroup": { hostPath: { path: "/sys/fs/cgroup" } },
    "/manifests": { emptyDir: {} },
  };
  const labels = { "app.kubernetes.io/name": "fairlead", "app.kubernetes.io/component": "agent" };
  const container = {
    name: "fairlead",
    image: "localhost/fairlead:lab",
    args: ["--manifests=/manifests", "--conntrack-max-per-core=0"],
    securityContext: {
      capabilities: { drop: ["ALL"], add: ["BPF", "NET_ADMIN", "PERFMON"] },
      seccompProfile: { type: "Unconfined" },
    },
    readinessProbe: { httpGet: { host: "127.0.0.1", port: 10256, path: "/healthz" }, periodSeconds: 1 },
    volumeMounts: Object.keys(mounts).map((mountPath, i) => ({ name: `v${i}`, mountPath })),
  };
  const volumes = Object.values(mounts).map((volume, i) => ({ name: `v${i}`, ...volume }));
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name: "released", namespace: "kube-system", labels },
    spec: { nodeName, hostNetwork: true, containers: [container], volumes },
  };
}

/** No chart is installed. `node` is clean, has a bpffs and has no kube-proxy, and is left so. */
export async function expectReleaseUnderstood(cluster: AnyCluster, node: KubeletNode): Promise<void> {
  const [pod, on] = [["--namespace=kube-system", "pod/released"], `--node=${node.name}`] as const;
  await cluster.spawn("kubectl", "apply", "--filename=-").output(JSON.stringify(releasedAgent(node.name)));
  await cluster.kubectl("wait", ...pod, "--for=condition=Ready", "--timeout=90s");
  expect(await pluginJson(cluster, "status", on)).toMatchObject([
    { state: "ready", version: "0.2.0", status: { layout: 2 } },
  ]);
  expect(await plugin(cluster, "status", on).output()).toMatch(/ ready +0\.2\.0 +\d+s ago +\d+% fl_/);
  expect(await pluginJson(cluster, "flows", on)).toEqual([]);

  await cluster.kubectl("delete", ...pod);
  const command = await expectOrphanFound(cluster, node, IMAGE, on);
  await plugin(cluster, ...command.slice(2)).output();
  expect(await node.login("ls", "/sys/fs/bpf")).not.toContain("fairlead");
}
