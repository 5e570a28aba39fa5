/** What is read from a line, by position in an `Entry`. The keys that were asked for follow. */
export const TIME = 0;
export const DATE = 1;
export const CLIENT = 2;
export const FORWARDED = 3;
export const METHOD = 4;
export const PATH = 5;
export const QUERY = 6;
export const STATUS = 7;
export const FIRST_KEY = 8;

/** The values of one line. A value that the line lacks is empty. */
export type Entry = string[];

/** Says that a line is one of several that an application logs about one request. */
export interface Mention {
  id: string;
  place: 'first' | 'middle' | 'last';
}

/** What the values of a part look like, roughly. */
const SHAPES: Record<number, RegExp> = {
  [TIME]: /\d:\d\d|^\d{5}[.,]|^\d{9}/,
  [CLIENT]: /^(?:\d{1,3}\.\d{1,3}\.\d{1,3}\.\d|\[?[\da-f]{0,4}:[\da-f]{0,4}:)/i,
  [PATH]: /^(?:[A-Z]{3,7} )?(?:\/|https?:)/,
  [STATUS]: /^[1-5]\d\d(?!\d)/,
};

export const fits = (slot: number, value: string): boolean => SHAPES[slot]?.test(value) ?? true;

/** The names that each part goes by, best first, as `plainName` spells them. */
const USUAL_NAMES = {
  time: `requestcreationtime starttime startedat startutc edgestarttimestamp requesttimeepoch reqtimesec msec timestamp ts timeiso8601 datetime
    timelocal localtime gmttime eventtime timegenerated time createdat requestedat loggedat receivedat epoch unixtime when requesttime`,
  date: 'date day eventdate',
  client: `clientip clienthost cip cliip remoteip remoteaddr remoteaddress downstreamremoteaddress clientaddr clientaddress
    clientipaddress networkclientip sourceip sourceipaddress srcip ipaddress ipaddr ip remotehost realip callerip userip
    visitorip address addr remote client clientport cdns idorigh caller`,
  forwarded: 'forwardedfor xff fwd',
  method: 'method clientrequestmethod verb',
  path: `requesturi uri uristem envoyoriginalpath envoyoriginpath clientrequesturi path urlpath url urloriginal originalurl urlfull
    urldetailspath request requestline endpoint route resource resourcepath routekey`,
  query: 'uriquery query querystring urlquery args',
  status: `status statuscode scstatus downstreamstatus elbstatuscode responsecode responsestatus responsestatuscode
    resstatuscode edgeresponsestatus code`,
};

export const PARTS = Object.keys(USUAL_NAMES);

const MOST_NAMES_REMEMBERED = 1000;
/** Before every usual name, however many prefixes it is logged with. */
const ADDRESS_HEADER_RANK = -10_000;

const USER_NAMES = 'user remoteuser username clientusername userid authuser';
/** What logs put before a name to say that it is the request's, as in `request.headers.X-Api-Key` or `cs(Referer)`. */
const PREFIX = /^(?:request|req|headers?|http|cs|x|body)/;

/** Spells `Client IP`, `client_ip` and `clientIp` alike. */
function plainName(name: string): string {
  return name.toLowerCase().replace(/[^\p{L}\d]/gu, '');
}

/** The spellings of a name, from the fullest to the barest: `httpxapikey`, `xapikey`, `apikey`. */
function spellings(name: string): string[] {
  const found = [plainName(name.slice(0, 200).replace(/\s[([].*[)\]]$/, ''))];
  while (PREFIX.test(found.at(-1)!)) found.push(found.at(-1)!.replace(PREFIX, ''));
  return found.filter(Boolean);
}

/** Where a logged field goes in an entry. Of several for one place, one whose value fits wins, and then the lowest rank. */
export interface Place {
  slot: number;
  rank: number;
}

/** Finds the parts of a request among named fields, and collects one line's values. */
export class Fields {
  readonly entry: Entry;
  mention: Mention | undefined;
  readonly #ranks: number[];
  readonly #byName = new Map<string, Place[]>();
  readonly #places = new Map<string, Place[]>();
  readonly #seen = new Set<string>();

  /**
   * `keys` are such as `header:x-api-key` or `user`. `named` gives the logged field for a part or a key.
   * `addressHeader` takes the place of `X-Forwarded-For` in the lines that have it.
   */
  constructor(keys: readonly string[], named: ReadonlyMap<string, string>, addressHeader?: string) {
    const slots = [...PARTS, ...keys];
    this.entry = slots.map(() => '');
    this.#ranks = slots.map(() => 0);
    slots.forEach((part, slot) => {
      const chosen = named.get(part);
      const names = chosen ? [plainName(chosen)] : (Object.values(USUAL_NAMES)[slot]?.split(/\s+/) ?? keyNames(part));
      for (const [rank, name] of names.entries()) this.#know(name, { slot, rank: chosen ? -1 : rank });
    });
    if (addressHeader && !named.has('forwarded')) {
      for (const name of spellings(addressHeader)) this.#know(name, { slot: FORWARDED, rank: ADDRESS_HEADER_RANK });
    }
  }

  /** Where the field of this name belongs; mostly nowhere. A name with a prefix, such as a header, ranks after. */
  placesOf(name: string): Place[] {
    const spelt = spellings(name);
    for (const spelling of spelt) if (this.#places.has(spelling)) this.#seen.add(spelling);
    return spelt.flatMap((spelling, depth) =>
      (this.#places.get(spelling) ?? []).map(({ slot, rank }) => ({ slot, rank: rank + depth * 100 })),
    );
  }

  wasSeen(name: string): boolean {
    return this.#seen.has(plainName(name));
  }

  clear(): Entry {
    const { entry } = this;
    this.mention = undefined;
    for (let slot = 0; slot < entry.length; slot++) {
      entry[slot] = '';
      this.#ranks[slot] = 0;
    }
    return entry;
  }

  offer(places: readonly Place[], value: string): void {
    if (isBlank(value)) return;
    for (const { slot, rank } of places) {
      if (this.entry[slot] !== '' && !this.#beats(slot, rank, value)) continue;
      this.entry[slot] = value;
      this.#ranks[slot] = rank;
    }
  }

  offerNamed(name: string, value: string): void {
    const places = this.#byName.get(name) ?? this.placesOf(name);
    if (this.#byName.size < MOST_NAMES_REMEMBERED) this.#byName.set(name, places);
    this.offer(places, value);
  }

  #know(name: string, place: Place): void {
    this.#places.set(name, [...(this.#places.get(name) ?? []), place]);
  }

  #beats(slot: number, rank: number, value: string): boolean {
    const held = this.entry[slot]!;
    const outranks = rank < this.#ranks[slot]!;
    if (value === held) return outranks;
    return outranks ? fits(slot, value) || !fits(slot, held) : !fits(slot, held) && fits(slot, value);
  }
}

function keyNames(key: string): string[] {
  const names = spellings(key.slice(key.indexOf(':') + 1));
  // Servers log the user in place of the credential.
  return key === 'user' || names[0] === 'authorization' ? [...names, ...USER_NAMES.split(' ')] : names;
}

export function isBlank(value: string): boolean {
  return value === '' || value === '-' || value === 'REDACTED';
}
