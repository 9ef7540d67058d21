import { removeFairlead } from "../shared/remove.ts";

export async function cleanup(bpfRoot: string | undefined): Promise<void> {
  const pins = await removeFairlead(bpfRoot, "delete");
  process.stdout.write(`Nothing of Fairlead is left in ${pins.root} or on this node's devices.\n`);
}
