import { MINUTE } from '../../core/time/duration.js';
import type { ParsedPolicy } from '../../guard/policy/parse-policy.js';
import { formatAddress, parseAddress } from '../../rules/address.js';
import { isPrivate } from '../../rules/proxy-trust.js';
import { type Callers, mostlyAddresses } from './callers.js';
import { OTHER_TEXT } from './formats/loose-format.js';
import type { Traffic } from './traffic.js';

const MOST_PROXIES = 20;
/** One or two addresses in that place may be the server's own. */
const FEWEST_ORIGINS = 3;

/** Spreadsheets drop the seconds when they save a time. */
export function lacksSeconds({ times }: Traffic): boolean {
  return times.length >= 10 && times.every((time) => time % MINUTE === 0);
}

/** What about the logs could make a report mislead. `setting` is where the user names proxies. */
export function notesOnLogs(
  traffic: Traffic,
  formats: readonly string[],
  addresses: Callers | undefined,
  { trust, ipv6Prefix }: ParsedPolicy,
  setting: string,
): string[] {
  const notes = [];
  if (lacksSeconds(traffic)) {
    notes.push('Every time is a whole minute, so the requests of each minute look as if they came at once.');
  }
  if (formats.length > 1 && formats.includes(OTHER_TEXT)) {
    notes.push('The logs mix formats. A request that both a proxy and the application logged may count twice.');
  }
  if (addresses && !mostlyAddresses(traffic.chains.texts)) {
    notes.push('Most clients do not look like addresses. If the wrong field was read, name one: --field client=NAME.');
  }
  const remedy = `${trust ? 'add them to' : 'name them with'} ${setting}`;
  if (addresses && trust && lacksForwarding(traffic)) {
    notes.push(
      `The logs name no forwarded addresses, so ${setting} has no effect on this report. If the logged addresses are your proxies', have the server log X-Forwarded-For, or name its field: --field forwarded=NAME.`,
    );
  } else if (addresses && isMostlyForwarded(traffic, addresses, ipv6Prefix)) {
    notes.push(
      `Most requests were forwarded for other addresses, so the clients here are probably proxies or a CDN. If so, ${remedy}.`,
    );
  } else if (addresses && isMostlyPrivate(addresses)) {
    notes.push(
      `Most requests come from a few private addresses. If those are your proxies and the logs have X-Forwarded-For, ${remedy}.`,
    );
  }
  return notes;
}

function lacksForwarding({ origins, chains }: Traffic): boolean {
  return !origins.some(Boolean) && !chains.texts.some((chain) => chain.includes(','));
}

/** A CDN's addresses are many and public, so only the forwarding header shows that they are not the callers'. */
function isMostlyForwarded({ origins }: Traffic, { ids, texts }: Callers, ipv6Prefix: number): boolean {
  const hidden = origins.filter((origin, row) => {
    const address = parseAddress(origin);
    return address !== undefined && !isPrivate(address, 0) && formatAddress(address, ipv6Prefix) !== texts[ids[row]!];
  });
  return hidden.length > origins.length / 2 && new Set(hidden).size >= FEWEST_ORIGINS;
}

function isMostlyPrivate({ ids, texts }: Callers): boolean {
  if (texts.length > MOST_PROXIES) return false;
  const privateIds = texts.map((text) => isPrivate(parseAddress(text.replace(/\/\d+$/, '')), 0));
  return ids.reduce((count, id) => count + Number(privateIds[id]), 0) > ids.length / 2;
}
