/** Why a Service's clients may hang, and what to do. */
export interface Hint {
  readonly service: number;
  readonly cause: string;
  readonly remedy: string;
}

export function silentBackend(service: number, backend: string, client: string): Hint {
  return {
    service,
    cause: `The pod at ${backend} has answered no outside client, such as ${client}.`,
    remedy:
      "If its default route is a second network, annotate the Service with fairlead/client-address=hide, or run the agent with --client-address=hide. Otherwise check firewalls and NetworkPolicy.",
  };
}
