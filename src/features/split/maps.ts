/** The structs of bpf/features/split/maps.h, as the codecs show them. */
import type { Tables } from "../../datapath/maps/tables.ts";

declare module "../../datapath/maps/layout.ts" {
  interface Layout {
    splits: [{ service: string }, { text: string }];
  }
}

/** The split that is in force for NAMESPACE/NAME. */
export function storedSplit({ splits }: Tables, service: string): string | null {
  return splits.get({ service })?.text ?? null;
}
