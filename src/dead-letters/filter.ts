import { invalid } from '../core/errors.js';
import { checkKeys, oneOf, wholeNumber } from '../core/options.js';
import type { FailureCause } from '../core/record-context.js';
import { type DeadLetter, kindOf, type LetterKind } from './letter.js';

export const CAUSES: readonly FailureCause[] = [
  'rate-limit',
  'quota',
  'auth',
  'outage',
  'rejected',
  'interrupted',
  'error',
  'compensated',
  'superseded',
];

/** Selects the letters that meet every condition given. */
export interface LetterFilter {
  /** One id, or any of several. */
  id?: string | readonly string[];
  name?: string;
  kind?: LetterKind;
  key?: string;
  correlationId?: string;
  cause?: FailureCause;
  status?: number;
  uncertain?: boolean;
  /** Last failed at or after this time, in milliseconds since the epoch. */
  since?: number;
  /** Last failed before this time. */
  before?: number;
}

/** The conditions that compare a field of the same name. */
export const EQUAL_FIELDS = ['name', 'key', 'correlationId', 'cause', 'status', 'uncertain'] as const;

/** A filter that is misread would replay or drop the wrong letters, so every part of it is checked. */
export function checkFilter(filter: LetterFilter): void {
  checkKeys(filter, ['id', 'kind', ...EQUAL_FIELDS, 'since', 'before'], 'filter');
  for (const [field, value] of Object.entries(filter)) {
    const option = `filter.${field}`;
    if (value === undefined) continue;
    if (field === 'kind') oneOf(value, ['request', 'record'], option);
    else if (field === 'cause') oneOf(value, CAUSES, option);
    else if (field === 'status' || field === 'since' || field === 'before') wholeNumber(value, 0, option);
    else if (field === 'uncertain') {
      if (typeof value !== 'boolean') throw invalid(option, value, 'use true or false');
    } else if ((field === 'id' ? [value].flat() : [value]).some((text) => typeof text !== 'string')) {
      throw invalid(option, value, 'use text');
    }
  }
}

export function matcher(filter: LetterFilter): (letter: DeadLetter) => boolean {
  const { id, kind, since = -Infinity, before = Infinity } = filter;
  const ids = id === undefined ? undefined : new Set([id].flat());
  const fields = EQUAL_FIELDS.filter((field) => filter[field] !== undefined);
  return (letter) =>
    (!ids || ids.has(letter.id)) &&
    (!kind || kind === kindOf(letter)) &&
    letter.failedAt >= since &&
    letter.failedAt < before &&
    fields.every((field) => letter[field] === filter[field]);
}
