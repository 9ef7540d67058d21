import { nodeAddress, onLan } from "../../lab/addresses.ts";
import { ipv4 } from "../../lab/family.ts";
import type { Host, HostSpec } from "../../lab/host.ts";
import { KubeletNode } from "../../lab/kubelet/node.ts";
import { hostSpec } from "../../lab/network/network.ts";
import { uplinks } from "../../lab/network/uplinks.ts";
import type { Process } from "../../lab/process.ts";
import type { Sandbox } from "../../lab/sandbox.ts";
import { qemuCommand, quote } from "./machine.ts";

const SHELL_PORT = "7000";

/** A node that is the guest. Its namespace here holds only QEMU, so `login` is the way in. */
export class GuestNode extends KubeletNode {
  private constructor(
    spec: HostSpec,
    private readonly router: Host,
  ) {
    super(spec, {
      index: 1,
      plugin: "bridge",
      hasBpffs: false,
      hasPortmap: false,
      images: ["pause", "fairlead"],
    });
  }

  static async plugInto(router: Host, sandbox: Sandbox): Promise<GuestNode> {
    const node = new GuestNode(await hostSpec(sandbox, "node-a", nodeAddress(1), [ipv4]), router);
    await uplinks.plain(router, node);
    await node.ip(
      "link add cable up type bridge",
      "tuntap add guest mode tap",
      "link set guest master cable up",
      "link set eth0 master cable up",
    );
    return node;
  }

  protected override async start(PATH: string): Promise<Process> {
    const script = ["test/slow/guest/kubelet-node.sh", this.name, this.folder, onLan(1).IPv4, SHELL_PORT];
    const changes = { "-smp": "2", "-nic": "tap,ifname=guest,script=no,downscript=no,model=virtio-net-pci" };
    return this.spawn(await qemuCommand("6.1", ["env", `PATH=${PATH}`, ...script], changes));
  }

  override async login(...command: string[]): Promise<string> {
    const script = `
      echo $$ >"$NODE_CGROUP/system/cgroup.procs"
      read -r init </proc/$BOOT_PID/task/$BOOT_PID/children
      nsenter --all --target="$init" ${command.map(quote).join(" ")} </dev/null 2>&1
      printf '\\n%s' $?`;
    const answer = await this.router.spawn(["busybox", "nc", this.addresses.IPv4, SHELL_PORT]).output(script);
    if (!answer.endsWith("\n0")) throw new Error(`${command.join(" ")} failed in the guest:\n${answer}`);
    return answer.slice(0, -2);
  }
}
