import type { ParkedRequest } from './letter.js';

/** A write that succeeded. `body` is missing if it was not at hand, or is too long to keep. */
export interface Written {
  method: string;
  body: string | undefined;
}

/** Whether replaying `parked` could undo a later write to its URL. In doubt, it could. */
export function couldUndo(parked: ParkedRequest, later: Written): boolean {
  if (isBatch(parked)) return false;
  const text = textOf(parked.body);
  if (parked.method.toUpperCase() !== later.method || !text || !later.body) return true;
  if (text === later.body) return false;
  const fields = fieldsIn(text);
  const laterFields = later.method === 'PATCH' ? fieldsIn(later.body) : undefined;
  return !fields || !laterFields || disagree(fields, laterFields);
}

/** Airtable takes its batches at the id of their table. */
export const isBatch = ({ body }: ParkedRequest): boolean => Array.isArray(fieldsIn(textOf(body))?.records);

const decoder = new TextDecoder('utf-8', { fatal: true });

/** Gives nothing for bytes that are not text, since different ones would then read alike. */
export function textOf(body: string | Uint8Array | undefined): string | undefined {
  try {
    return typeof body === 'object' ? decoder.decode(body) : body;
  } catch {
    return undefined;
  }
}

/** Keeps a comparison within the stack. */
const DEEPEST = 100;

type Fields = Record<string, unknown>;

const isFields = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

function fieldsIn(text = ''): Fields | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isFields(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Whether two patches give one field different values. Objects merge and lists are replaced, as in RFC 7396. */
function disagree(a: unknown, b: unknown, depth = 0): boolean {
  // Parsing rounds long numbers, so different ones may look equal.
  if (depth > DEEPEST || (typeof a === 'number' && Math.abs(a) > Number.MAX_SAFE_INTEGER)) return true;
  if (!isFields(a) || !isFields(b)) return JSON.stringify(a) !== JSON.stringify(b);
  return Object.keys(a).some((name) => Object.hasOwn(b, name) && disagree(a[name], b[name], depth + 1));
}
