import { foldIds } from '../rules/fold-ids.js';
import { ownCopy } from './logs/columns.js';

/** Such as `GET /users/:id`, with the numbers that its requests were given. */
interface Endpoint {
  name: string;
  ids: number[];
  requests: number;
}

/** Paths that hold names, or a scanner's guesses, never end. Past this many, they are folded or forgotten. */
const MOST_ENDPOINTS = 200_000;
/** A segment with this many values names things, as `/users/ann` does, although it has no digits. */
const MANY_NAMES = 200;
const DEEPEST_NAME = 6;
const LONGEST_PATH = 200;
const ORIGIN = /^[a-z]+:\/\/[^/]*/i;

/** Numbers each method and path, with ids folded together. Number 0 is a request without a path. */
export class Endpoints {
  /** By method, then by path. */
  #recent = new Map<string, Map<string, Endpoint>>();
  #size = 0;
  #earlier: Endpoint[] = [];
  #nextId = 1;

  /** All numbers given out are below this. */
  get idLimit(): number {
    return this.#nextId;
  }

  readonly routeOf = (method: string, target: string): number => {
    if (target === '') return 0;
    const query = target.indexOf('?');
    let path = query < 0 ? target : target.slice(0, query);
    if (path[0] !== '/') path = path.replace(ORIGIN, '') || '/';
    path = foldIds(path).slice(0, LONGEST_PATH);
    const endpoint = this.#recent.get(method)?.get(path) ?? this.#add(method, path);
    endpoint.requests++;
    return endpoint.ids[0]!;
  };

  /** The `top` most requested. Spellings that a router reads alike are one. Call it when all is read. */
  heaviest(top: number): Endpoint[] {
    this.#gather();
    return this.#earlier.slice(0, top);
  }

  #add(method: string, path: string): Endpoint {
    if (this.#size++ === MOST_ENDPOINTS) this.#gather();
    const name = [method.toUpperCase(), path.length > 1 && path.endsWith('/') ? path.slice(0, -1) : path].join(' ');
    const endpoint = { name: name.trimStart(), ids: [this.#nextId++], requests: 0 };
    const byPath = this.#recent.get(method);
    if (byPath) byPath.set(ownCopy(path), endpoint);
    else this.#recent.set(ownCopy(method), new Map([[ownCopy(path), endpoint]]));
    return endpoint;
  }

  #gather(): void {
    let all = merged(this.#earlier.concat([...this.#recent.values()].flatMap((byPath) => [...byPath.values()])));
    // The first segment stays, or a scanner's guesses would swallow the quiet endpoints.
    for (let depth = 2; depth <= DEEPEST_NAME; depth++) if (foldNames(all, depth)) all = merged(all);
    all.sort((one, other) => other.requests - one.requests || (one.name < other.name ? -1 : 1));
    [this.#earlier, this.#recent, this.#size] = [all.slice(0, MOST_ENDPOINTS / 10), new Map(), 0];
  }
}

function merged(endpoints: Endpoint[]): Endpoint[] {
  const byName = new Map<string, Endpoint>();
  for (const endpoint of endpoints) {
    const known = byName.get(endpoint.name.toLowerCase());
    if (!known) {
      byName.set(endpoint.name.toLowerCase(), endpoint);
      continue;
    }
    // Lower case sorts last.
    if (endpoint.name > known.name) known.name = endpoint.name;
    for (const id of endpoint.ids) known.ids.push(id);
    known.requests += endpoint.requests;
  }
  return [...byName.values()];
}

/** Renames the many endpoints that differ only in segment `depth`, but for those with over 1% of their requests. */
function foldNames(endpoints: Endpoint[], depth: number): boolean {
  const segment = new RegExp(`^((?:[^/]*/){${depth}})[^/]+`);
  const families = new Map<string, Endpoint[]>();
  for (const endpoint of endpoints) {
    const name = endpoint.name.replace(segment, '$1:id');
    if (name !== endpoint.name) families.get(name)?.push(endpoint) ?? families.set(name, [endpoint]);
  }
  const large = [...families].filter(([, members]) => members.length >= MANY_NAMES);
  for (const [name, members] of large) {
    const total = members.reduce((sum, { requests }) => sum + requests, 0);
    for (const member of members) if (member.requests <= total / 100) member.name = name;
  }
  return large.length > 0;
}
