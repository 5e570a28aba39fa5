import { invalid } from '../../core/errors.js';
import type { Send } from '../batch/options.js';
import { readMultipart } from './multipart.js';
import {
  type BatchFormat,
  type Call,
  checkSenderOptions,
  type SenderOptions,
  type Subrequest,
  type Subresponse,
  sendBatch,
} from './subrequest.js';

const encoder = new TextEncoder();

const format: BatchFormat = {
  check({ url }) {
    if (!url.startsWith('/')) throw invalid('url', url, 'use a whole path, such as /gmail/v1/users/me/labels');
  },
  // Google counts each call inside a batch.
  cost: (calls) => calls.length,
  write(calls) {
    const boundary = `batch_${crypto.randomUUID()}`;
    const parts = calls.map(
      (call, at) =>
        `--${boundary}\r\nContent-Type: application/http\r\nContent-ID: <item${at}>\r\n\r\n${toHttp(call)}\r\n`,
    );
    const read = (text: string, contentType: string): (Subresponse | undefined)[] => {
      const answers = readMultipart(text, contentType);
      // A few APIs send no Content-ID, and then the order is all there is.
      const isByPosition = answers.length === calls.length && answers.every(({ contentId }) => !contentId);
      const byItem = new Map(
        answers.map(({ contentId = '', ...answer }, at) => [
          isByPosition ? at : Number(/response-<?item(\d+)/.exec(contentId)?.[1]),
          answer,
        ]),
      );
      return calls.map((_, at) => byItem.get(at));
    };
    return { contentType: `multipart/mixed; boundary=${boundary}`, body: `${parts.join('')}--${boundary}--\r\n`, read };
  },
};

function toHttp({ method, url, headers, json }: Call): string {
  const content = json && {
    'content-type': 'application/json',
    ...headers,
    'content-length': encoder.encode(json).length,
  };
  const fields = Object.entries(content || headers).map(([name, value]) => `${name}: ${value}\r\n`);
  return `${method} ${url} HTTP/1.1\r\n${fields.join('')}\r\n${json ?? ''}`;
}

/** A batcher's `send` for Google's multipart batches. `url` is the API's own, such as `…/batch/gmail/v1`. */
export function googleBatch(options: SenderOptions): Send<Subrequest, Subresponse> {
  checkSenderOptions(options, 'googleBatch');
  const bounds = { size: 50, maxSize: 1000 };
  return Object.assign((items: Subrequest[]) => sendBatch(options, format, items), { bounds });
}
