import { ConfigError } from '../../core/errors.js';
import { ownCopy } from '../../core/own-copy.js';
import { Column, Dictionary, sortRows } from './columns.js';
import {
  CLIENT,
  DATE,
  type Entry,
  FIRST_KEY,
  FORWARDED,
  fits,
  METHOD,
  PATH,
  QUERY,
  STATUS,
  TIME,
} from './formats/fields.js';
import { bareDate, createTimeReader } from './formats/time.js';

/** For each request the number of a text, and the texts. Number 0 means that the log has none. */
export interface TextColumn {
  ids: Uint32Array;
  texts: readonly string[];
  /** Numbers one more text. */
  idOf(text: string): number;
}

/** The requests of all logs, as one column for each part. A row is a position in the columns. */
export interface Traffic {
  /** All rows, by time. */
  rows: Uint32Array;
  times: Float64Array;
  /** Any forwarded addresses, then the peer's, separated by commas. */
  chains: TextColumn;
  /** For the first rows, the address on whose behalf the request was first forwarded. It is empty if the log has none. */
  origins: readonly string[];
  /** As `routeOf` numbered them. */
  routes: Uint32Array;
  /** 0 where the log has none. */
  statuses: Uint16Array;
  keys: ReadonlyMap<string, TextColumn>;
}

export type DateOrder = 'day-first' | 'month-first';

export interface TrafficOptions {
  /** The keys to keep, such as `header:x-api-key`, `query:token` or a field's name. */
  keys: readonly string[];
  /** Whether to keep forwarded addresses. */
  forwarded: boolean;
  /** The header in which proxies name the caller, if not `X-Forwarded-For`, and how to find the address in it. */
  addressHeader?: { name: string; callerIn(value: string): string | undefined } | undefined;
  /** Reduces a request to what the caller needs of it, since paths are too many to keep. Either may be empty. */
  routeOf: (method: string, target: string) => number;
  dateOrder?: DateOrder | undefined;
}

/** Enough to tell whether most requests came through a proxy. */
const MOST_ORIGINS = 10_000;
const PORT = /^(?:\[(.*)\](?::\d+)?|([^:]+):\d+)$/;

/** Turns the entries of lines into columns. */
export class TrafficBuilder {
  readonly #options: TrafficOptions;
  readonly #times = new Column(Float64Array);
  /** The other reading of each time, kept from the first date such as 01/02/2027 on. */
  #monthFirstTimes: Column<Float64Array> | undefined;
  #twoWayExample = '';
  readonly #chains = { ids: new Column(Uint32Array), dictionary: new Dictionary() };
  readonly #origins: string[] = [];
  readonly #routes = new Column(Uint32Array);
  readonly #statuses = new Column(Uint16Array);
  readonly #keys;
  readonly #readTime = createTimeReader();

