/** @module-tag ci */
import { expect, it } from "vitest";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import { KubeProxy } from "../../lab/kube-proxy.ts";
import { openUdpFlows } from "../../lab/open-flows.ts";
import { servicePaths } from "../../lab/table.ts";

const store = useApiServer();
const lab = useLab({ store, agents: false });
const paths = servicePaths.filter(({ name }) => /^(ClusterIP|NodePort of node-a)/.test(name));

it("leaves kube-proxy's UDP flows as they are, until their backend or Service goes", async () => {
  const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
  const doomed = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
  const proxy = await KubeProxy.start(lab.nodeA, store, { flags: ["--nodeport-addresses=0.0.0.0/0,::/0"] });
  const flows = await openUdpFlows(lab, web, paths, 3);
  const doomedFlows = await openUdpFlows(lab, doomed, paths);
  await proxy.stop();

  const agent = await lab.startAgent(lab.nodeA);
  await flows.expectUnchanged();
  expect(await KubeProxy.cleanup(lab.nodeA)).toMatchObject({ code: 0 });
  await flows.expectUnchanged();
  await web.setBackends([lab.nodeB]);
  await flows.expectBackend(lab.nodeB);
  await doomedFlows.expectUnchanged();
  await doomed.delete();
  await doomedFlows.expectUnanswered();
  expect(agent.complaints).toEqual([]);
});
