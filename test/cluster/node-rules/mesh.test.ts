/** A pod whose OUTPUT rules redirect its TCP to a sidecar needs no setting. */
import { beforeAll, expect, it } from "vitest";
import { addRules } from "../../kernel/sharing/support.ts";
import { pathsFrom, useBothProxies } from "../../lab/both-proxies.ts";
import { families } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Service } from "../../lab/objects/service.ts";
import { addIptablesRules, type Dial, faultsOf, python, startProgram, unserved } from "./support.ts";

const onBoth = useBothProxies("long", { alsoWithKeep: true });

const SIDECAR_PORT = 15001;
/** The mesh leaves this port alone, as it does the sidecar's own connections. */
const EXCLUDED_PORT = 5432;

const IPTABLES = [
  `OUTPUT -p tcp --dport ${EXCLUDED_PORT} -j RETURN`,
  `OUTPUT -p tcp -j REDIRECT --to-ports ${SIDECAR_PORT}`,
];

const MESHES: Readonly<Record<string, (pod: Host) => Promise<void>>> = {
  "iptables-nft": (pod) => addIptablesRules(pod, "nat", () => IPTABLES),
  "iptables-legacy": (pod) => addIptablesRules(pod, "nat", () => IPTABLES, "legacy"),
  nftables: (pod) =>
    addRules(
      pod,
      "inet mesh",
      `chain output {
        type nat hook output priority -100;
        tcp dport != ${EXCLUDED_PORT} redirect to :${SIDECAR_PORT}
      }`,
    ),
};

onBoth("a mesh", {}, (cluster) => {
  let services: { backend: Host; web: Service }[];
  let empty: Service;
  beforeAll(async () => {
    const ports = [{ port: 80 }, { port: EXCLUDED_PORT }];
    const { podOnA, podOnB } = cluster.lab;
    [empty, ...services] = await Promise.all([
      cluster.service({ backends: [] }),
      ...[podOnA, podOnB].map(async (backend) => ({
        backend,
        web: await cluster.service({ backends: [backend], ports }),
      })),
    ]);
  });

  it.each(Object.entries(MESHES))(
    "shows the sidecar the dialled address, also with no endpoint, by %s",
    { tags: ["ci"] },
    async (_, addRedirect) => {
      const { lab } = cluster;
      const pod = await lab.addPod(lab.nodeA);
      await Promise.all([addRedirect(pod), startProgram(pod, python("sidecar.py", SIDECAR_PORT))]);
      const dialsTo = (web: Service, backend: Host): Dial[] =>
        pathsFrom("pod").flatMap((path) =>
          families.map((family) => {
            const [address, port] = path.to(lab, web, family);
            const name = `${path.name}, ${address} port ${port}`;
            return { name, from: pod, family, protocol: "TCP", address, port, bound: false, backend };
          }),
        );
      const dials = services.flatMap(({ web, backend }) => dialsTo(web, backend));

      const redirected = await faultsOf(
        [...dials, ...dialsTo(empty, pod)],
        ({ backend }, { address, port }) => backend === `sidecar for ${address} port ${port}`,
      );
      expect(redirected).toEqual([]);
      const excluded = dials
        .filter(({ port }) => port === 80)
        .map((dial) => ({ ...dial, port: EXCLUDED_PORT }));
      expect(await unserved(excluded)).toEqual([]);
    },
  );
});
