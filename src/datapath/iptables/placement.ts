/** Where the jump to our chain belongs in a built-in chain: after the operator's own drops, and before the default. */
import type { ListedChain, ListedRule } from "../../native-nftables.ts";

const DROPS = /^(drop|reject|target REJECT)$/;
const MAY_DROP = /^(drop|reject|queue|jump .*|goto .*|target (REJECT|NFQUEUE))$/;
const MATCHES_ALL = /^(counter|match comment)$/;

export interface Placement {
  /** Whether the chain drops what no rule accepts, by its policy or by a last rule that matches everything. */
  readonly dropsByDefault: boolean;
  /** The handle of that last rule. */
  readonly before: number | undefined;
  /** The jumps to our chain that there are. */
  readonly jumps: readonly ListedRule[];
  /** Whether there is one jump, and it is in the right place. */
  readonly inPlace: boolean;
}

function dropsAll({ expressions }: ListedRule): boolean {
  const [first = "", ...rest] = expressions.filter((word) => !MATCHES_ALL.test(word));
  return rest.length === 0 && DROPS.test(first);
}

export function placementIn({ dropPolicy, rules }: ListedChain, ourChain: string): Placement {
  const isJump = ({ expressions }: ListedRule): boolean => expressions.includes(`jump ${ourChain}`);
  const last = rules.findLast((rule) => !isJump(rule));
  const catchAll = last && dropsAll(last) ? last : undefined;
  const ahead = catchAll ? rules.slice(0, rules.indexOf(catchAll)) : rules;
  // Rules that cannot drop may follow ours. Calico wants some of those last, and would put them back for ever.
  const decisive = ahead.findLast(({ expressions }) => expressions.some((word) => MAY_DROP.test(word)));
  const jumps = rules.filter(isJump);
  return {
    dropsByDefault: dropPolicy || catchAll !== undefined,
    before: catchAll?.handle,
    jumps,
    inPlace: jumps.length === 1 && decisive === jumps[0],
  };
}
