import { createParser } from 'eventsource-parser';
import { textOf } from '../../core/bodies.js';
import { asPrompt, COUNTS, type Counts, type Usage, usageOf } from './counts.js';
import { failsAfterEvents, isFailure, isFailureWithStatus } from './failures.js';
import { countsIn, shortened } from './find-counts.js';
import { parseObject } from './request.js';
import { LONGEST_SEARCHES, searchesIn, withSearches } from './searches.js';

/** Finds the usage in an answer that is fed to it in chunks, decoded. It keeps little, however long the answer is. */
export interface UsageReader {
  /** Keeps no hold on the chunk, and never throws. */
  write(chunk: Uint8Array): void;
  /** The answer has ended in good order. Some servers leave out the blank line after a stream's last event. */
  end(): void;
  /** What the answer has reported so far. */
  read(): Usage | undefined;
  /** Whether that is only what a stream says before or while the model writes, so that the final counts are still due. */
  isInterim(): boolean;
  /** Whether a stream has given its counts after the model finished, so that they hold even if it then breaks. */
  isFinal(): boolean;
  /** If an answer's last word is an error, about how many tokens of text came before. */
  failedAfter(): number | undefined;
}

/** This much of the end of a JSON answer is kept as it is, so that no usage is cut in two. */
const TAIL_BYTES = 64 * 1024;
/** An error that follows a stream's events is shorter than this, in characters. */
const LONGEST_ERROR = 8192;
/** A stream with a longer event, in characters, is read no further. The last event may repeat a generated image. */
const LONGEST_EVENT = 32 * 2 ** 20;

/** `answers` is how many the call asked for. The model has finished when all of them have. */
export function usageReader(isEventStream: boolean, answers = 1): UsageReader {
  return isEventStream ? eventStreamReader(answers) : jsonReader(answers);
}

function jsonReader(answers: number): UsageReader {
  let tail = '';
  let searches = 0;
  return {
    write(chunk) {
      // A character that is cut in two is lost, and none of those is part of a count.
      // Embeddings are long and hold no searches, so only their end is decoded, unless their usage comes first.
      const skipsAhead = answers === 0 && chunk.length > TAIL_BYTES && !beginsWithUsage(tail, chunk);
      const text = textOf(skipsAhead ? chunk.subarray(-TAIL_BYTES) : chunk);
      const overlap = tail.slice(-LONGEST_SEARCHES);
      searches += searchesIn(overlap + text) - searchesIn(overlap);
      tail += text;
      if (tail.length > 2 * TAIL_BYTES) tail = shortened(tail, TAIL_BYTES);
    },
    end() {},
    read: () => usageOf(answers === 0 ? asPrompt(countsIn(tail)) : withSearches(countsIn(tail) ?? {}, searches)),
    isInterim: () => false,
    isFinal: () => false,
    failedAfter: () => (isFailureWithStatus(tail) ? 0 : undefined),
  };
}

const beginsWithUsage = (before: string, chunk: Uint8Array): boolean =>
  `${before}${textOf(chunk.subarray(0, TAIL_BYTES))}`.includes('"usage');

/** Streamed counts are running totals, and an event may leave some out, null or 0. So each count's latest value holds. */
function eventStreamReader(answers: number): UsageReader {
  const counts: Counts = {};
  const decoder = new TextDecoder();
  let [isTooLong, hasFailed, isReportedAtEnd, hasEnded] = [false, false, false, false];
  let unfinished = Math.max(1, answers);
  let lastReport = '';
  let [characters, searches] = [0, 0];
  let tail = '\n';
  const parser = createParser({
    maxBufferSize: LONGEST_EVENT,
    onError({ type }) {
      isTooLong ||= type === 'max-buffer-size-exceeded';
    },
    onEvent({ data }) {
      // Half an event may say that the model has finished, and lack the final counts.
      if (hasEnded && data !== '[DONE]' && parseObject(data) === undefined) return;
      hasFailed = (hasFailed && data === '[DONE]') || isFailure(data);
      unfinished = data.startsWith('[DONE]') ? 0 : unfinished - (data.match(FINISH)?.length ?? 0);
      characters += charactersIn(data);
      const reported = countsIn(data);
      if (reported === undefined) return;
      for (const name of COUNTS) counts[name] = reported[name] || (counts[name] ?? reported[name]);
      searches = Math.max(searches, searchesIn(data));
      lastReport = data;
      isReportedAtEnd = unfinished <= 0;
    },
  });
  const isInterim = (): boolean => PROGRESS.test(lastReport) || (unfinished > 0 && PIECE.test(lastReport));
  return {
    write(chunk) {
      if (isTooLong) return;
      const text = decoder.decode(chunk, { stream: true });
      parser.feed(text);
      tail += text;
      if (tail.length > 2 * LONGEST_ERROR) tail = tail.slice(-LONGEST_ERROR);
    },
    end() {
      hasEnded = true;
      if (!isTooLong) parser.feed('\n\n');
    },
    read: () => (isTooLong ? undefined : usageOf(withSearches(counts, searches))),
    isInterim,
    isFinal: () => isReportedAtEnd && !isInterim(),
    failedAfter: () =>
      !isTooLong && (hasFailed || failsAfterEvents(tail)) ? Math.ceil(characters / CHARACTERS_PER_TOKEN) : undefined,
  };
}

/** The events of Anthropic, of Responses and of Gemini's Interactions that may hold counts and are never the last. */
const PROGRESS =
  /"(?:event_)?type"\s*:\s*"(?:message_start|response\.(?!completed|incomplete|failed|done)[\w.]+|interaction\.(?:created|queued|in_progress)|step\.\w+)"/;
/** Gemini, and some of OpenAI's imitators, give their counts so far with each piece of an answer. */
const PIECE = /"(?:choices|candidates)"\s*:\s*\[\s*\{/;
/** Stands once for each answer that the model has finished. */
const FINISH =
  /"finish(?:_r|R)eason"\s*:\s*"\w|"delta"\s*:\s*\{\s*"stop_reason"\s*:\s*"\w|"(?:response|interaction)\.(?:completed|incomplete)"/g;
const WRITTEN =
  /"(?:content|text|thinking|partial_json|arguments|delta|reasoning_content)"\s*:\s*"((?:[^"\\]+|\\.){0,9999})/g;
/** Fewer than in English prose, since code and other languages have fewer. */
const CHARACTERS_PER_TOKEN = 3;

/** Of what the model has written in an event. */
function charactersIn(data: string): number {
  let count = 0;
  for (let found = WRITTEN.exec(data); found; found = WRITTEN.exec(data)) count += found[1]!.length;
  return count;
}
