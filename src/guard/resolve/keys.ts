import { type Awaitable, andThen } from '../../core/async/awaitable.js';
import { ConfigError } from '../../core/errors.js';
import { ownCopy } from '../../core/own-copy.js';
import { formatAddress, parseAddress } from '../../rules/address.js';
import { hasStrayWords } from '../../rules/credentials.js';
import type { FieldPaths, KeyPart } from '../../rules/key-source.js';
import type { LlmCall } from '../../wire/llm/call.js';
import { type Claims, claimIn } from '../identity/claims.js';
import { AMBIGUOUS, type IsCounted, UNSEEN, Unreadable } from '../reader.js';
import type { ActiveRule } from '../state/active-rule.js';
import { mapInOrder } from '../steps.js';
import { valuesAsForm } from './as-form.js';
import { cookiesOf, decodeCookie, type FieldValue, NOT_PLAIN, plainValuesOf, queriesOf, valuesOf } from './fields.js';
import { parameterValues } from './forms.js';
import type { Incoming } from './incoming.js';

/** A value for each part of a rule's `by`, in its one spelling. A part that the request lacks is `''`. */
export type Key = readonly string[];

/** A part's value; or, where servers differ, every value that one of them would read, with the usual one first. */
type Reading = string | readonly string[] | Unreadable;

type FieldPart = KeyPart & { paths: FieldPaths };

const NO_MODEL = '(none)';
const LONGEST_FIELD = 16_384;
/** Up to this much of a header beside its key is not worth a copy. */
const LONGEST_SCHEME = 64;
/** No honest request has more readings. */
const MOST_KEYS = 4;
/** Few enough to be reached while trying a rule out by hand. */
const KEYLESS_BEFORE_WARNING = 5;

/** The request's key, and after it any others that the application might find there. All of them are counted. */
export function readKeys(incoming: Incoming, rule: ActiveRule): Awaitable<readonly Key[] | Unreadable> {
  const { by } = rule;
  if (by.length > 1) {
    return andThen(
      mapInOrder(by, (part) => readPart(incoming, part, rule)),
      keysOf,
    );
  }
  const reading = readPart(incoming, by[0]!, rule);
  return typeof reading === 'string' ? [[reading]] : andThen(reading, (only) => keysOf([only]));
}

function keysOf(readings: readonly Reading[]): readonly Key[] | Unreadable {
  if (readings.every((reading) => typeof reading === 'string')) return [readings];
  let keys: Key[] = [[]];
  for (const reading of readings) {
    if (reading instanceof Unreadable) return reading;
    const values = typeof reading === 'string' ? [reading] : reading;
    if (keys.length * values.length > MOST_KEYS) return AMBIGUOUS;
    keys = keys.flatMap((key) => values.map((value) => [...key, value]));
  }
  // All keys that lack a part stand for the address.
  const forAddress = keys.find((key) => key.includes(''));
  return keys.filter((key) => key === forAddress || !key.includes(''));
}

function readPart(incoming: Incoming, part: KeyPart, rule: ActiveRule): Awaitable<Reading> {
  const { request } = incoming;
  const { reader } = incoming.context;
  switch (part.source) {
    case 'header': {
      if (reader.isAmbiguous?.(request, part.name)) return AMBIGUOUS;
      const value = reader.header(request, part.name) ?? '';
      const authority = part.name === 'host' && reader.authority?.(request, incoming.rest);
      if (authority) return readingOf(part, [authority, value]);
      return part.name === 'authorization' && hasStrayWords(value) ? AMBIGUOUS : spelt(part, value);
    }
    case 'cookie': {
      const { exact, others } = cookiesOf(reader.header(request, 'cookie') ?? '', part.name);
      // A browser sends a cookie twice if two paths or domains have set it, so that is no reason to refuse.
      const values = [exact[0] ?? '', ...exact.slice(1), ...others];
      return values.length > MOST_KEYS ? AMBIGUOUS : readingOf(part, values.map(decodeCookie));
    }
    case 'param':
      return readingOf(part, parameterValues(reader, request, part.name, part.read));
    case 'jwt':
      return andThen(incoming.claims, (claims) =>
        claims instanceof Unreadable ? claims : readClaim(incoming, claims, part.name, rule),
      );
    case 'model':
      return andThen(callOf(incoming, rule), (call) =>
        // A call without a model must not be counted by its address, which would free it from the key's other parts.
        call instanceof Unreadable ? call : part.normalise(call?.model || NO_MODEL),
      );
    case 'query':
      return readParameter(incoming, part, rule);
    case 'body':
      return andThen(reader.body(request), (body) =>
        isUnparsed(body) && !incoming.isAnswered
          ? refuseUnparsed(incoming, `is keyed by ${part.text}`, rule)
          : readField(body ?? null, incoming, part),
      );
    case 'function':
      return andThen(incoming.ask(part.read), (value) =>
        watched(incoming, rule, asOwnAddress(incoming, returnedKey(value, rule.name))),
      );
    default:
      return part.source === 'ip' ? (incoming.source?.key ?? '') : 'all';
  }
}

