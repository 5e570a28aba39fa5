import { stat } from 'node:fs/promises';
import { ConfigError } from '../../core/errors.js';
import { oneOf } from '../../core/options.js';
import { mostlyAddresses } from './callers.js';
import { Fields, PARTS } from './formats/fields.js';
import { LineReader } from './line-reader.js';
import { bytesOf, linesOf } from './lines.js';
import { masked } from './mask.js';
import { Mentions } from './mentions.js';
import { type DateOrder, type Traffic, TrafficBuilder, type TrafficOptions } from './traffic.js';

/** Which logs to read, and how. */
export interface LogOptions {
  /** Paths, or `-` for standard input. */
  files: readonly string[];
  /** The logged field for a part of a request or for a key, where its name is not a usual one. */
  fields?: ReadonlyMap<string, string> | undefined;
  dateOrder?: DateOrder | undefined;
  onProgress?: ((text: string, share?: number) => void) | undefined;
}

interface SkippedLine {
  file: string;
  line: number;
  reason: string;
  /** Its start, without anything that could be a credential. */
  text: string;
}

/** What every report says about its input. */
export interface LogSummary {
  requests: number;
  /** Lines that are not requests. Blank lines, comments and headers do not count. */
  skipped: number;
  skippedExamples: SkippedLine[];
  formats: string[];
  /** The times of the first and the last request. */
  from: string;
  to: string;
}

const MOST_EXAMPLES = 5;
/** Keys that are part of the request's target, so that the rest of a text line need not be read for them. */
const IN_TARGET = /^(?:query|param):/;
/** Fewer names than this may all be customers who called once. */
const FEWEST_TO_JUDGE = 20;

const EXPECTED = `Expected UTF-8 text, or UTF-16 with a byte-order mark, plain or gzipped, in one of these formats:
  Apache or NGINX   192.0.2.1 - - [02/Jan/2027:10:00:00 +0000] "GET /users HTTP/1.1" 200 512
  JSON lines        {"time":"2027-01-02T10:00:00Z","client_ip":"192.0.2.1","method":"GET","path":"/users"}
                    with one object a line; jq -c '.[]' makes that of an array
  CSV or TSV        below a header such as time,client_ip,method,path,status
  Envoy, AWS load balancer or W3C
  Other text        any line with a date and time, an address, and a request such as GET /users
If the time or the client goes by another name, name the fields: --field time=NAME --field client=NAME.`;

/** Reads all logs into one set of columns. Throws a `ConfigError` if they hold no request. */
export async function readLogs(
  { files, fields: named = new Map(), dateOrder, onProgress }: LogOptions,
  wanted: Omit<TrafficOptions, 'dateOrder'>,
): Promise<{ traffic: Traffic; summary: LogSummary }> {
  for (const part of named.keys()) oneOf(part, [...PARTS, ...wanted.keys], '--field');
  const fields = new Fields(wanted.keys, named, wanted.addressHeader?.name);
  const wantsAllFields = wanted.keys.some((key) => !IN_TARGET.test(key)) || wanted.forwarded || named.size > 0;
  const builder = new TrafficBuilder({ ...wanted, dateOrder });
  const mentions = new Mentions(builder);
  const formats = new Set<string>();
  const skippedExamples: SkippedLine[] = [];
  let [skipped, bytesRead, bytesInAll] = [0, 0, 0];
  for (const file of files) bytesInAll += file === '-' ? Number.NaN : (await reading(file, () => stat(file))).size;

  for (const file of files) {
    const reader = new LineReader(fields, wantsAllFields, {
      request(format) {
        const { entry, mention } = fields;
        const lack = mention ? mentions.add(entry, mention) : builder.add(entry);
        if (!lack) formats.add(format);
        return lack;
      },
      skip(line, reason, text) {
        if (skipped++ < MOST_EXAMPLES) skippedExamples.push({ file: nameOf(file), line, reason, text: masked(text) });
      },
    });
    const onRead = (bytes: number): void => {
      bytesRead += bytes;
      onProgress?.(`Reading ${nameOf(file)}`, bytesInAll > 0 ? bytesRead / bytesInAll : undefined);
    };
    await reading(file, async () => {
      for await (const lines of linesOf(bytesOf(file, onRead))) for (const line of lines) reader.read(line);
    });
    reader.end();
  }
  if (builder.requests === 0) throw nothingRead(files, skippedExamples[0]);
  const missing = [...named.values()].find((name) => !fields.wasSeen(name));
  if (missing) throw new ConfigError(`The logs have no field called ${JSON.stringify(missing)}.`);

  const traffic = builder.finish();
  if (!named.has('client') && wanted.keys.length === 0) refuseIdsAsClients(traffic);
  const [from, to] = [0, -1].map((index) => new Date(traffic.times[traffic.rows.at(index)!]!).toISOString());
  const summary = { requests: builder.requests, skipped, skippedExamples, formats: [...formats].sort() };
  return { traffic, summary: { ...summary, from: from!, to: to! } };
}

/** A field may have the name of an address and hold a request's id, which would make each request a client. */
function refuseIdsAsClients({ chains: { texts }, rows }: Traffic): void {
  const clients = texts.length - 1;
  if (clients < FEWEST_TO_JUDGE || clients < rows.length / 2 || mostlyAddresses(texts)) return;
  throw new ConfigError(
    'The field that was taken for the client holds no addresses, and hardly repeats a value. Name the right one: --field client=NAME.',
  );
}

function nameOf(file: string): string {
  return file === '-' ? 'standard input' : file;
}

/** Names the file in the errors of the file system and of gzip. */
async function reading<Result>(file: string, work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    const { code, errno, message } = error as NodeJS.ErrnoException;
    if (errno === undefined) throw error;
    const reason = code?.startsWith('Z_')
      ? `its gzip data is damaged (${message})`
      : message.replace(/^\w+: |,.*/g, '');
    throw new ConfigError(`Cannot read ${nameOf(file)}: ${reason}.`, { cause: error });
  }
}

function nothingRead(files: readonly string[], first: SkippedLine | undefined): ConfigError {
  const where = files.length === 1 ? nameOf(files[0]!) : `${files.length} files`;
  const found = first
    ? `Line ${first.line} (${first.reason}): ${first.text.replace(/\p{C}/gu, '·')}`
    : 'There is nothing but blank lines, comments and headers.';
  return new ConfigError(`No request found in ${where}.\n${found}\n${EXPECTED}`);
}
