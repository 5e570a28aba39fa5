import { textOf } from '../../core/bodies.js';
import type { UsageReader } from './usage.js';

/** Within a JSON string the quotes would be escaped, so generated text cannot match. */
const MODEL = /"model"\s*:\s*"([^"]{1,256})"/g;
/** Longer than any match in indented JSON. */
const OVERLAP = 300;
/** An answer that names more says nothing about who wrote it. */
const MOST_MODELS = 16;

/** Adds to a reader's usage the models that the answer names anywhere. A caller may add to those, but cannot hide one. */
export function withNamedModels(reader: UsageReader): UsageReader {
  const models = new Set<string>();
  let text = '';
  return {
    ...reader,
    write(chunk) {
      reader.write(chunk);
      text = text.slice(-OVERLAP) + textOf(chunk);
      for (const [, model] of text.matchAll(MODEL)) if (models.size <= MOST_MODELS) models.add(model!);
    },
    read() {
      const usage = reader.read();
      return usage && { ...usage, models: models.size > MOST_MODELS ? [] : [...models] };
    },
  };
}
