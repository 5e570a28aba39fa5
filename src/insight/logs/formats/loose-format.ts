import { stripVTControlCharacters } from 'node:util';
import { parseAddress } from '../../../rules/address.js';
import { CLIENT, DATE, type Fields, FORWARDED, fits, METHOD, PATH, STATUS, TIME } from './fields.js';
import { wordsOf } from './words.js';

/** `outerTime` is the time of a log shipper's wrapper, for a line that has none. */
export type LooseFormat = (line: string, outerTime?: string) => string | undefined;

export const OTHER_TEXT = 'other text';

/** Servers refuse a request line of more than about this. */
const LONGEST_READ = 16_384;
/** NGINX Proxy Manager and CloudFront's real-time logs put the scheme and the host before the path. */
const REQUEST =
  /\b(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)[ \t]+(?:https?[ \t][\w.:-]{1,255}[ \t])?"?((?:\/|https?:\/\/)[^\s"]*)"?/;
/** The error logs of NGINX and Apache quote requests that their access logs hold too. */
const ERROR_LOG = /, request: "|\[client /;
const NAMED_VALUE = /(?:^| )[\w.-]{1,64}=/;
/** Labelled tab-separated values, whose `host` is the client. */
const LTSV = /^\w{1,64}:[^\t]*\t\w{1,64}:/;
const LTSV_NAMES = new Map([
  ['host', 'remote_host'],
  ['req', 'request'],
]);
/** Syslog puts the sender, which may be an address, before the program's name. */
const SYSLOG_SENDER = /^(.{0,40}?\d:\d\d:\d\d\S*) \S+ [\w./-]+(?:\[\d+\])?: /;
/** Captured headers and user agents hold addresses and versions that are not the client's. */
const ASIDES = /\{[^{}]*\}|"[^" ]* [^"]*"/g;
/** Envoy's line ends with the host that was asked for and the upstream's address. */
const ENVOY_UPSTREAM = / "[^" ]{1,255}" "[^" ]{1,50}:\d+"$/;
const ADDRESS = /\[?(?:\d{1,3}(?:\.\d{1,3}){3}|[\da-f]{0,4}:[\da-f]{0,4}:[\da-f:.]{1,45})\]?(?::\d+)?/.source;
const ADDRESSES = new RegExp(`(?<![^\\s"([|;,=])${ADDRESS}(?:, ?${ADDRESS})*(?![\\w./-])`, 'gi');

const DATES =
  /\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.](?:\d\d?|[A-Z][a-z]{2})[-/.]\d{4}|[A-Z][a-z]{2} \d\d?, \d{4}|\d\d [A-Z][a-z]{2} \d{4}/;
const CLOCK = /\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?(?: [AP]M)?/;
const ZONE = /Z| ?[+-]\d\d:?\d\d(?!\d)| (?:UTC|GMT|[CE]ES?T|JST|[EP][DS]T)\b/;
const CTIME = /[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]?\d \d\d:\d\d:\d\d(?:\.\d{1,9})? \d{4}/;
const TIMESTAMP = new RegExp(
  `(?<!\\d)(${DATES.source})(?:[T:_ ]| - |, )(${CLOCK.source})(${ZONE.source})?|${CTIME.source}|^1\\d{9}(?:\\.\\d+)?(?=\\s)`,
  'g',
);

