import { parseRoutes, type Route } from '../../rules/route.js';
import { RouteMatcher } from '../../rules/route-matcher.js';
import type { LlmCall } from '../../wire/llm/call.js';
import { Unreadable } from '../reader.js';
import type { Incoming } from '../resolve/incoming.js';

/** A POST to a path that ends so starts work that outlasts its answer, or gets a key with which the caller reaches the provider itself. */
const JOBS = [
  ...['/batches', '/batchPredictionJobs', ':batchGenerateContent', ':asyncBatchEmbedContent'],
  ...['/fine_tuning/jobs', '/tuningJobs', '/evals/:id/runs', '/auth_tokens', '/chatkit/sessions'],
  ...['/realtime/calls', '/realtime/sessions', '/realtime/transcription_sessions', '/client_secrets'],
  ...['/v1/videos', '/videos/edits', '/videos/extensions', '/videos/:id/remix', ':predictLongRunning'],
  ...['/v1/sessions', '/v1/sessions/:id/events', '/v1/deployments', '/v1/deployments/:id/run', '/v1/dreams'],
];
/** A run of OpenAI's Assistants goes on in the background too, unless it is streamed. */
const RUNS = ['/threads/runs', '/threads/:id/runs', '/submit_tool_outputs'];

export const UNMETERED: Unreadable = new Unreadable(
  400,
  'Batches, sessions, hosted agents, fine-tuning, evals, videos and background calls without "stream": true ' +
    'cannot be used here. The answer to such a request does not say what it costs.',
);

const endingIn = (ends: readonly string[]): Route[] =>
  ends.flatMap((end) => parseRoutes(end.startsWith('/') ? [end, `/*${end}`] : `/*${end}`, 'match'));

let matcher: RouteMatcher<{ routes: Route[]; mayStream: boolean }> | undefined;

/** Whether a request could spend a budget without an answer that tells how much. */
export function escapesMeter(incoming: Incoming, call: LlmCall | null): boolean {
  if (call?.isDeferred) return true;
  const { context, request } = incoming;
  const method = context.reader.method(request);
  if (method !== 'POST') return /websocket/i.test(incoming.header('upgrade') ?? '');
  matcher ??= new RouteMatcher([
    { routes: endingIn(JOBS), mayStream: false },
    { routes: endingIn(RUNS), mayStream: true },
  ]);
  return matcher.match(method, context.reader.target(request)).some(({ mayStream }) => !(mayStream && call?.isStream));
}
