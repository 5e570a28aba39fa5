import type { MediaTokens, Medium } from '../../wire/llm/media.js';
import type { Incoming } from '../resolve/incoming.js';

/** An image in a prompt has the price of text, unless the call is an edit, which its path shows. */
const DEARER: readonly Medium[] = ['audioInput', 'audioOutput', 'imageOutput'];

/** A call need not show that it holds audio, as in a video, or that it will get an image. Its usage does. */
export function reportUnpriced({ context, setup }: Incoming, model: string, used: MediaTokens): void {
  const prices = setup.policy.prices({ model, tiers: [] })?.media;
  const missing = DEARER.filter((medium) => used[medium] && !prices?.has(medium));
  if (missing.length === 0) return;
  const message = `Tokens of the model ${JSON.stringify(model)} were charged as text. Add ${missing.join(' and ')} to its prices.`;
  context.report('warn', { type: 'missing-price', model, missing }, message);
}
