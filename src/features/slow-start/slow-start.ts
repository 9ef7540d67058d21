import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import { type OwnerId, ownerId, type ServiceInputs } from "../../agent/planner.ts";
import { now, SECOND } from "../../clock.ts";
import { objectKey } from "../../model/records.ts";
import { ignored, readDuration } from "../../plan/annotations.ts";
import type { Plan } from "../../plan/plan.ts";
import { whyNotWeighted } from "../../plan/shares.ts";
import { withSlowStart } from "./plan.ts";

export const SLOW_START_ANNOTATION = "fairlead/slow-start";

const TENTH_MS = 100;
/** However many backends are cold, time alone plans a Service at most this often in one ramp. */
const PLANS_PER_RAMP = 20;

const tenths = (): number => Number((10n * now()) / SECOND);

/** Plans a Service anew whenever the share of one of its cold backends is due to grow. */
export class SlowStart implements FeatureController {
  readonly name: string = "slow-start";
  readonly #context: FeatureContext;
  readonly #due = new Map<OwnerId, number>();
  #isFirstView = true;

  constructor(context: FeatureContext) {
    this.#context = context;
    context.events.once("roundEnd", () => {
      this.#isFirstView = false;
    });
  }

  refinePlan(plan: Plan, { service, kernel }: ServiceInputs): Plan {
    const written = service.annotations?.[SLOW_START_ANNOTATION];
    if (written === undefined) return plan;
    const ms = whyNotWeighted(plan) ?? readDuration(written);
    if (typeof ms === "string")
      return { ...plan, notices: [...plan.notices, ignored(SLOW_START_ANNOTATION, ms)] };
    if (ms === 0) return plan;

    const ramp = { now: tenths(), duration: Math.ceil(ms / TENTH_MS), isFirstView: this.#isFirstView };
    const results = plan.ports.map((port) =>
      withSlowStart(port, { ...ramp, stored: kernel?.backendsOf(port.name) }),
    );
    const nextStep = Math.min(...results.map((result) => result.nextStep));
    if (nextStep < Infinity) {
      const owner = ownerId("Service", objectKey(service.namespace, service.name));
      this.#due.set(owner, Math.max(nextStep, ramp.now + Math.floor(ramp.duration / PLANS_PER_RAMP)));
      this.#context.enqueue(this);
    }
    return { ...plan, ports: results.map(({ port }) => port) };
  }

  reconcile(): Result {
    const time = tenths();
    let next = Infinity;
    for (const [owner, due] of this.#due) {
      if (due > time) next = Math.min(next, due);
      else if (this.#due.delete(owner)) this.#context.events.emit("replan", owner);
    }
    return { againInMs: (next - time) * TENTH_MS };
  }
}
