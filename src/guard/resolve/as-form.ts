// A handler that calls `new URLSearchParams(await request.text())` reads any body as a form, whatever type it declares.
// To it, `{"a":"&email=ann&"}` names ann.

const texts = new WeakMap<object, string>();

/** Remembers the text of a JSON or multipart body beside its `fields`, if a form could be read out of it. */
export function withText(fields: unknown, text: string): unknown {
  if (fields instanceof Object && text.includes('&')) texts.set(fields, text);
  return fields;
}

/** The first and the last value of a field in that form, since a handler takes one of the two. */
export function valuesAsForm(fields: unknown, name: string): string[] {
  const text = texts.get(fields as object);
  // Parsing the whole form would take time for each of up to a million fields.
  const pairs = text?.match(new RegExp(`&${Array.from(name, spellingsOf).join('')}=[^&]*`, 'gu'));
  return pairs ? [...new URLSearchParams(pairs[0] + pairs.at(-1)!).values()].map((value) => value.trim()) : [];
}

/** A pattern for a character as it is, or percent-escaped with digits in either case. */
function spellingsOf(character: string): string {
  const bytes = Array.from(new TextEncoder().encode(character), (byte) => `%${byte.toString(16).padStart(2, '0')}`);
  const escaped = bytes.join('').replace(/[a-f]/g, (digit) => `[${digit}${digit.toUpperCase()}]`);
  return `(?:\\u{${character.codePointAt(0)!.toString(16)}}|${escaped})`;
}