function spelt({ normalise }: KeyPart, header: string): string {
  const key = normalise(header);
  return header.length > key.length + LONGEST_SCHEME ? ownCopy(key) : key;
}

/** Only a valid token has claims. Its issuer wrote them, so a missing one may well be a mistake in the policy. */
function readClaim({ context }: Incoming, claims: Claims, claim: string, { name, state }: ActiveRule): string {
  const key = claimIn(claims, claim);
  if (key !== '' || state.hasLackedClaim || Object.keys(claims).length === 0) return key;
  state.hasLackedClaim = true;
  const message = `Rule "${name}" counts a valid token by its address, because it has no text or number as "${claim}".`;
  context.report('warn', { type: 'missing-key', rule: name }, message);
  return key;
}

/** A key that the owner has written into `clients` is no invention of the caller's. */
const isListed = ({ by, keyIndex, grantsOfKey }: ActiveRule, part: KeyPart, key: string): boolean =>
  part === by[keyIndex] && grantsOfKey!(key).length > 0;

/** Laravel merges the body into the query. A list or an object there is the payload's own business. */
function readParameter(incoming: Incoming, part: FieldPart, rule: ActiveRule): Awaitable<Reading> {
  const {
    context: { reader },
    request,
  } = incoming;
  const inQuery = readQuery(incoming, part);
  if (inQuery instanceof Unreadable) return inQuery;
  let counted = inQuery;
  const isCounted: IsCounted = (late) =>
    rule.shadow ||
    (!(late instanceof Unreadable) && plainValuesOf(late, part.paths).every((value) => counted.includes(value)));
  const fields = reader.mergesBodyIntoQuery?.(request) && reader.formFields?.(request, part.paths, isCounted);
  if (!fields) return readingOf(part, inQuery);
  if (fields === UNSEEN) return withAddress(readingOf(part, inQuery), part, rule);
  return andThen(fields, (body) => {
    if (body instanceof Unreadable) return body;
    counted = [...inQuery, ...plainValuesOf(body, part.paths)];
    return readingOf(part, counted);
  });
}

/** For a value that may be a decoy, while the true one is out of sight. */
function withAddress(reading: Reading, part: KeyPart, rule: ActiveRule): Reading {
  if (reading instanceof Unreadable) return reading;
  const values = [reading].flat();
  return isListed(rule, part, values[0]!) ? values : [...values, ''];
}

/** The value as most servers read it, by the name as it is written, and then every other. */
function readQuery(
  { context: { reader }, request }: Incoming,
  { name, paths }: FieldPart,
): readonly string[] | Unreadable {
  const target = reader.target(request);
  const queries = queriesOf(target);
  const found = [queries[0]?.get(name) ?? ''];
  // A rewrite may have put the key there, as from `/users/ann` to `/profile?user=ann`.
  const routed = reader.routedTarget?.(request) ?? target;
  for (const query of routed === target ? queries : [...queries, ...queriesOf(routed)]) {
    const values = valuesOf(query, paths);
    if (!isOnePlainValue(values)) return AMBIGUOUS;
    if (values[0] !== undefined && !found.includes(values[0])) found.push(values[0]);
  }
  return found;
}

