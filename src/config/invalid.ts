import { Fault } from "../fault.ts";

/** Every bad value of one start, a line each. */
export class InvalidConfig extends Fault {
  readonly problems: readonly string[];

  constructor(problems: readonly string[]) {
    super(problems.join("\n"));
    this.problems = problems;
  }
}
