import type { ServerResponse } from 'node:http';
import type { Verdict } from '../guard/types.js';
import { EXPOSE_HEADERS } from '../wire/write-headers.js';
import { PROBLEM_HEADERS, type ProblemStatus, writeProblem } from '../wire/write-problem.js';

/** Why the gateway itself cannot serve a request. */
export interface Problem {
  status: ProblemStatus;
  detail: string;
}

export const limitHeaders = ({ headers, exposed }: Verdict): readonly string[] =>
  exposed === undefined ? headers : [...headers, EXPOSE_HEADERS, exposed];

export function send(response: ServerResponse, status: number, headers: readonly string[], body: string): void {
  response.writeHead(status, [...headers, 'Content-Length', `${Buffer.byteLength(body)}`]).end(body);
}

/** Answers with an RFC 9457 problem. */
export function sendProblem(
  response: ServerResponse,
  { status, detail }: Problem,
  headers: readonly string[] = [],
): void {
  send(response, status, [...headers, ...PROBLEM_HEADERS], writeProblem(status, detail));
}
