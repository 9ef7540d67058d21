import { cTool } from "./c-tool.ts";

/** A wrapper for a command, with one of the settings that old-kernel.c describes. */
export async function onOldKernel(setting: string): Promise<string[]> {
  const shim = await cTool(new URL("old-kernel.c", import.meta.url), "-shared", "-fPIC", "-lbpf", "-lmnl");
  return ["env", `LD_PRELOAD=${shim}`, setting];
}
