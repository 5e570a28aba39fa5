import { DATE, type Fields, isBlank, type Mention, PATH, type Place, STATUS, TIME } from './fields.js';
import { type LooseFormat, timeIn } from './loose-format.js';
import type { LineFormat } from './text-formats.js';

/** A field's name, worked out once for all lines. */
interface Field {
  /** Without the wrappers around it. */
  name: string;
  /** With them, as `--field` may spell it. */
  fullName: string;
  places: Place[];
  inner: Map<string, Field>;
}

const DEEPEST = 5;
const MOST_REMEMBERED = 10_000;
/** Loggers, log shippers and container runtimes wrap the server's own fields in these. */
const WRAPPERS = new Set('_source fields @fields jsonPayload attributes properties data json meta'.split(' '));
const LONGEST_PREFIX = 300;

/** One JSON object a line, perhaps behind a container's prefix. The other two read a log line that an object wraps. */
export function jsonFormat(fields: Fields, readInner: LineFormat, readLoose: LooseFormat): LineFormat {
  const root: Field = { name: '', fullName: '', places: [], inner: new Map() };
  let remembered = 0;

  function fieldOf(parent: Field, key: string): Field {
    const name = WRAPPERS.has(key) ? parent.name : `${parent.name}${key}.`;
    const fullName = `${parent.fullName}${key}.`;
    const places = [...new Set([name, fullName])].flatMap((spelling) => fields.placesOf(spelling));
    const field = { name, fullName, places, inner: new Map() };
    if (remembered++ < MOST_REMEMBERED) parent.inner.set(key, field);
    return field;
  }

  function collect(object: Record<string, unknown>, parent: Field, depth: number): void {
    for (const key in object) {
      const field = parent.inner.get(key) ?? fieldOf(parent, key);
      const value = object[key];
      if (typeof value === 'object' && !Array.isArray(value)) {
        if (value !== null && depth < DEEPEST) collect(value as Record<string, unknown>, field, depth + 1);
      } else if (field.places.length > 0) {
        fields.offer(field.places, Array.isArray(value) ? value.filter(isText).join(', ') : String(value).trim());
      }
    }
  }

  return (line) => {
    const object = objectIn(line);
    if (!object) return undefined;
    const prefix = line[0] === '{' ? '' : line.slice(0, line.indexOf('{'));
    // Caddy writes a failed request twice: once here, and once in the access log.
    if ((isText(object.logger) ? object.logger : prefix).includes('http.log.error')) return undefined;
    const wrapped = object.log ?? object.message ?? object.textPayload ?? object.MESSAGE;
    const innerFormat = isText(wrapped) && wrapped.includes('"') ? readInner(wrapped.trim()) : undefined;
    if (innerFormat) return innerFormat;
    fields.clear();
    collect(object, root, 1);
    const { entry } = fields;
    // Caddy's console format has the time before the object.
    if (entry[TIME] === '' && entry[DATE] === '') entry[TIME] = timeIn(prefix) ?? '';
    const message = object.msg ?? wrapped;
    if (message === undefined) return 'JSON';
    fields.mention = mentionIn(object, entry[STATUS] !== '');
    if (entry[PATH] !== '') return 'JSON';
    if (fields.mention) return 'JSON';
    return isText(message) ? readLoose(message.trim(), entry[TIME]) : undefined;
  };
}

/** Fastify, pino-http and Bunyan number requests within a process, and put the number on each line about one. */
function mentionIn(line: Record<string, unknown>, hasStatus: boolean): Mention | undefined {
  const { req, res, msg, hostname, pid } = line;
  const id = line.reqId ?? (req as { id?: unknown } | null)?.id ?? line.req_id ?? line.requestId ?? line.request_id;
  if (typeof id !== 'number' && (!isText(id) || isBlank(id))) return undefined;
  // A handler's own line may hold the status of something else.
  const isLast = req === undefined ? hasStatus : res !== undefined;
  const process = [hostname, pid].filter((part) => typeof part !== 'object').join(' ');
  return { id: `${process} ${id}`, place: msg === 'incoming request' ? 'first' : isLast ? 'last' : 'middle' };
}

function objectIn(line: string): Record<string, unknown> | undefined {
  const start = line.indexOf('{');
  if (start < 0 || start > LONGEST_PREFIX || line.lastIndexOf('"', start) >= 0) return undefined;
  // Text has braces too, and a failed parse is slow.
  if (line[start + 1] !== '"' && !/^\s+"/.test(line.slice(start + 1, start + 9))) return undefined;
  try {
    return JSON.parse(line.slice(start, line.lastIndexOf('}') + 1));
  } catch {
    return undefined;
  }
}

function isText(value: unknown): value is string {
  return typeof value === 'string';
}
