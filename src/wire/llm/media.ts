import { listOf } from './cache.js';
import { firstCount, type Members } from './request.js';

/** The tokens that a provider may price above text. */
export const MEDIA = ['audioInput', 'audioOutput', 'imageInput', 'imageOutput'] as const;
export type Medium = (typeof MEDIA)[number];

/** Parts of a call's input and output. */
export type MediaTokens = { readonly [Each in Medium]?: number | undefined };

const AUDIO_TYPE = /^(?:input_)?audio(?:$|\/|_url)/i;

/** All that a model writes at such a path is an image, whether or not its usage says so. */
export const onlyDraws = (path: string): boolean => /\/images\/(?:generations|edits|variations)/i.test(path);

/** What a call shows that it will use. Only in an edit does an image in the prompt cost more than text. */
export function mediaOfCall(path: string, body: Members): Medium[] {
  const media: Medium[] = [];
  if (/\/audio\/trans/i.test(path) || holdsAudio(body.messages ?? body.contents ?? body.input))
    media.push('audioInput');
  if (/\/images\/edits/i.test(path)) media.push('imageInput');
  if (onlyDraws(path)) media.push('imageOutput');
  const config = (body.generationConfig ?? body.generation_config ?? body) as Members;
  const asked = config.responseModalities ?? config.response_modalities ?? body.response_modalities ?? body.modalities;
  for (const kind of listOf(asked ?? body.response_format)) {
    const name = (kind as Members | undefined)?.type ?? kind;
    if (typeof name === 'string' && /^(?:audio|image)$/i.test(name))
      media.push(`${name.toLowerCase()}Output` as Medium);
  }
  return media;
}

function holdsAudio(messages: unknown): boolean {
  return listOf(messages).some(
    (message) => isAudio(message) || listOf(Object(message).content ?? Object(message).parts).some(isAudio),
  );
}

/** A part, or a message of OpenAI's that refers to an earlier spoken answer. */
function isAudio(part: unknown): boolean {
  if (typeof part !== 'object' || part === null) return false;
  const { type, audio, inlineData, inline_data, fileData, file_data } = part as Record<string, Members | undefined>;
  const data = inlineData ?? inline_data ?? fileData ?? file_data;
  const kind = data?.mimeType ?? data?.mime_type ?? type;
  return Boolean(audio) || (typeof kind === 'string' && AUDIO_TYPE.test(kind));
}

/** Undefined if a usage object reports none. */
export function mediaOfUsage(counts: Members): MediaTokens | undefined {
  const input =
    counts.prompt_tokens_details ??
    counts.input_tokens_details ??
    counts.input_token_details ??
    counts.promptTokensDetails ??
    counts.input_tokens_by_modality;
  const output =
    counts.completion_tokens_details ??
    counts.output_tokens_details ??
    counts.candidatesTokensDetails ??
    counts.output_tokens_by_modality;
  if (!input && !output) return undefined;
  const media = {
    audioInput: countIn(input, 'audio'),
    audioOutput: countIn(output, 'audio'),
    imageInput: countIn(input, 'image'),
    imageOutput: countIn(output, 'image'),
  };
  return Object.values(media).some(Boolean) ? media : undefined;
}

/** OpenAI gives a member for each kind, and Gemini a list. */
function countIn(details: unknown, kind: 'audio' | 'image'): number | undefined {
  if (!Array.isArray(details)) return firstCount(Object(details)[`${kind}_tokens`]);
  const entry = details.find((each) => each?.modality === kind || each?.modality === kind.toUpperCase());
  return firstCount(entry?.tokenCount, entry?.tokens);
}
