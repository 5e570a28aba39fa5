import type { Decision } from '../limits/decision.js';
import type { LlmCall } from '../wire/llm/call.js';
import type { Outcome } from './types.js';

export interface Refusal {
  readonly outcome: Outcome;
  readonly status: number;
  /** JSON text: an RFC 9457 problem, or the error of an LLM provider. */
  readonly body: string;
  readonly contentType: string;
  readonly decision: Decision;
}

/** What one rule made of a request. */
export interface RuleResult {
  readonly rule: { readonly name: string; readonly shadow: boolean };
  /** The plan's name; `default` for the rule's own limit, and `custom` for a limit of this caller's own. */
  readonly plan: string;
  /** Undefined if the request was refused on other grounds, and so was not charged here. */
  readonly outcome: Outcome | undefined;
}

/** How the application has begun to answer. */
export interface AnswerHead {
  readonly status: number;
  /** `name` is in lower case. Reliable only if the follow-up `readsAnswer` or has a `watcher`. */
  header(name: string): string | undefined;
}

export const isEventStream = (head: AnswerHead): boolean =>
  /^text\/event-stream/i.test(head.header('content-type') ?? '');

/** Whether an answer holds an event of usage that its caller did not ask for, and has not promised its length. */
export const hidesUsage = ({ call }: FollowUp, head: AnswerHead): boolean =>
  call?.lacksUsage === true && isEventStream(head) && head.header('content-length') === undefined;

/** How the application answered. */
export interface Answer extends AnswerHead {
  /** The bytes of its body. Known only if the follow-up `readsAnswer`. */
  readonly length: number;
}

/** An answer of which only the status is known. */
export const bareAnswer = (status: number): Answer => ({ status, header: () => undefined, length: 0 });

/** Sees an answer on its way to the caller. */
export interface AnswerWatcher {
  /** Call it once, before any of the body. Say `hasCallerLeft` where that can have made the handler abort its work. */
  begun(head: AnswerHead, hasCallerLeft?: boolean): void;
  /** Keeps no hold on the piece. */
  wrote(piece: Uint8Array | string): void;
  /** The body is whole. Call it before the caller can know, so that its next request finds this one settled. */
  finished?(hasCallerLeft?: boolean): void;
}

/** What the guard needs to hear about a request that it has admitted. Each method acts once. */
export interface FollowUp {
  /** Whether the answer's headers and length matter, and not only its status. */
  readonly readsAnswer: boolean;
  /** Whether its status may earn a refund or judges a key, which should not wait for the end of a long answer. */
  readonly needsStatus: boolean;
  /** Whether a key counts as a bad one unless there is an answer. */
  readonly hasNewKeys: boolean;
  /** Whether the request counts as in flight until `ended`. */
  readonly holdsSlot: boolean;
  /** Set if the answer matters as it is written. */
  readonly watcher: AnswerWatcher | undefined;
  /** Whether the answer sets the cost, so that it is worth waiting for when the caller has left. */
  readonly isMetered: boolean;
  /** Set if the cost is in the answer's body. */
  readonly call: LlmCall | undefined;
  /** Set if the call has no cap, and a quota could not bear its answer being longer than this. */
  readonly cap: number | undefined;
  /** Call it with nothing if the caller left before there was an answer. With `staysPaid`, the answer only judges keys. */
  answered(answer: Answer | undefined, staysPaid?: boolean): void;
  /** After `answered` with nothing: the application has answered all the same. */
  answeredLate(status: number): void;
  /** In place of `answered`: the request goes on to an application whose answer the guard will not see. */
  handedOn(): void;
  /** `ended` then asks for work that goes on after the answer, and waits for it for up to `timeout`. It must not reject. */
  lastsFor(unfinished: () => Promise<unknown> | undefined): void;
  /** The work is over, however it ended. */
  ended(): void;
  /** The caller has left and the work may go on. It is taken to be over after `timeout`, unless `ended` comes first. */
  endAtTimeout(): void;
  /** Calls back after `timeout`, and returns what cancels that. */
  afterTimeout(callback: () => void): () => void;
  /**
   * The upload was cut off, which stops most handlers but not all. Says whether the work may be taken to be over. Each
   * yes is rationed, so that cutting uploads off cannot pile work up.
   */
  mayEndEarly(): boolean;
}

/** The guard's answer, for an adapter to carry out. */
export interface Verdict {
  /** Names and values by turns. A refusal's include `Retry-After` and `Cache-Control`. */
  readonly headers: readonly string[];
  /** For a request from another origin: the names to add to `Access-Control-Expose-Headers`. */
  readonly exposed: string | undefined;
  /** If set, answer with it and do not run the handler. */
  readonly refusal: Refusal | undefined;
  readonly followUp: FollowUp | undefined;
  /** One for each rule that applied. */
  readonly results: readonly RuleResult[];
  /** Whether rules were left out because the reader `defers`. */
  readonly isPartial?: boolean;
}

/** Is called as a check begins. What it returns hears the verdict, with the state of the tightest limit. */
export type CheckTracer = () => ((verdict: Verdict, decision: Decision | undefined) => void) | undefined;
