/** Only a request over HTTP/2 has a `stream`. */
interface RequestHead {
  readonly headers: { 'content-length'?: string | undefined; 'transfer-encoding'?: string | undefined };
  readonly stream?: { readonly endAfterHeaders: boolean };
}

/** Whether a body follows the head of a request. */
export const hasBody = ({ headers, stream }: RequestHead): boolean =>
  Number(headers['content-length']) > 0 ||
  headers['transfer-encoding'] !== undefined ||
  stream?.endAfterHeaders === false;
