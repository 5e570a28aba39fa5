import { parseBody, type Subresponse } from './subrequest.js';

interface HttpPart extends Subresponse {
  contentId: string | undefined;
}

/** Reads a `multipart/mixed` body of HTTP responses, in linear time. A part that is cut off or no response is left out. */
export function readMultipart(text: string, contentType: string): HttpPart[] {
  const boundary = /;\s?boundary=(?:"([^"]{1,70})"|([^\s;"]{1,70}))/i.exec(contentType.replace(/\s+/g, ' '));
  if (!boundary) throw new Error('it is not multipart.');
  const parts = `\n${text}`.split(`\n--${boundary[1] ?? boundary[2]}`).slice(1, -1);
  return parts.flatMap((part) => {
    const [partHeaders, message] = splitHead(part);
    const [headers, body] = splitHead(message);
    const status = /^HTTP\/[\d.]+ ([2-5]\d\d)/.exec(message)?.[1];
    if (!status) return [];
    return { contentId: partHeaders['content-id'], status: Number(status), headers, body: parseBody(body.trimEnd()) };
  });
}

/** The header fields after the first line, and what follows the blank line. */
function splitHead(text: string): [headers: Record<string, string>, rest: string] {
  const blank = /\n\r?\n/.exec(text);
  const lines = text
    .slice(0, blank?.index)
    .replace(/\r?\n[ \t]/g, ' ')
    .split('\n')
    .slice(1);
  const fields = lines.flatMap((line) => {
    const [, name, value] = /^([\w-]+):([\t -~]*)\r?$/.exec(line) ?? [];
    return name ? [[name.toLowerCase(), value!.trim()]] : [];
  });
  return [Object.fromEntries(fields), blank ? text.slice(blank.index + blank[0].length) : ''];
}
