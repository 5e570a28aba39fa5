import { textOf } from '../../core/bodies.js';
import { Unreadable } from '../../guard/reader.js';
import { withText } from '../../guard/resolve/as-form.js';
import { FormFields, type FormPart, partsOf } from './multipart.js';

/** How much of a body is read. Parsing takes time by the number of values, and a megabyte can hold half a million. */
export class BodyBounds {
  readonly bytes: number;
  readonly jsonValues: number;
  /** The most bytes of all such bodies that a process holds at once. */
  readonly bufferedBytes: number;
  readonly tooLarge: Unreadable;
  readonly tooComplex: Unreadable;

  constructor(bytes: number, jsonValues: number, bufferedBytes: number) {
    this.bytes = bytes;
    this.jsonValues = jsonValues;
    this.bufferedBytes = bufferedBytes;
    this.tooLarge = new Unreadable(413, `The body of this request may be at most ${bytes} bytes.`);
    this.tooComplex = new Unreadable(
      413,
      `The body of this request may hold ${jsonValues} JSON names and values, nested ${DEEPEST} deep, or ${MOST_FORM_FIELDS} form fields.`,
    );
  }
}

const DEEPEST = 64;
const MOST_FORM_FIELDS = 1000;

/** The most bytes that are read to find a key. */
export const LARGEST_BODY = 2 ** 20;
export const KEY_BOUNDS: BodyBounds = new BodyBounds(LARGEST_BODY, 50_000, 2 ** 25);
/** Anthropic takes calls of up to 32 MB, and OpenAI's embeddings 300,000 tokens as numbers. */
export const PROMPT_BOUNDS: BodyBounds = new BodyBounds(2 ** 25, 500_000, 2 ** 28);

