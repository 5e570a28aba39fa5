import type { ServerResponse } from 'node:http';
import { hasArrived, isAmbiguous, nodeReader } from '../adapters/node/reader.js';
import type { Guard } from '../guard/guard.js';
import type { RequestReader } from '../guard/reader.js';
import type { Verdict } from '../guard/verdict.js';
import { namedIn } from '../server/forwarding/headers.js';
import { sendProblem } from '../server/reply.js';
import { EXPOSE_HEADERS } from '../wire/write-headers.js';
import { NOT_CHECKED } from '../wire/write-problem.js';
import type { GatewayRequest } from './request.js';

export type GatewayGuard = Guard<GatewayRequest, ServerResponse>;

/** Reads all but the body, which a gateway that only decides never sees. */
export const headReader: RequestReader<GatewayRequest, ServerResponse> = {
  isOutsideApplication: true,
  method: nodeReader.method,
  target: (request) => request.url!,
  header: nodeReader.header,
  // A key that `Connection` names never reaches the upstream, so nothing would show it to be invented.
  isAmbiguous: (request, name) => isAmbiguous(request, name) || namedIn(request.headers.connection)?.has(name) === true,
  peer: nodeReader.peer,
  hasArrived,
  body: () => null,
  signal: nodeReader.signal,
};

type CarryOut = (request: GatewayRequest, response: ServerResponse, verdict: Verdict) => void;

/** Asks the guard, and has its verdict carried out if the caller is still there. A failure is a 500, never a pass. */
export function admit(
  guard: GatewayGuard,
  request: GatewayRequest,
  response: ServerResponse,
  carryOut: CarryOut,
): void {
  try {
    const verdict = guard.check(request, response);
    if (verdict instanceof Promise) {
      afterWait(guard, request, response, verdict, carryOut).catch((error) => fail(guard, response, error));
    } else carryOut(request, response, verdict);
  } catch (error) {
    fail(guard, response, error);
  }
}

async function afterWait(
  guard: GatewayGuard,
  request: GatewayRequest,
  response: ServerResponse,
  pending: Promise<Verdict>,
  carryOut: CarryOut,
): Promise<void> {
  const { socket } = request;
  // Time in a rule's queue is nobody's silence. Without a listener, Node would close the connection for it.
  const onTimeout = (): void => {};
  response.on('timeout', onTimeout);
  const verdict = await pending.finally(() => response.off('timeout', onTimeout));
  socket.setTimeout(socket.timeout ?? 0);
  if (!response.destroyed && !socket.destroyed) return carryOut(request, response, verdict);
  withdraw(guard, request, verdict);
}

/** For an admitted request that never reached the upstream. It is charged nothing, and proves nothing about its key. */
export function withdraw(guard: GatewayGuard, request: GatewayRequest, { followUp }: Verdict): void {
  guard.controls.refund(request).catch(guard.failed);
  followUp?.ended();
}

/** With the type of a refusal's body. */
export function limitHeaders({ headers, exposed, refusal }: Verdict): readonly string[] {
  const own = exposed === undefined ? headers : [...headers, EXPOSE_HEADERS, exposed];
  return refusal === undefined ? own : [...own, 'Content-Type', refusal.contentType];
}

function fail(guard: GatewayGuard, response: ServerResponse, error: unknown): void {
  guard.failed(error);
  if (response.headersSent) response.destroy();
  else sendProblem(response, { status: 500, detail: NOT_CHECKED });
}
