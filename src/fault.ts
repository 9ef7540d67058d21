/** A problem that the operator can fix. Its message is one line, with the cause and the remedy. */
export class Fault extends Error {
  override readonly name: string = "Fault";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The errno name that the addon and Node put on system errors, such as ENOENT. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && "code" in error ? String(error.code) : undefined;
}