/** Where a status stands, best first. */
const STATUS_AFTER = [
  /\bstatus(?:_code)?: ?([1-5]\d\d)\b/,
  /HTTP\/[\d.]+\\?"? ([1-5]\d\d)\b/,
  /^[ "=>|-]*([1-5]\d\d)(?![\w.])/,
];
/** After HAProxy's timers or CloudFront's, or as a cell or word of its own just before the request. */
const STATUS_BEFORE = [
  /\d\/\+?-?\d+ ([1-5]\d\d) /,
  /\.\d{3}\t([1-5]\d\d)\t/,
  /\| *([1-5]\d\d) *\|/,
  / ([1-5]\d\d) (?:- )?"?$/,
];
const RAILS_END = /\bCompleted ([1-5]\d\d) /;
/** The tag that Rails puts on each line of a request. */
const REQUEST_TAG = /\[([\da-f]{8}-[\da-f-]{27})\]/;

/** Reads any line that holds a time, an address and a request, by their shapes or as `name=value`. */
export function looseFormat(fields: Fields): LooseFormat {
  return (whole, outerTime = '') => {
    const line = whole.includes('\x1b')
      ? stripVTControlCharacters(whole.slice(0, LONGEST_READ))
      : whole.slice(0, LONGEST_READ);
    if (ERROR_LOG.test(line)) return undefined;
    const entry = fields.clear();
    const named = namedValuesIn(line);
    for (const { name, value } of named) fields.offerNamed(name!, value);
    const isNamed = entry[METHOD] !== '' && fits(PATH, entry[PATH]!);
    const request = isNamed ? null : REQUEST.exec(line);
    const id = REQUEST_TAG.exec(line)?.[1] ?? named.find(({ name }) => name === 'request_id')?.value;
    if (!isNamed && !request) {
      if (id === undefined) return undefined;
      fields.clear()[STATUS] = RAILS_END.exec(line)?.[1] ?? '';
      fields.mention = { id, place: 'middle' };
      return OTHER_TEXT;
    }

    let rest = line;
    if (request) {
      const [before, after] = [line.slice(0, request.index), line.slice(request.index + request[0].length)];
      [entry[METHOD], entry[PATH]] = [request[1]!, request[2]!];
      if (!fits(STATUS, entry[STATUS]!))
        entry[STATUS] = statusIn(after, STATUS_AFTER) ?? statusIn(before, STATUS_BEFORE) ?? '';
      // The quotes around the request stay paired.
      rest = `${before} ${after}`;
    }
    if (!fits(TIME, entry[TIME]!)) [entry[DATE], entry[TIME]] = ['', timeIn(rest) ?? outerTime];
    if (!fits(CLIENT, entry[CLIENT]!)) entry[CLIENT] = entry[FORWARDED] ? '' : (addressIn(rest) ?? entry[CLIENT]!);
    if (id !== undefined) fields.mention = { id, place: entry[STATUS] ? 'last' : 'middle' };
    return isNamed ? 'logfmt' : OTHER_TEXT;
  };
}

function namedValuesIn(line: string): { name: string | undefined; value: string }[] {
  if (!LTSV.test(line)) return NAMED_VALUE.test(line) ? wordsOf(line).filter(({ name }) => name) : [];
  return line.split('\t').map((cell) => {
    const [label = ''] = cell.split(':', 1);
    return { name: LTSV_NAMES.get(label) ?? label, value: cell.slice(label.length + 1) };
  });
}

function statusIn(text: string, patterns: readonly RegExp[]): string | undefined {
  for (const pattern of patterns) {
    const match = pattern.exec(text);
    if (match) return match[1];
  }
  return undefined;
}

/** The first time that names its zone, or else the first. A logger's prefix is often in local time. */
export function timeIn(text: string): string | undefined {
  let first: string | undefined;
  TIMESTAMP.lastIndex = 0;
  for (let match = TIMESTAMP.exec(text); match; match = TIMESTAMP.exec(text)) {
    const [whole, date, clock, zone] = match;
    if (zone) return `${date} ${clock}${zone}`;
    first ??= date ? `${date} ${clock}` : whole;
  }
  return first;
}

/** The first address, with those that follow it in a list. */
export function addressIn(text: string): string | undefined {
  const own = text.replace(SYSLOG_SENDER, '$1 ').replace(ENVOY_UPSTREAM, '').replace(ASIDES, ' ');
  ADDRESSES.lastIndex = 0;
  for (let match = ADDRESSES.exec(own); match; match = ADDRESSES.exec(own)) {
    const found = match[0].replace(/^\[([^\]]*)\]?(?::\d+)?$|\]$/, '$1');
    if (/\d\.\d+\.\d/.test(found)) return found.replace(/^(.*:.*\.\d+):\d+$/, '$1');
    // A time of day has colons too.
    if (!/::|(?::.*){7}/.test(found)) continue;
    // HAProxy adds the port to an IPv6 address without brackets. The ports of clients have five digits.
    const bare = found.replace(/:\d{5}$/, '');
    if (parseAddress(bare) !== undefined) return bare;
  }
  return undefined;
}
