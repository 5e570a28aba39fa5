import { json, text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import { serve } from '../../../test/support/serve.js';
import { all, setUp } from '../../../test/support/workflows.js';
import { createBatcher } from '../batch/batcher.js';
import { runWorkflow } from '../workflow.js';
import { googleBatch } from './google.js';
import { salesforceComposite } from './salesforce.js';

const hurried = { now: Date.now, setTimer: (callback) => clearImmediate.bind(null, setImmediate(callback)) };

async function outcomes(send, items) {
  const settled = await Promise.allSettled(items.map(createBatcher({ send, clock: hurried }).add));
  return settled.map((outcome) => outcome.value ?? outcome.reason);
}

describe('Salesforce Composite', () => {
  /** Refuses the whole call for any breach of the documented format, as Salesforce does. */
  async function salesforce(answer = (call) => ({ httpStatusCode: 200, body: call })) {
    const batches = [];
    const origin = await serve(async (request, response) => {
      const { allOrNone, compositeRequest: calls } = await json(request);
      const isSound =
        request.url === '/services/data/v62.0/composite' &&
        request.headers['content-type'] === 'application/json' &&
        allOrNone === false &&
        calls.length <= 25 &&
        calls.filter(({ url }) => /\/(query|queryAll|composite\/sobjects)\b/.test(url)).length <= 5 &&
        new Set(calls.map(({ referenceId }) => referenceId)).size === calls.length &&
        calls.every(
          ({ method, url, referenceId, httpHeaders = {} }) =>
            /^(GET|POST|PUT|PATCH|DELETE)$/.test(method) &&
            /^\/services\/data\/v\d\d\.\d\//.test(url) &&
            /^[a-z\d]\w*$/i.test(referenceId) &&
            !Object.keys(httpHeaders).some((name) => /^(accept|authorization|content-type)$/i.test(name)),
        );
      if (!isSound) return void response.writeHead(400).end('[{"errorCode":"JSON_PARSER_ERROR"}]');
      batches.push(calls.length);
      const results = calls.map((call) => ({ referenceId: call.referenceId, httpHeaders: {}, ...answer(call) }));
      response.end(JSON.stringify({ compositeResponse: results.reverse() }));
    });
    return { batches, send: salesforceComposite({ fetch, url: `${origin}/services/data/v62.0/composite` }) };
  }

  test('sends 25 subrequests a call, and gives each caller its own answer', async () => {
    const { batches, send } = await salesforce();
    const items = Array.from({ length: 60 }, (_, id) => ({
      method: 'patch',
      url: `sobjects/Contact/${id}`,
      body: { id },
    }));
    const answers = await outcomes(send, items);
    expect(answers.map(({ body }) => body.body)).toEqual(items.map(({ body }) => body));
    expect(answers[3].body.url).toBe('/services/data/v62.0/sobjects/Contact/3');
    expect(batches.sort()).toEqual([10, 25, 25]);
    expect(() => createBatcher({ send, size: 50 })).toThrow('at most 25');
  });

  test('sends five queries a call', async () => {
    const { batches, send } = await salesforce();
    await outcomes(send, Array(7).fill({ url: 'query?q=SELECT+Id+FROM+Account' }));
    expect(batches.sort()).toEqual([2, 5]);
  });

  test('fails an unsound or refused item alone, and resends a throttled one', async () => {
    let isThrottled = true;
    const { batches, send } = await salesforce(({ url }) => {
      if (url.endsWith('bad')) return { httpStatusCode: 400, body: [{ errorCode: 'INVALID_FIELD' }] };
      if (!url.endsWith('busy') || !isThrottled) return { httpStatusCode: 204, body: null };
      isThrottled = false;
      return { httpStatusCode: 403, body: [{ errorCode: 'REQUEST_LIMIT_EXCEEDED' }] };
    });
    const unsound = [{ url: 'a', headers: { Accept: 'x' } }, { url: 'a b' }, { url: 'a', body: 1n }, null];
    expect(await outcomes(send, [{ url: 'ok' }, { url: 'bad' }, { url: 'busy' }, ...unsound])).toMatchObject([
      { status: 204 },
      { name: 'BatchError', status: 400, body: [{ errorCode: 'INVALID_FIELD' }] },
      { status: 204 },
      ...unsound.map(() => expect.any(Error)),
    ]);
    expect(batches).toEqual([3, 1]);
  });

  test('stops a run at a daily limit that refuses the items of a batch, and resends none', async () => {
    const body = [{ errorCode: 'REQUEST_LIMIT_EXCEEDED', message: 'TotalRequests Limit exceeded.' }];
    const { batches, send } = await salesforce(() => ({ httpStatusCode: 403, body }));
    const { add } = createBatcher({ send, clock: hurried });
    const workflow = (id, step) => step('read', () => add({ url: `sobjects/Contact/${id}` }));
    const ids = Array.from({ length: 100 }, (_, id) => id);
    const results = await all(runWorkflow(ids, workflow, setUp({ id: String }).options));
    expect(results.some(({ stopped }) => stopped?.cause === 'quota')).toBe(true);
    expect(batches.reduce((sum, size) => sum + size)).toBeLessThan(20);
  });
});

describe('Google batch', () => {
  const PART =
    /^\r\nContent-Type: application\/http\r\nContent-ID: <(.+)>\r\n\r\n([A-Z]+) (\/\S*) HTTP\/1\.1\r\n((?:.+: .+\r\n)*)\r\n(.*)\r\n$/;

  async function google(answer, { ids = true } = {}) {
    const origin = await serve(async (request, response) => {
      const boundary = /^multipart\/mixed; boundary=([\w-]{1,70})$/.exec(request.headers['content-type'])?.[1];
      const pieces = (await text(request)).split(`--${boundary}`);
      const parts = pieces.slice(1, -1).map((part) => PART.exec(part));
      const lengthOf = (fields) => Number(/content-length: (\d+)/.exec(fields)?.[1] ?? 0);
      const isSound =
        pieces.at(-1) === '--\r\n' && parts.every((part) => part && lengthOf(part[4]) === Buffer.byteLength(part[5]));
      if (!isSound) return void response.writeHead(400).end();
      const replies = parts.flatMap(([, id, method, path, , body]) => {
        const reply = answer({ method, path, body });
        const contentId = ids ? `Content-ID: <response-${id}>\r\n` : '';
        return reply ? `--batch_x\r\nContent-Type: application/http\r\n${contentId}\r\nHTTP/1.1 ${reply}\r\n\r\n` : [];
      });
      response.setHeader('content-type', 'multipart/mixed; boundary=batch_x');
      response.end(`\r\n${(ids ? replies.reverse() : replies).join('')}--batch_x--\r\n`);
    });
    return googleBatch({ fetch, url: `${origin}/batch/gmail/v1` });
  }
  const withJson = (status, body) =>
    `${status}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n${JSON.stringify(body)}`;

  test.for([true, false])('gives each caller its own answer (Content-ID: %s)', async (ids) => {
    const send = await google((call) => (call.path === '/same' ? '304 Not Modified' : withJson('200 OK', call)), {
      ids,
    });
    const items = [{ url: '/a?b=c' }, { method: 'PUT', url: '/b', body: { text: 'é\r\n--batch' } }, { url: '/same' }];
    expect(await outcomes(send, items)).toMatchObject([
      { status: 200, body: { method: 'GET', path: '/a?b=c' } },
      { status: 200, body: { method: 'PUT', body: JSON.stringify(items[1].body) } },
      { status: 304, body: null },
    ]);
  });

  test('tells a rate limit from a spent quota, a plain refusal and a lost write', async () => {
    const tries = {};
    const refusal = (reason) => withJson('403 Forbidden', { error: { errors: [{ reason }] } });
    const send = await google(({ path }) => {
      tries[path] = (tries[path] ?? 0) + 1;
      return path !== '/lost' && (tries[path] > 1 ? '204 No Content' : refusal(path.slice(1)));
    });
    const urls = ['/userRateLimitExceeded', '/dailyLimitExceeded', '/forbidden', '/lost'];
    expect(
      await outcomes(
        send,
        urls.map((url) => ({ method: 'POST', url })),
      ),
    ).toMatchObject([
      { status: 204 },
      { status: 403 },
      { status: 403, uncertain: false },
      { status: 502, uncertain: true },
    ]);
    expect(Object.values(tries)).toEqual([2, 1, 1, 1]);
  });

  test("keeps an item's text and credentials out of the request's structure", async () => {
    const paths = [];
    const send = await google(({ path }) => paths.push(path) && '204 No Content');
    const unsound = [
      { url: '/a HTTP/1.1\r\n\r\n' },
      { url: '/a', headers: { b: 'c\r\nd: e' } },
      { url: '/a', headers: { Authorization: 'canary' } },
      { url: '/a?access_token=canary' },
      { url: 'https://www.googleapis.com/a' },
    ];
    const [sound, ...errors] = await outcomes(send, [{ url: '/ok' }, ...unsound]);
    expect([sound.status, paths]).toEqual([204, ['/ok']]);
    for (const error of errors) expect(error.message).not.toContain('canary');
  });
});
