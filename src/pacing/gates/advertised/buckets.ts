import { digest } from '../../../core/digest.js';
import { foldIds } from '../../../rules/fold-ids.js';
import type { Gauge } from '../../../wire/reading.js';
import type { Link } from '../../link.js';
import { Pause } from '../pause.js';
import { Advertised } from './advertised.js';

const MOST_ENDPOINTS = 1024;
const LONGEST_NAME = 256;
/** Discord keeps a bucket apart for each channel, guild and webhook. */
const MAJOR_ID = /\/(?:channels|guilds|webhooks)\/\d{15,}/;
/** The first segment that is more than a prefix or a version. */
const SECTION = /^(?:\/(?:api|rest|v?\d[\d.]*)(?=\/))*\/[^/]*/;

/** The endpoints of one scope that share advertised quotas. */
export interface Bucket {
  /** The provider's name for it, else one made from its quotas. Empty for the first that an answer showed. */
  readonly name: string;
  readonly pause: Pause;
  readonly advertised: Advertised;
}

/** What tells an endpoint's quotas from those of others. It is hashed before it reaches a store. */
export interface EndpointKeys {
  /** The name, and the id that tells its quota from that of its namesakes. */
  readonly id: string;
  readonly major: string;
  readonly section: string;
}

export interface Endpoint extends EndpointKeys {
  /** One of this process's calls to it, and a name such as `GET /users/:id`. */
  example: { readonly method: string; readonly path: string; readonly name: string } | undefined;
  inFlight: number;
  /** The average time until its answers that no limit turned away, or 0 before the first. */
  answerMs: number;
  /** Set once an answer has shown it. */
  bucket: Bucket | undefined;
}

/** Remembers which endpoints share quotas. */
export class Buckets {
  #unnamed: Bucket;
  readonly #link: Link;
  readonly #inFleet: boolean;
  readonly #endpoints = new Map<string, Endpoint>();
  #providerNamesThem = false;
  #latest: { name: string; id: string } | undefined;
  #named: Map<string, Bucket> | undefined;
  /** The bucket of a section's latest new endpoint, and whether the one before agreed. */
  #sections: Map<string, { bucket: Bucket; agreed: boolean }> | undefined;

  constructor(link: Link, inFleet: boolean) {
    this.#link = link;
    this.#inFleet = inFleet;
    this.#unnamed = this.#create('');
  }

  /** Forgets all quotas. The endpoints stay, since waiting calls hold them. */
  reset(): void {
    [this.#unnamed, this.#named, this.#sections, this.#providerNamesThem] = [
      this.#create(''),
      undefined,
      undefined,
      false,
    ];
    for (const endpoint of this.#endpoints.values()) endpoint.bucket = undefined;
  }

  get hasQuotas(): boolean {
    return this.#sections !== undefined;
  }

  /** Whether all endpoints share their quotas, as far as is known. */
  get isSingle(): boolean {
    return this.#named === undefined;
  }

  get all(): Bucket[] {
    return [this.#unnamed, ...(this.#named?.values() ?? [])];
  }

  get endpoints(): Iterable<Endpoint> {
    return this.#endpoints.values();
  }

  endpointOf(method: string, path: string): Endpoint {
    const folded = foldIds(path).slice(0, LONGEST_NAME);
    const major = MAJOR_ID.exec(path)?.[0] ?? '';
    const id = this.#idOf(`${method} ${folded}${major}`);
    const endpoint =
      this.#endpoints.get(id) ??
      this.endpointWith({
        id,
        major: major && this.#hide(major),
        section: this.#hide(`${SECTION.exec(folded)?.[0]}${major}`),
      });
    endpoint.example ??= { method, path, name: `${method} ${folded}` };
    return endpoint;
  }

  endpointWith({ id, major, section }: EndpointKeys): Endpoint {
    const known = this.#endpoints.get(id);
    return (
      known ??
      remember(this.#endpoints, id, {
        id,
        major,
        section,
        example: undefined,
        inFlight: 0,
        answerMs: 0,
        bucket: undefined,
      })
    );
  }

  /** Names in a path cannot be folded as ids can, so a new endpoint takes after the others of its section. */
  find(endpoint: Endpoint): Bucket {
    if (endpoint.bucket) return endpoint.bucket;
    const guess = this.#sections?.get(endpoint.section);
    if (guess?.agreed) return guess.bucket;
    return this.#providerNamesThem ? this.#open(`?${endpoint.section}`) : this.#unnamed;
  }

  /** Whether an endpoint has never been called, and just one other has shown the bucket that it is taken to be in. */
  isGuessFor(endpoint: Endpoint): boolean {
    if (endpoint.bucket || endpoint.inFlight > 0 || endpoint.answerMs > 0) return false;
    const guess = this.find(endpoint);
    return [...this.#endpoints.values()].filter(({ bucket }) => bucket === guess).length === 1;
  }

  /** Whether `name` is another bucket than the one that the endpoint's successes have named. */
  isOther({ bucket, major, answerMs }: Endpoint, name: string | undefined): boolean {
    return name !== undefined && bucket !== undefined && answerMs > 0 && bucket.name !== name + major;
  }

  /** The bucket that an answer shows its endpoint to be in: the one it names, or else the one with the same quotas. */
  learn(endpoint: Endpoint, name: string | undefined, gauges: readonly Gauge[], succeeded: boolean): Bucket {
    if (name === undefined && gauges.length === 0 && !(this.#sections && succeeded)) return this.find(endpoint);
    this.#sections ??= new Map();
    this.#providerNamesThem ||= name !== undefined;
    const known = endpoint.bucket;
    const bucket = name === undefined ? (known ?? this.#like(gauges)) : this.#open(name + endpoint.major);
    if (bucket !== known) {
      const agreed = this.#sections.get(endpoint.section)?.bucket === bucket;
      remember(this.#sections, endpoint.section, { bucket, agreed });
      endpoint.bucket = bucket;
    }
    return bucket;
  }

  #like(gauges: readonly Gauge[]): Bucket {
    const { advertised } = this.#unnamed;
    const [known, shown] = [advertised.meters.map(({ gauge }) => gauge.name), gauges.map(({ name }) => name)];
    // A quota that only some endpoints show must not hold the others back.
    const hasSameNames = known.every((name) => shown.includes(name)) && shown.every((name) => known.includes(name));
    const isAlike =
      known.length > 0 ? hasSameNames && gauges.some((gauge) => advertised.meterOf(gauge)) : shown.length > 0;
    return isAlike ? this.#unnamed : this.#open(`~${gauges.map(({ name, limit }) => `${name} ${limit}`)}`);
  }

  #open(name: string): Bucket {
    this.#named ??= new Map();
    return this.#named.get(name) ?? remember(this.#named, name, this.#create(name));
  }

  /** Most calls go to the endpoint of the call before, whose name need not be hashed again. */
  #idOf(name: string): string {
    if (this.#latest?.name !== name) this.#latest = { name, id: this.#hide(name) };
    return this.#latest.id;
  }

  #hide(text: string): string {
    return this.#inFleet ? digest(text) : text;
  }

  #create(name: string): Bucket {
    return { name, pause: new Pause(), advertised: new Advertised(this.#link, name.startsWith('?')) };
  }
}

function remember<Value>(map: Map<string, Value>, key: string, value: Value): Value {
  map.set(key, value);
  if (map.size > MOST_ENDPOINTS) map.delete(map.keys().next().value!);
  return value;
}
