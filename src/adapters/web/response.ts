import type { Awaitable } from '../../core/async/awaitable.js';
import { cloneOf, readUpTo } from '../../core/bodies.js';
import { SECOND } from '../../core/time/duration.js';
import { LONGEST_PREFLIGHT_ANSWER } from '../../guard/decide/preflights.js';
import { type Answer, type AnswerHead, bareAnswer, type FollowUp, type Verdict } from '../../guard/verdict.js';
import { EXPOSE_HEADERS, mergeExposed } from '../../wire/write-headers.js';
import { addToHandshakeAnswer } from '../node/headers.js';
import { meteredStream, onceLeft } from './metered-stream.js';
import { connectionFollower, handshakeSocketOf, leavingSignal, type RuntimeInfo } from './runtime.js';

/** Marks a request with the verdict of the last guard that it passed. */
const LATEST = Symbol('ratepact.latest');

/**
 * Gets the response from `answer`, adds the verdict's headers, and tells the guard how and when it ended.
 * `outlive` is given the work that must go on if the caller leaves.
 */
export async function carryOut(
  verdict: Verdict,
  request: Request,
  info: RuntimeInfo | undefined,
  answer: () => Awaitable<Response>,
  outlive: (work: Promise<unknown>) => void,
): Promise<Response> {
  const { followUp } = verdict;
  const marked = request as Request & { [LATEST]?: Verdict };
  marked[LATEST] = verdict;
  const refusedSocket = verdict.refusal && handshakeSocketOf(info);
  if (refusedSocket) addToHandshakeAnswer(refusedSocket, verdict);
  const left = followUp && leavingSignal(request, info);
  if (followUp?.holdsSlot) onceLeft(left!, () => followUp.endAtTimeout());
  const followConnection = followUp && connectionFollower(request, info);
  let hasBegun = false;
  // Passing a response on can fail too, as when its body has been read already.
  try {
    let response = await answer();
    const isConnected = followConnection?.(followUp!);
    // Bun's handlers return nothing after an upgrade, and elsewhere such a response cannot be copied.
    if (response === undefined || response.status < 200) {
      if (isConnected) return response;
      followUp?.answered(left!.aborted ? undefined : bareAnswer(response?.status ?? 101));
      followUp?.ended();
      return response;
    }
    response = withHeaders(response, verdict, marked[LATEST] === verdict);
    if (followUp === undefined || isConnected) return response;
    if (followUp.readsAnswer || followUp.holdsSlot || followUp.watcher) response = withOpenBody(response);
    const head = headOf(response);
    hasBegun = true;
    followUp.watcher?.begun(head, left!.aborted);
    if (isHandedOn(head)) followUp.handedOn();
    else if (left!.aborted) followUp.answered(undefined);
    else followUp.answered(followUp.readsAnswer ? await readAnswer(response) : bareAnswer(response.status));
    if (left!.aborted && !isHandedOn(head)) followUp.answeredLate(response.status);
    if (followUp.call && response.body) {
      const { stream, ended } = meteredStream(response.body.getReader(), head, followUp, left!);
      outlive(ended);
      return new Response(stream, response);
    }
    // Nothing reads the body of an answer to HEAD.
    if ((followUp.holdsSlot || followUp.watcher) && request.method !== 'HEAD' && response.body)
      return endingWithBody(response, followUp, left!);
    followUp.watcher?.finished?.();
    followUp.ended();
    return response;
  } catch (error) {
    if (!hasBegun) followUp?.watcher?.begun(bareAnswer(500), left!.aborted);
    followUp?.answered(bareAnswer(500));
    followUp?.ended();
    throw error;
  }
}

/**
 * The same response, safe to take the body from. That of `@hono/node-server` forgets the headers that were set on it,
 * by the handler as by the guard, when its body is first looked at.
 */
export function withOpenBody(response: Response): Response {
  const { headers, body, status, statusText } = response;
  return response.headers === headers ? response : new Response(body, { status, statusText, headers });
}

export const headOf = ({ status, headers }: Response): AnswerHead => ({
  status,
  header: (name) => headers.get(name) ?? undefined,
});

/** With such a response, a Next.js proxy lets the request go on. Its 200 says nothing of how the route will answer. */
const isHandedOn = ({ header }: AnswerHead): boolean =>
  (header('x-middleware-next') ?? header('x-middleware-rewrite')) !== undefined;

/** Reads no more of the body than the guard can care about. */
async function readAnswer(response: Response): Promise<Answer> {
  const { bytes, whole } = await readUpTo(cloneOf(response).body, LONGEST_PREFLIGHT_ANSWER, SECOND);
  return { ...headOf(response), length: whole ? bytes.length : Infinity };
}

/** By shape, since servers and frameworks bring `Response` classes of their own. */
export function isResponse(value: unknown): value is Response {
  return typeof (value as Response | undefined)?.headers?.get === 'function';
}

function withHeaders(response: Response, { headers, exposed }: Verdict, isInnermost: boolean): Response {
  const write = (target: Response): Response => {
    const written = target.headers;
    for (let index = 0; index < headers.length; index += 2) {
      const name = headers[index]!;
      // A guard further in has had the last word on the limits.
      if (isInnermost || !written.has(name)) written.set(name, headers[index + 1]!);
    }
    if (exposed !== undefined) written.set(EXPOSE_HEADERS, mergeExposed(written.get(EXPOSE_HEADERS), exposed));
    return target;
  };
  try {
    return write(response);
  } catch {
    // The headers of a redirect, or of what `fetch` returned, cannot be changed.
    return write(new Response(response.body, response));
  }
}

let dropped: FinalizationRegistry<() => void> | undefined;

/** Ends the work when the body has been sent, has failed, was cancelled or is collected unread, or the caller leaves. */
function endingWithBody(response: Response, followUp: FollowUp, left: AbortSignal): Response {
  const ended = followUp.ended.bind(followUp);
  onceLeft(left, ended);
  // Reading one chunk ahead ends a body that is complete already, whether or not anyone reads it.
  const { readable, writable } = new TransformStream<Uint8Array, Uint8Array>(
    {
      transform(piece, controller) {
        followUp.watcher?.wrote(piece);
        controller.enqueue(piece);
      },
    },
    undefined,
    {
      highWaterMark: 1,
    },
  );
  response.body!.pipeTo(writable).then(ended, ended);
  if ('FinalizationRegistry' in globalThis) dropped ??= new FinalizationRegistry((end) => end());
  dropped?.register(readable, ended);
  return new Response(readable, response);
}
