import { ownCopy } from '../../core/own-copy.js';
import { Unreadable } from '../../guard/reader.js';
import type { FieldPaths } from '../../rules/key-source.js';
import { ShallowJson } from './shallow-json.js';

export const FIELD_UNCLEAR = new Unreadable(
  400,
  'This body is too large or too odd to parse, and names a field that the rate limit reads. Send that field first and plainly, or leave it out.',
);

/** A value that every server reads alike. */
const VALUE = String.raw`([\w.@-]{0,128})`;
/** The end of the text so far may be the start of a plain field, and is judged with the next piece. */
const UNJUDGED = 512;
/** Room for that, and for a name with every letter escaped in UTF-32. */
const KEPT = 4096;
/** No honest body gives a field more values. */
const MOST_VALUES = 4;
/** A type that every server reads as JSON in UTF-8. */
const PLAIN_JSON = /^application\/([\w.-]+\+)?json\s*(;\s*charset="?utf-?8"?)?$/i;

/**
 * For each type of body, a field as honest clients write it, and whatever else a server might take for its name.
 * The latter is looked for in text without spaces and escapes.
 */
const SYNTAXES = [
  {
    // Rack takes a body without a type or a boundary for a form.
    type: /^\s*$|x-www-form-urlencoded|^multipart\/(?!.*boundary=[^\s";,]|.*boundary="[^";,])/i,
    plain: (name: string) => `(?<=^|&)${name}=${VALUE}(?=&)`,
    mention: (name: string) => String.raw`(?:^|[&;[\].])${name}[=[\]\0]`,
  },
  {
    type: /multipart\//i,
    plain: (name: string) => String.raw`; name="${name}"\r\n\r\n${VALUE}(?=\r\n--)`,
    mention: (name: string) =>
      String.raw`(?:[;:]name\*?=|content-id:)(?:[\w-]*''|["'])?(?:[\w.[\]]{0,64}[.[\]])?${name}(?:\W|(?<!["']${name}))`,
  },
  {
    type: /[/+]json/i,
    // Without its NULs, UTF-16 and UTF-32 read as UTF-8 does.
    mayBeWide: true,
    plain: (name: string) => `"${name}": ?"${VALUE}"`,
    mention: (name: string) => `[".]${name}"[:/]`,
  },
];

/**
 * Looks for one field in a body that cannot be parsed, whatever its size. It knows no structure but JSON's depth,
 * so it errs towards finding: a field that is written plainly gives its value, and any other mention of its name makes
 * the body unclear.
 */
export class FieldSearch {
  readonly #name: string;
  readonly #patterns: readonly { plain: RegExp; mention: RegExp; mayBeWide: boolean }[];
  readonly #json: ShallowJson | undefined;
  readonly #values = new Set<string>();
  #isUnclear = false;
  #kept = '';

  constructor(paths: FieldPaths, contentType: string) {
    this.#name = paths[0]!.join('.');
    if (PLAIN_JSON.test(contentType)) this.#json = new ShallowJson(Math.max(...paths.map(({ length }) => length)));
    const exact = this.#name.replace(/\W/g, '\\$&');
    const loose = loosely(paths[0]!.at(-1)!);
    this.#patterns = SYNTAXES.filter(({ type }) => type.test(contentType)).map(
      ({ plain, mention, mayBeWide = false }) => ({
        mayBeWide,
        plain: new RegExp(plain(exact), 'gi'),
        mention: new RegExp(mention(loose), 'i'),
      }),
    );
  }

  /** The field's values so far. */
  get fields(): URLSearchParams | Unreadable {
    if (this.#isUnclear) return FIELD_UNCLEAR;
    return new URLSearchParams(Array.from(this.#values, (value): [string, string] => [this.#name, value]));
  }

  /** Takes the next bytes of the body. */
  scan(piece: Uint8Array, isLast: boolean): void {
    if (this.#isUnclear) return;
    const bytes = this.#json?.filter(piece) ?? piece;
    let text = this.#kept + Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString('latin1');
    // The end of a form ends its last field.
    if (isLast) text += '&';
    for (const { plain } of this.#patterns) text = text.replace(plain, (_, value: string) => this.#found(value));
    // Padding must not push the start of a name out of what is kept. No plain field has this much of it.
    text = text.replace(/([\s\0]{8})[\s\0]+|([[\]]{8})[[\]]+/g, '$1$2');
    this.#kept = ownCopy(text.slice(-KEPT));
    const judged = isLast ? text : text.slice(0, -UNJUDGED);
    this.#isUnclear ||= this.#patterns.some(({ mention, mayBeWide }) =>
      mention.test(bare(mayBeWide ? judged.replaceAll('\0', '') : judged)),
    );
  }

  #found(value: string): string {
    this.#isUnclear ||= this.#values.add(value).size > MOST_VALUES;
    return '-';
  }
}

/** PHP reads a dot, a bracket or a space within a name as an underscore. */
function loosely(name: string): string {
  return name.replace(/[^\0-\x7f]|[^A-Z\d]/g, (mark, at: number) => {
    if (mark > '\x7f') return '.{1,4}';
    return `[_.[\\${mark}]${at > 0 ? '?' : ''}`;
  });
}

function bare(text: string): string {
  return text
    .replace(/%([\da-f]{2})|\\u([\da-f]{4})/gi, (_, byte, unit) => String.fromCharCode(Number(`0x${byte ?? unit}`)))
    .replace(/[\t-\r +\\]+/g, '');
}
