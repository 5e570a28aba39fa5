const USUAL = /^(?:(?:gzip|deflate|br|identity)(?:, ?|$))*$/;
const READABLE = /^\s*(?:(?:x-)?gzip|deflate|br)\s*(?:;|$)/i;

/** An `Accept-Encoding` with only the codings in which every Node can read refusals and usage, so without zstd. */
export function onlyReadable(accepted: string): string {
  if (USUAL.test(accepted)) return accepted;
  const readable = accepted.split(',').filter((coding) => READABLE.test(coding));
  return readable.join(',').trim() || 'identity';
}
