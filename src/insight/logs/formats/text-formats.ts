import { CLIENT, type Fields, FORWARDED, fits, METHOD, PATH, STATUS, TIME } from './fields.js';
import { addressIn } from './loose-format.js';
import { wordsOf } from './words.js';

/** Fills the entry from one line and returns the name of its format, or nothing if the line is not in that format. */
export type LineFormat = (line: string) => string | undefined;

const STAMP = /\[(\d[^\]]{9,40})\]/.source;
/** `"GET /path HTTP/1.1" 200`. Servers escape a quote inside the request. */
const REQUEST = /"([A-Za-z][A-Za-z-]{1,19}) ([^" \\]*(?:\\.[^" \\]*)*)(?: [^"\\]*(?:\\.[^"\\]*)*)?" +(\d{1,3}|-)/
  .source;
const USUAL_LINE = new RegExp(`^([^ ]+) - ([^ ]+) ${STAMP} ${REQUEST}`);
const TIME_AND_REQUEST = new RegExp(`(?:^| )${STAMP}((?: +(?:"[^" ]{0,200}"|[^ "[]{1,200})){0,3}?) +${REQUEST}`);
const LOAD_BALANCER = /^(?:(?:https?|h2|grpcs|wss?) )?\d{4}-\d\d-\d\dT[\d:.]+Z \S+ \S+:\d+ \S+ [\d.-]+ /;

/** The fields after the status, and what each position is called. Further ones are `extra1`, `extra2` and so on. */
const COMBINED_TAIL = ['bytes', 'referer', 'user-agent'];
const PLAIN_TAIL = /^ [\d-]+ "([^"]*)" "([^"]*)"(?: "-")? ?$/;
const FORWARDED_LIST = /^(?:\d+\.\d+\.\d|[\da-f]*:)/i;
/** Istio adds the cluster and two local addresses to Envoy's line, and then the caller's. */
const ISTIO_CALLER = /^" \S+ \S+ \S+ (\S+:\d+) /;
const ENVOY_QUOTED = ['x-forwarded-for', 'user-agent', 'x-request-id', 'authority', 'upstream'];
const LOAD_BALANCER_FIELDS = `time elb client target - - - status - - - request user-agent - - - - - - -
  request_creation_time`.split(/\s+/);

/** The formats that separate their fields by spaces. `wantsTail` says whether the fields after the status matter. */
export function textFormats(
  fields: Fields,
  wantsTail: boolean,
): Record<'usual' | 'loadBalancer' | 'prefixed', LineFormat> {
  function fill(time: string, method: string, path: string, status: string): void {
    const entry = fields.clear();
    entry[TIME] = time;
    entry[METHOD] = method;
    entry[PATH] = path;
    entry[STATUS] = status;
  }

  function combined(client: string, user: string, tail: string): string {
    fields.entry[CLIENT] = client === '-' ? '' : client;
    if (!wantsTail) {
      // This is only for the note on proxies, so the last field will do.
      const last = tail.endsWith('"') ? tail.slice(tail.lastIndexOf('"', tail.length - 2) + 1, -1) : '';
      if (fields.entry[CLIENT] && FORWARDED_LIST.test(last)) fields.entry[FORWARDED] = last;
      return 'Apache or NGINX';
    }
    fields.offerNamed('user', user);
    const plain = PLAIN_TAIL.exec(tail);
    if (plain) {
      fields.offerNamed('referer', plain[1]!);
      fields.offerNamed('user-agent', plain[2]!);
    }
    const words = plain ? [] : wordsOf(tail);
    const names = words[1]?.quoted && words[2]?.quoted ? COMBINED_TAIL : COMBINED_TAIL.slice(0, 1);
    words.forEach(({ name, value, quoted }, index) => {
      const position = names[index] ?? `extra${index - names.length + 1}`;
      fields.offerNamed(position, value);
      if (name) fields.offerNamed(name, value);
      // The format that NGINX ships with ends in this header.
      else if (position === 'extra1' && quoted && FORWARDED_LIST.test(value)) fields.offerNamed('xff', value);
    });
    return 'Apache or NGINX';
  }

  const usual: LineFormat = (line) => {
    const match = USUAL_LINE.exec(line);
    if (!match) return undefined;
    fill(match[3]!, match[4]!, match[5]!, match[6]!);
    return combined(match[1]!, match[2]!, line.slice(match[0].length));
  };

  const prefixed: LineFormat = (line) => {
    const match = TIME_AND_REQUEST.exec(line);
    if (!match) return undefined;
    fill(match[1]!, match[3]!, match[4]!, match[5]!);
    const head = line.slice(Math.max(0, match.index - 2000), match.index).split(/(?<!,) +/);
    const tail = line.slice(match.index + match[0].length);
    // Other servers put the client after the time.
    if (match[2] && !fits(CLIENT, clientIn(head) ?? '') && addressIn(match[2])) return undefined;
    // Envoy starts with the time, in ISO form; at most a container's prefix stands before it.
    if (match[1]![4] !== '-' || head.includes('-')) return combined(clientIn(head), head.at(-1)!, tail);
    wordsOf(tail)
      .filter(({ quoted }) => quoted)
      .slice(-ENVOY_QUOTED.length)
      .forEach(({ value }, index) => {
        fields.offerNamed(ENVOY_QUOTED[index]!, value);
      });
    if (!fields.entry[FORWARDED])
      fields.entry[CLIENT] = ISTIO_CALLER.exec(tail.slice(tail.lastIndexOf('"')))?.[1] ?? '';
    return 'Envoy';
  };

  const loadBalancer: LineFormat = (line) => {
    if (!LOAD_BALANCER.test(line)) return undefined;
    fields.clear();
    // Application load balancers put the protocol first; classic ones do not.
    const words = wordsOf(line).slice(line >= 'a' ? 1 : 0);
    LOAD_BALANCER_FIELDS.forEach((name, index) => {
      if (name !== '-') fields.offerNamed(name, words[index]?.value ?? '');
    });
    // The port follows even an IPv6 address without brackets.
    fields.entry[CLIENT] = fields.entry[CLIENT]!.replace(/:\d+$/, '');
    return fields.entry[PATH]!.startsWith('- ') ? undefined : 'AWS load balancer';
  };

  return { usual, loadBalancer, prefixed };
}

/** Finds the client in `[prefix] client ident user`, where ident is nearly always `-` and is sometimes left out. */
function clientIn(head: string[]): string {
  const dash = head.lastIndexOf('-', -2);
  if (head.length <= 2) return head[0]!;
  if (dash > 0) return withForwarded(head[dash - 2] ?? '', head[dash - 1]!, dash === 2);
  return head.at(-1) === '-' && /[.:]/.test(head.at(-2)!) ? head.at(-2)! : head.at(-3)!;
}

/** Behind AWS's load balancers, Apache is set to write `peer (forwarded)`, or `forwarded peer` at the start of the line. */
function withForwarded(before: string, last: string, startsLine: boolean): string {
  if (last[0] === '(') return fits(CLIENT, last.slice(1)) ? `${last.slice(1, -1)},${before}` : before;
  // A virtual host may stand there too, but with its port.
  const isForwarded = startsLine && fits(CLIENT, before) && !/\.\d+:\d+$/.test(before);
  return isForwarded ? `${before},${last}` : last;
}
