const LONGEST_SHOWN = 160;
const AFTER_SECRET_NAME = /((?:key|token|secret|auth\w*|passw\w*|cookie)\W{0,2}[:=]\W{0,4}|bearer |basic )[^"]*/gi;
/** A short word, a short number, a date, or a field's name in JSON. */
const HARMLESS =
  /^(?:.{1,3}|[A-Z]?[a-z]{1,15}|[A-Z]{1,8}|\d{1,5}|\d{4}-\d\d-\d\d(?:T\d\d)?|[A-Za-z_-]{1,30}":)(?:":)?$/;

/** The start of a line that was not understood, fit to show: whatever could be a credential is left out. */
export function masked(line: string): string {
  const text = line
    .slice(0, 2 * LONGEST_SHOWN)
    // UTF-16 text has one after each letter, which would hide its words from the patterns.
    .replaceAll('\0', '')
    .replace(AFTER_SECRET_NAME, '$1…')
    .replace(/\?[^\s"]+/g, '?…')
    .replace(/\w[\w-]*(?:":)?/g, (word) => (HARMLESS.test(word) ? word : '…'));
  return text.length > LONGEST_SHOWN ? `${text.slice(0, LONGEST_SHOWN)}…` : text;
}

/** In a table, a cell of one word may be a key even if it has only letters. */
export function maskedCells(row: string): string {
  return row.slice(0, 2 * LONGEST_SHOWN).replace(/(?<=^|[,;|\t"] ?)[a-z]{6,}(?= ?[,;|\t"]|$)/gi, '…');
}
