import { textOf } from '../core/bodies.js';
import { BODY_WAIT_MS, LARGEST_BODY, type Peeker } from './read.js';
import { parseBody, valuesAt } from './read-body.js';
import type { Head, Reading } from './reading.js';

/** OpenAI rejects an unknown earlier response with 400, and Google another project's file with 403. */
export const mayBeMissing = ({ status }: Head): boolean => status === 404 || status === 400 || status === 403;

/** Only the account that made an encrypted reasoning item has the key to it. */
const MISSING_CODE = /not_?found|^(resource_missing|invalid_encrypted_content)$/i;
const MISSING_WORDS = /\b(not found|no such|(cannot|could not) find|(does|may) not exist|no [\w ]{1,30} found with)\b/i;
const MODEL_CODE = /^(model_not_found|DeploymentNotFound)$/;
const MODEL_WORDS = /^(the )?models?\b/i;

/**
 * Reads whether a rejection says that the account lacks something that the call names. Only the `error` object of
 * OpenAI, Azure, Anthropic, Google and Stripe counts, since a bare 404 is the everyday answer of many APIs.
 */
export async function readMissing<Answer>(answer: Answer, peeker: Peeker<Answer>): Promise<Reading['missing']> {
  const body = parseBody(textOf(await peeker.peek(answer, LARGEST_BODY, BODY_WAIT_MS)));
  const has = (member: string, pattern: RegExp): boolean =>
    valuesAt(body, `error.${member}`).some((value) => typeof value === 'string' && pattern.test(value));
  const isMissing = ['code', 'type', 'status'].some((member) => has(member, MISSING_CODE));
  if (!isMissing && !has('message', MISSING_WORDS)) return undefined;
  return has('code', MODEL_CODE) || has('message', MODEL_WORDS) ? 'model' : 'object';
}