export const MALFORMED = new Unreadable(400, 'The body is malformed, or repeats a field.');
const OTHER_FORMAT = new Unreadable(415, 'Send the body of this request as JSON or as a form.');
const ENCODED_FIELD = new Unreadable(415, 'Send the fields of this form in UTF-8, with no transfer encoding.');
export const OTHER_CHARSET = /charset\s*=\s*(?!"?(utf-?8|us-ascii|iso-8859-1)\b)\S/i;
const UNENCODED = /^([78]bit|binary)?$/i;
/** Stands for an uploaded file, which is no plain value. */
const FILE = {};
/** The types that clients put on JSON or a form when they are told none. */
const FORM_OR_ANY_TEXT = /^\s*(application\/x-www-form-urlencoded|text\/plain)?\s*(;|$)/i;

/**
 * The fields that an application could read from a body, null if it is empty, or an `Unreadable`: a body that may
 * hide a key is never taken for one without a key. Handlers often parse a body whatever type it declares, so plain
 * text hides none either. With `refusesRepeats`, no JSON object may have a name twice, as parsers differ on that.
 */
export async function fieldsOf(
  bytes: Uint8Array,
  contentType = '',
  refusesRepeats = false,
  bounds = KEY_BOUNDS,
): Promise<unknown> {
  if (bytes.length === 0) return null;
  if (bytes.length > bounds.bytes) return bounds.tooLarge;
  const text = textOf(bytes);
  // No handler takes a prompt for a form, and a refusal is shared by all requests.
  const noted = (fields: unknown): unknown =>
    bounds === PROMPT_BOUNDS || fields instanceof Unreadable ? fields : withText(fields, text);
  if (isJson(contentType)) return noted(fieldsOfJson(text, refusesRepeats, bounds));
  try {
    if (/^\s*multipart\/form-data/i.test(contentType)) return noted(fieldsOfMultipart(text, contentType, bounds));
    if (!FORM_OR_ANY_TEXT.test(contentType) || /^\s*</.test(text)) return OTHER_FORMAT;
    if (text.split('&', MOST_FORM_FIELDS + 1).length > MOST_FORM_FIELDS) return bounds.tooComplex;
    const form = new URLSearchParams(text);
    return /^\s*\{/.test(text) ? (flawInJson(text, bounds, refusesRepeats) ?? asBoth(JSON.parse(text), form)) : form;
  } catch {
    return MALFORMED;
  }
}

export const isJson = (contentType = ''): boolean => /^[^;]*[/+]json\s*(;|$)/i.test(contentType);

/** `fieldsOf` for text that is declared as JSON. */
export function fieldsOfJson(text: string, refusesRepeats: boolean, bounds: BodyBounds): unknown {
  try {
    return flawInJson(text, bounds, refusesRepeats) ?? JSON.parse(text);
  } catch {
    return MALFORMED;
  }
}

/** For text that reads as JSON and as a form. A repeat gets a leading space, with which it still counts as that name. */
function asBoth(json: object, form: URLSearchParams): object {
  const fields = Object.assign(Object.create(null), json);
  for (const [index, [name, value]] of [...form].entries()) {
    fields[name in fields ? ' '.repeat(index + 1) + name : name] = value;
  }
  return fields;
}

/** Fastify and Spring parse a field that is declared as JSON, so its value is what counts, and not its spelling. */
function fieldsOfMultipart(text: string, contentType: string, bounds: BodyBounds): object {
  const parts = partsOf(text, contentType);
  if (typeof parts === 'string') return parts === 'malformed' ? MALFORMED : bounds.tooComplex;
  const isEncoded = ({ isFile, type, encoding }: FormPart): boolean =>
    !isFile && (OTHER_CHARSET.test(type) || !UNENCODED.test(encoding));
  if (parts.some(isEncoded)) return ENCODED_FIELD;
  const json = new Set(parts.filter((part) => /[/+]json/i.test(part.type) && /^\s*["[{]/.test(part.text)));
  const flaw = flawInJson(Array.from(json, (part) => part.text).join(), bounds, true);
  const valueIn = (part: FormPart): unknown => (json.has(part) ? JSON.parse(part.text) : part.text);
  return flaw ?? new FormFields(parts.map((part) => [part.name, part.isFile ? FILE : valueIn(part)]));
}

/** Looks at the shape of JSON before it is parsed, and stops at the first flaw. */
function flawInJson(text: string, bounds: BodyBounds, refusesRepeats: boolean): Unreadable | undefined {
  /** The names so far in each open object or list. */
  const open: (Set<string> | undefined)[] = [];
  let [values, stringStart, stringEnd] = [0, 0, 0];
  /** Where the content of the latest object or list starts, until one closes. */
  let contentStart: number | undefined;
  for (let index = 0; index < text.length; index++) {
    const character = text[index];
    if (character === '"') {
      stringStart = index;
      index = closingQuote(text, index);
      stringEnd = index + 1;
    } else if (character === '{' || character === '[' || character === ',' || character === ':') {
      if (++values > bounds.jsonValues) return bounds.tooComplex;
      if (character === ':') {
        if (refusesRepeats && isRepeated(text.slice(stringStart, stringEnd), open)) return MALFORMED;
        stringEnd = stringStart;
      } else if (character !== ',') {
        if (open.push(undefined) > DEEPEST) return bounds.tooComplex;
        contentStart = index + 1;
      }
    } else if (character === '}' || character === ']') {
      open.pop();
      // Its bracket was counted for a first value, which an empty one lacks.
      if (contentStart !== undefined && text.slice(contentStart, index).trim() === '') values--;
      contentStart = undefined;
    }
  }
  return undefined;
}

/** Where the string that opens at `start` closes. Searching is far quicker than a look at each character of a prompt. */
function closingQuote(text: string, start: number): number {
  for (let at = text.indexOf('"', start + 1); at >= 0; at = text.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (text[at - 1 - backslashes] === '\\') backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return text.length;
}

/** Notes a name of the innermost object, and says whether that has had it before. */
function isRepeated(quoted: string, open: (Set<string> | undefined)[]): boolean {
  const names = open.pop() ?? new Set();
  open.push(names);
  return names.size === names.add(quoted.includes('\\') ? JSON.parse(quoted) : quoted.slice(1, -1)).size;
}
