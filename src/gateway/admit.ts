import type { ServerResponse } from 'node:http';
import { isRepeated, nodeReader } from '../adapters/node-http.js';
import type { Guard } from '../guard/guard.js';
import type { RequestReader, Verdict } from '../guard/types.js';
import { namedIn } from './headers.js';
import type { GatewayRequest } from './listener.js';
import { sendProblem } from './reply.js';

export type GatewayGuard = Guard<GatewayRequest, ServerResponse>;

export const gatewayReader: RequestReader<GatewayRequest, ServerResponse> = {
  method: nodeReader.method,
  target: (request) => request.url!,
  header: nodeReader.header,
  // A key that `Connection` names never reaches the upstream, so nothing would show it to be invented.
  isRepeated: (request, name) => isRepeated(request, name) || namedIn(request.headers.connection)?.has(name) === true,
  peer: nodeReader.peer,
  body: (request) => request.fields,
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
      afterWait(request, response, verdict, carryOut).catch((error) => fail(guard, response, error));
    } else carryOut(request, response, verdict);
  } catch (error) {
    fail(guard, response, error);
  }
}

async function afterWait(
  request: GatewayRequest,
  response: ServerResponse,
  pending: Promise<Verdict>,
  carryOut: CarryOut,
): Promise<void> {
  // Time in a rule's queue is nobody's silence.
  const { timeout = 0 } = request.socket;
  request.socket.setTimeout(0);
  const verdict = await pending;
  request.socket.setTimeout(timeout);
  if (!response.destroyed && !request.socket.destroyed) return carryOut(request, response, verdict);
  verdict.answered?.(undefined);
  verdict.ended?.();
}

function fail(guard: GatewayGuard, response: ServerResponse, error: unknown): void {
  guard.failed(error);
  if (response.headersSent) response.destroy();
  else sendProblem(response, { status: 500, detail: 'The rate limit could not be checked.' });
}
