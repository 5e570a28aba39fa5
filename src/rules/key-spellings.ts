// Applications take many spellings for one site or account, so each is counted in one.

export const verbatim = (value: string): string => value;

/** Servers find a site whatever the case, the port or a final dot. */
export const asHostName = (value: string): string => value.toLowerCase().replace(/\.?(:\d*)?$/, '');

const PRINTABLE_ASCII = /^[!-~]*$/;
/** Collations skip these, and Ruby and PHP trim NULs. */
const INVISIBLE = /(?!\s)[\p{Cc}\p{Default_Ignorable_Code_Point}]|\ufeff/gu;
/** The Latin letters that MySQL takes for plain ones by default, though Unicode gives them no accent to drop. */
const PLAIN_LETTERS: Record<string, string> = { ß: 'ss', æ: 'ae', œ: 'oe', ø: 'o', đ: 'd', ð: 'd', ħ: 'h', ł: 'l' };
const PLAIN_LETTER = new RegExp(`[${Object.keys(PLAIN_LETTERS).join('')}]`, 'g');
/** Normalising sorts a letter's marks in quadratic time. Unicode's stream-safe format allows 30, more than any name has. */
const SURPLUS_MARKS = /([\p{M}\p{Grapheme_Extend}]{30})[\p{M}\p{Grapheme_Extend}]+/gu;
/** Each of these ligatures normalises to as many as 18 characters. No name has a hundred, so one is read only that far. */
const UP_TO_MOST_LIGATURES = /^(?:[^\u3200-\u33ff\ufdf0-\ufdfc]*[\u3200-\u33ff\ufdf0-\ufdfc]){100}/;

/** Spaces and accents can tell two names apart, as in `josé` and `jose`, but in practice no two email addresses. */
export function asAccountName(value: string): string {
  if (PRINTABLE_ASCII.test(value)) return value.toLowerCase();
  const read = UP_TO_MOST_LIGATURES.exec(value)?.[0] ?? value;
  const name = read.replace(INVISIBLE, '').replace(SURPLUS_MARKS, '$1').normalize('NFKC').trim().toLowerCase();
  if (!name.includes('@')) return name;
  return name
    .normalize('NFD')
    .replace(PLAIN_LETTER, (letter) => PLAIN_LETTERS[letter]!)
    .replace(/([!-~])[\u0300-\u036f]+|\s/g, '$1')
    .replace(SURPLUS_MARKS, '$1')
    .normalize('NFC');
}

/** An id is often parsed as a number, so `07`, `+7`, `0x7` and `7e0` all name 7. Other text stays as it is. */
function asNumber(value: string): string {
  const text = value.trim();
  if (/^\+?\d+$/.test(text)) return text.replace(/^\+?0*(?=\d)/, '');
  return text !== '' && Number.isSafeInteger(Number(text)) ? `${Number(text)}` : value;
}

/** What a path or a body names is an account or a number. */
export const asId = (value: string): string => asNumber(asAccountName(value));

/** A query may also hold an API key, whose letter case counts. So only email addresses and numbers are respelt. */
export const asParameter = (value: string): string => (value.includes('@') ? asAccountName(value) : asNumber(value));

/** The end of a cookie that is signed with HMAC-SHA-256 in Base64, whose last digit has two bits to spare. */
const SIGNATURE = /(\.[A-Za-z\d+/]{42})([A-Za-z\d+/]=)$/;

/** Hono decodes a signature before it checks it, and so takes it whatever the spare bits are. */
const asSigned = (value: string): string =>
  value.replace(SIGNATURE, (_, start: string, end: string) => start + btoa(atob(`AA${end}`)).slice(2));

/** Express's cookie-parser reads what follows `j:` as JSON, so `j:"a"` and `j: "\u0061"` are both `a` to an application. */
export function asCookie(value: string): string {
  if (!value.startsWith('j:')) return asSigned(value);
  try {
    const parsed = JSON.parse(value.slice(2));
    return parsed instanceof Object && !Array.isArray(parsed) ? `j:${JSON.stringify(parsed)}` : `${parsed}`;
  } catch {
    return value;
  }
}
