import { createParser } from 'eventsource-parser';
import { decodedFor, type Sink } from '../../wire/codings.js';

/** What servers send only to keep a connection open: an event so named, or one whose data says no more. */
const PING = /^\s*(?:\{\s*"(?:type|event)"\s*:\s*")?(?:ping|keep[-_]?alive|heartbeat)(?:"|\s*$)/i;
/** No ping has so many characters, so no more of an event is kept. */
const LONGEST_PING = 4096;

/** Takes an event stream as it is sent, and calls back when it brings more than comments and pings. */
export function watchProgress(encoding: string | undefined, moved: () => void): Sink {
  const decoder = new TextDecoder();
  let isTooLong = false;
  const parser = createParser({
    maxBufferSize: LONGEST_PING,
    onError({ type }) {
      isTooLong ||= type === 'max-buffer-size-exceeded';
    },
    onEvent({ event = '', data }) {
      if (data !== '' && !PING.test(event) && !PING.test(data)) moved();
    },
  });
  const events: Sink = {
    write(piece) {
      parser.feed(decoder.decode(piece, { stream: true }));
      if (!isTooLong) return;
      isTooLong = false;
      parser.reset();
      moved();
    },
    end() {},
  };
  return decodedFor(events, encoding);
}
