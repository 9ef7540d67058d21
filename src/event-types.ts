/** What `monitor --type` takes, on a node and through the kubectl plugin. */
export const EVENT_TYPES: readonly string[] = ["connect", "flow", "move", "drop", "eject", "return"];
