import { objectKey } from "../../model/records.ts";

/** A name with no namespace is in `default`, as for kubectl. */
export function qualified(name: string): string {
  return name.includes("/") ? name : objectKey("default", name);
}
