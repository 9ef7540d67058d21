/**
 * The array `metadata.managedFields`. It holds no other array, so it ends at the first bracket outside a string.
 * The text cannot match inside a string, where the quote before the colon would be escaped.
 */
const MANAGED_FIELDS = /"managedFields":\[[^"[\]]*(?:"[^"\\]*(?:\\.[^"\\]*)*"[^"[\]]*)*\]/g;

/**
 * Parses JSON from the API server, and leaves every `managedFields` empty. The agent never reads them, and the server
 * has no option to leave them out. In a Service with many ports they take four fifths of the time to parse, during
 * which no other change is followed.
 */
export function parseAnswer(text: string): unknown {
  return JSON.parse(text.replace(MANAGED_FIELDS, '"managedFields":[]'));
}
