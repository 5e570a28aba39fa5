import { bytesOf } from '../../core/bodies.js';
import { editedFor, type Sink } from '../codings.js';
import { parseObject } from './request.js';

// A stream in OpenAI's shape reports its usage only if asked, in an event of its own. Code that did not ask for that event
// fails on its empty `choices`, so the guard both asks for it and takes it out again.

const EVENT_END = /(?<=\r\n\r\n|\n\n|\r\r)/;
const ENDS_EVENT = /(?:\r\n\r\n|\n\n|\r\r)$/;
const HAS_USAGE = /"usage"\s*:\s*\{/;
/** An event of usage is far shorter, so a longer one need not be held back. */
const LONGEST_HELD = 2 ** 16;

/** Passes an event stream on without its event of usage. It holds back only the start of an event that has not ended. */
export const withoutUsage = (sink: Sink, encoding: string | undefined): Sink =>
  editedFor(sink, encoding, removingUsage);

function removingUsage(sink: Sink): Sink {
  const decoder = new TextDecoder('utf-8', { ignoreBOM: true });
  let held = '';
  const pass = (events: string[]): void => {
    const text = events.filter((event) => !isOnlyUsage(event)).join('');
    if (text !== '') sink.write(bytesOf(text));
  };
  return {
    write(piece) {
      const text = held + decoder.decode(piece, { stream: true });
      const endsEvent = ENDS_EVENT.test(text.slice(-4));
      const events = endsEvent && !HAS_USAGE.test(text) ? [text] : text.split(EVENT_END);
      held = endsEvent || events.at(-1)!.length > LONGEST_HELD ? '' : events.pop()!;
      pass(events);
    },
    end(isWhole) {
      pass([held]);
      sink.end(isWhole);
    },
  };
}

/** Some servers put the usage into the last event with content, which must stay. */
function isOnlyUsage(event: string): boolean {
  if (!HAS_USAGE.test(event)) return false;
  const data = parseObject(event.slice(event.indexOf('{')));
  const saysNothing = ({ delta, text, finish_reason: reason }: Record<string, unknown>): boolean =>
    !text && !reason && Object.values(Object(delta)).every((value) => !value);
  return data !== undefined && !data.error && [data.choices ?? []].flat().map(Object).every(saysNothing);
}
