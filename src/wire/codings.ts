import type { Transform } from 'node:stream';
import type * as Zlib from 'node:zlib';

/** Takes a body piece by piece. */
export interface Sink {
  write(piece: Uint8Array): void;
  end(isWhole: boolean): void;
}

/** Makes a decoder when a body's first bytes have come. An empty body gets none, since a decoder would call it cut off. */
export type OpenDecoder = (start: Uint8Array) => Transform;

interface Coding {
  readonly decoder: OpenDecoder;
  /** It holds nothing back, so that events pass as they come. */
  readonly encoder: () => Transform;
}

/** The low half of zlib's first byte. Some servers send `deflate` without zlib's wrapping, and HTTP clients accept that. */
const ZLIB_METHOD = 8;

/** Undefined for a coding that is unknown, or that this runtime lacks: zstd came with Node 22.15. */
function codingOf(encoding: string | undefined): Coding | undefined {
  type WithZstd = typeof Zlib &
    Partial<Record<`createZstd${'Compress' | 'Decompress'}`, (options?: object) => Transform>>;
  const zlib = globalThis.process?.getBuiltinModule?.('node:zlib') as WithZstd | undefined;
  if (zlib === undefined) return undefined;
  const { Z_SYNC_FLUSH: flush, BROTLI_OPERATION_FLUSH, ZSTD_e_flush } = zlib.constants as Record<string, number>;
  switch (encoding?.toLowerCase()) {
    case 'gzip':
    case 'x-gzip':
      return { decoder: () => zlib.createUnzip(), encoder: () => zlib.createGzip({ flush }) };
    case 'deflate':
      return {
        decoder: (start) => (start[0]! % 16 === ZLIB_METHOD ? zlib.createUnzip() : zlib.createInflateRaw()),
        encoder: () => zlib.createDeflate({ flush }),
      };
    case 'br':
      return {
        decoder: () => zlib.createBrotliDecompress(),
        encoder: () => zlib.createBrotliCompress({ flush: BROTLI_OPERATION_FLUSH }),
      };
    case 'zstd':
      return (
        zlib.createZstdCompress && {
          decoder: () => zlib.createZstdDecompress!(),
          encoder: () => zlib.createZstdCompress!({ flush: ZSTD_e_flush }),
        }
      );
    default:
      return undefined;
  }
}

export const decoderFor = (encoding: string | undefined): OpenDecoder | undefined => codingOf(encoding)?.decoder;

export const isEncoded = (encoding: string | undefined): boolean => encoding !== undefined && encoding !== 'identity';

/** Takes a body as it is sent, for a sink that wants it decoded. A body that cannot be decoded ends as cut short. */
export function decodedFor(sink: Sink, encoding: string | undefined): Sink {
  if (!isEncoded(encoding)) return sink;
  return byStart(sink, (start) => {
    const decoder = decoderFor(encoding)?.(start);
    return decoder ? through(decoder, sink) : { write() {}, end: () => sink.end(false) };
  });
}

/** Puts `edit`, which works on the decoded body, before `sink`. The body keeps its coding, or passes unedited in an unknown one. */
export function editedFor(sink: Sink, encoding: string | undefined, edit: (sink: Sink) => Sink): Sink {
  if (!isEncoded(encoding)) return edit(sink);
  return byStart(edit(sink), (start) => {
    const coding = codingOf(encoding);
    return coding ? through(coding.decoder(start), edit(through(coding.encoder(), sink))) : sink;
  });
}

/** How JSON and event streams begin. No compressed body has this many printable bytes at its start. */
const PLAIN_START = { bytes: 16, text: /^[\s{[:deir][\s -~]*$/ };

/** `fetch` decodes a body and keeps its `Content-Encoding`, so only the first bytes tell whether it is still encoded. */
function byStart(plain: Sink, encoded: (start: Uint8Array) => Sink): Sink {
  let chosen: Sink | undefined;
  return {
    write(piece) {
      if (piece.length === 0) return;
      chosen ??= PLAIN_START.text.test(String.fromCharCode(...piece.subarray(0, PLAIN_START.bytes)))
        ? plain
        : encoded(piece);
      chosen.write(piece);
    },
    end: (isWhole) => (chosen ?? plain).end(isWhole),
  };
}

function through(transform: Transform, sink: Sink): Sink {
  transform
    .on('data', (piece) => sink.write(piece))
    .on('error', () => {})
    .on('close', () => sink.end(transform.readableEnded));
  return {
    // zlib reads a piece later, by when its writer may have reused it.
    write: (piece) => void transform.write(new Uint8Array(piece)),
    end: (isWhole) => void (isWhole ? transform.end() : transform.destroy()),
  };
}