  constructor(options: TrafficOptions) {
    this.#options = options;
    this.#keys = options.keys.map((name, index) => ({
      name,
      slot: FIRST_KEY + index,
      parameter: name.startsWith('query:') ? name.slice('query:'.length) : undefined,
      ids: new Column(Uint32Array),
      dictionary: new Dictionary(),
    }));
  }

  get requests(): number {
    return this.#times.length;
  }

  /** Adds the entry if it is a request. Otherwise says what it lacks. */
  add(entry: Entry): string | undefined {
    const logged = this.#readTime(timeIn(entry));
    if (Number.isNaN(logged.time) && !logged.monthFirst) return 'no readable date and time';
    if (entry[PATH]![0] !== '/') mendPath(entry);
    for (const { slot, parameter } of this.#keys)
      if (parameter) entry[slot] = fromQuery(entry, parameter) ?? entry[slot]!;
    const { forwarded, addressHeader } = this.#options;
    const logsOrigin = this.#origins.length < MOST_ORIGINS;
    const origin = logsOrigin ? originOf(entry) : '';
    if (addressHeader) entry[FORWARDED] = addressHeader.callerIn(entry[FORWARDED]!) ?? entry[FORWARDED]!;
    const chain = chainOf(entry, forwarded);
    if (chain === '' && this.#keys.every(({ slot }) => entry[slot] === '')) return 'no client';

    if (logged.monthFirst !== undefined && logged.monthFirst !== logged.time) this.#keepBothReadings(timeIn(entry));
    this.#monthFirstTimes?.push(logged.monthFirst ?? logged.time);
    this.#times.push(logged.time);
    this.#chains.ids.push(this.#chains.dictionary.idOf(chain));
    if (logsOrigin) this.#origins.push(origin);
    this.#routes.push(this.#options.routeOf(entry[METHOD]!, entry[PATH]!));
    this.#statuses.push(Number.parseInt(entry[STATUS]!, 10));
    for (const { slot, ids, dictionary } of this.#keys) ids.push(dictionary.idOf(entry[slot]!));
    return undefined;
  }

  /** Adds what a further line says of a request: its keys, and its status if that is still open. */
  amend(row: number, entry: Entry, takesStatus: boolean): void {
    if (takesStatus && fits(STATUS, entry[STATUS]!)) this.#statuses.set(row, Number.parseInt(entry[STATUS]!, 10));
    for (const { slot, parameter, ids, dictionary } of this.#keys) {
      if (!parameter && entry[slot] !== '') ids.set(row, dictionary.idOf(entry[slot]!));
    }
  }

  finish(): Traffic {
    const times = this.#chooseReading();
    const column = ({ ids, dictionary }: { ids: Column<Uint32Array>; dictionary: Dictionary }): TextColumn => ({
      ids: ids.values(),
      texts: dictionary.texts,
      idOf: (text) => dictionary.idOf(text),
    });
    return {
      rows: rowsByTime(times),
      times,
      chains: column(this.#chains),
      origins: this.#origins,
      routes: this.#routes.values(),
      statuses: this.#statuses.values(),
      keys: new Map(this.#keys.map((key) => [key.name, column(key)])),
    };
  }

  #keepBothReadings(example: string): void {
    if (this.#monthFirstTimes) return;
    this.#twoWayExample = example;
    this.#monthFirstTimes = new Column(Float64Array);
    for (const time of this.#times.values()) this.#monthFirstTimes.push(time);
  }

  /** One date such as 13/02/2027 settles the order for all. */
  #chooseReading(): Float64Array {
    const readings = { 'day-first': this.#times.values(), 'month-first': this.#monthFirstTimes?.values() };
    if (!readings['month-first']) return readings['day-first'];
    const { dateOrder } = this.#options;
    const candidates = dateOrder ? [readings[dateOrder]!] : [readings['day-first'], readings['month-first']];
    const possible = candidates.filter((times) => !times.includes(Number.NaN));
    if (possible.length === 1) return possible[0]!;
    throw new ConfigError(
      possible.length === 2
        ? `"${this.#twoWayExample}" could have the day or the month first: add --dates day-first or --dates month-first.`
        : `Some dates such as "${this.#twoWayExample}" cannot be read ${dateOrder ?? 'in the same order as the others'}.`,
    );
  }
}

function timeIn(entry: Entry): string {
  const time = entry[TIME]!;
  const date = entry[DATE]!;
  if (date === '') return time;
  if (/^\d\d?:/.test(time)) return `${bareDate(date)} ${time}`;
  // A spreadsheet counts days, and a time is a fraction of one.
  if (/^\d{5}$/.test(date) && /^0[.,]/.test(time)) return date + time.slice(1);
  // Beside a date, a small number called `time` is a duration.
  return time.length < 9 ? date : time;
}

/** Some logs have `GET /path HTTP/1.1` as one field, and Akamai's leave out the path's first slash. */
function mendPath(entry: Entry): void {
  const [, method, target] = /^([A-Z]+) (\S+)/.exec(entry[PATH]!) ?? [];
  if (method) [entry[METHOD], entry[PATH]] = [method, target!];
  else if (/^[\w.~%-]+(?:[/?]|$)/.test(entry[PATH]!)) entry[PATH] = `/${entry[PATH]}`;
}

function fromQuery(entry: Entry, parameter: string): string | null {
  const start = entry[PATH]!.indexOf('?');
  const query = start < 0 ? entry[QUERY]! : entry[PATH]!.slice(start);
  return query === '' ? null : new URLSearchParams(query).get(parameter);
}

function originOf(entry: Entry): string {
  const list = entry[CLIENT]!.includes(',') ? entry[CLIENT]! : entry[FORWARDED]!;
  return ownCopy(list.split(',', 1)[0]!.trim());
}

/** A log without the peer's address has it last among the forwarded ones, where its server put it. */
function chainOf(entry: Entry, keepForwarded: boolean): string {
  const client = entry[CLIENT] || entry[FORWARDED]!;
  const comma = client.includes(',') ? client.lastIndexOf(',') : -1;
  let peer = comma < 0 ? client : client.slice(comma + 1).trim();
  // The port changes with each connection.
  if (peer.includes(':')) peer = peer.replace(PORT, '$1$2');
  if (!keepForwarded) return peer;
  const forwarded = comma < 0 ? entry[CLIENT] && entry[FORWARDED] : client.slice(0, comma);
  return forwarded ? `${forwarded},${peer}` : peer;
}

/** A radix sort, 16 bits at a time. */
function rowsByTime(times: Float64Array): Uint32Array {
  let rows: Uint32Array = new Uint32Array(times.length);
  let [first, last, sorted] = [Number.POSITIVE_INFINITY, 0, true];
  for (let row = 0; row < times.length; row++) {
    rows[row] = row;
    sorted &&= times[row]! >= last;
    first = Math.min(first, times[row]!);
    last = Math.max(last, times[row]!);
  }
  for (let unit = 1; !sorted && unit <= last - first; unit *= 0x10000) {
    rows = sortRows(rows, 0x10000, (row) => ((times[row]! - first) / unit) & 0xffff);
  }
  return rows;
}
