/** Where the jump to our chain belongs in a built-in chain: after the operator's own drops, and before the default. */
import { type Chain, nextChain, type Rule } from "../../netfilter/rules.ts";

const MAY_DROP: readonly Rule["action"]["kind"][] = ["drop", "unknown", "jump", "goto"];

export interface Placement {
  /** Whether the chain drops what no rule accepts, by its policy or by a last rule that matches everything. */
  readonly dropsByDefault: boolean;
  /** The handle of that last rule. */
  readonly before: number | undefined;
  /** The jumps to our chain that there are. */
  readonly jumps: readonly Rule[];
  /** Whether there is one jump, and it is in the right place. */
  readonly inPlace: boolean;
}

export function placementIn({ dropPolicy, rules }: Chain, ourChain: string): Placement {
  const isJump = (rule: Rule): boolean => nextChain(rule) === ourChain;
  const last = rules.findLast((rule) => !isJump(rule));
  const catchAll = last?.action.kind === "drop" && last.matches.length === 0 ? last : undefined;
  const ahead = catchAll ? rules.slice(0, rules.indexOf(catchAll)) : rules;
  // Rules that cannot drop may follow ours. Calico wants some of those last, and would put them back for ever.
  const decisive = ahead.findLast(({ action }) => MAY_DROP.includes(action.kind));
  const jumps = rules.filter(isJump);
  return {
    dropsByDefault: dropPolicy || catchAll !== undefined,
    before: catchAll && Number(catchAll.id),
    jumps,
    inPlace: jumps.length === 1 && decisive === jumps[0],
  };
}
