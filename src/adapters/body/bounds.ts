import { type BodyBounds, KEY_BOUNDS, PROMPT_BOUNDS } from './fields.js';

const prompts = new WeakSet<object>();

export const expectPrompt = (request: object): void => void prompts.add(request);

export const holdsPrompt = (request: object): boolean => prompts.has(request);

export const boundsOf = (request: object): BodyBounds => (holdsPrompt(request) ? PROMPT_BOUNDS : KEY_BOUNDS);