/** The call to a language model that a request makes, or null if it spends no tokens. */
export function callOf(incoming: Incoming, rule: ActiveRule): Awaitable<LlmCall | Unreadable | null> {
  return andThen(incoming.call, (call) =>
    call === undefined && !incoming.isAnswered ? refuseUnparsed(incoming, 'reads prompts', rule) : (call ?? null),
  );
}

const isUnparsed = (body: unknown): boolean => body === undefined || typeof body === 'string';

const UNPARSED = new Unreadable(415, 'This request does not take a body of this content type.');
const warned = new WeakSet<ActiveRule>();

/** Any caller can send a type that no parser takes, so it is no error. The owner is told once, as a parser may be missing. */
function refuseUnparsed({ context }: Incoming, need: string, rule: ActiveRule): Unreadable {
  if (warned.has(rule)) return UNPARSED;
  warned.add(rule);
  const message =
    `Rule "${rule.name}" ${need}, so it refuses a body that no parser has read. If the route should take it, put ` +
    'its parser before the rate limit, such as express.json(), multer, or @fastify/multipart with attachFieldsToBody.';
  context.report('warn', { type: 'unparsed-body', rule: rule.name }, message);
  return UNPARSED;
}

function readField(body: unknown, incoming: Incoming, part: FieldPart): Reading {
  if (body instanceof Unreadable) return body;
  const inBody = valuesOf(body, part.paths);
  // Rails and Laravel merge the query with the body, and in Rails the query wins.
  const inQuery = readQuery(incoming, part);
  if (!isOnePlainValue(inBody) || inQuery instanceof Unreadable) return AMBIGUOUS;
  // An honest body may hold a link with such a parameter, so these are never a reason to refuse it.
  const asForm = valuesAsForm(body, part.name).filter(({ length }) => length <= LONGEST_FIELD);
  return readingOf(part, [inBody[0] ?? '', ...inQuery, ...asForm]);
}

const isOnePlainValue = (values: readonly FieldValue[]): values is readonly string[] =>
  values.length === 0 || (values.length === 1 && values[0] !== NOT_PLAIN);

function readingOf({ normalise }: KeyPart, values: readonly string[]): Reading {
  const usual = values[0] ?? '';
  if (values.some(({ length }) => length > LONGEST_FIELD)) return AMBIGUOUS;
  if (values.every((value) => value === usual)) return ownCopy(normalise(usual));
  return [...new Set(values.map(normalise))].filter((value, index) => index === 0 || value !== '').map(ownCopy);
}

/** One caller without a key may be anonymous. If nobody has had one, the guard probably runs before authentication. */
function watched({ context, isPreflight, isAnswered }: Incoming, { name, state }: ActiveRule, key: string): string {
  if (key !== '') state.hasHadKey = true;
  else if (!state.hasHadKey && !isPreflight && !isAnswered && ++state.keyless === KEYLESS_BEFORE_WARNING) {
    const message =
      `The key function of rule "${name}" has returned nothing for its first ${KEYLESS_BEFORE_WARNING} requests, so they ` +
      'were counted by address. If it reads the signed-in user, put the rate limit after your authentication.';
    context.report('warn', { type: 'missing-key', rule: name }, message);
  }
  return key;
}

/**
 * A function may fall back on the framework's `request.ip`, in which a caller can vary its port or the end of its IPv6
 * address. Other text stays as it is, since the id of a device can look like an address.
 */
function asOwnAddress(incoming: Incoming, key: string): string {
  const address = key.includes(':') ? parseAddress(key) : undefined;
  if (address === undefined) return key;
  const network = formatAddress(address, incoming.setup.policy.ipv6Prefix);
  return network === incoming.source?.key && !key.endsWith(network) ? network : key;
}

function returnedKey(value: unknown, rule: string): string {
  if (value === undefined || value === null) return '';
  if (['string', 'number', 'bigint'].includes(typeof value)) return `${value}`;
  // Database ids print as themselves. Other objects would all be one key, or may have come from the caller.
  const isId = typeof value === 'object' && !Array.isArray(value) && Object.getPrototypeOf(value) !== null;
  if (isId && !Object.hasOwn(value, 'toString') && !`${value}`.startsWith('[object ')) return `${value}`;
  throw new ConfigError(`The key function of rule "${rule}" must return text, a number or nothing.`, { option: 'by' });
}
