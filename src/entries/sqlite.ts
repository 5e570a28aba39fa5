export { ConfigError, StoreError } from '../core/errors.js';
export type { LetterFilter } from '../dead-letters/filter.js';
export type { DeadLetter } from '../dead-letters/letter.js';
export { type SqliteOptions, sqliteDeadLetters } from '../dead-letters/sqlite/sqlite-dead-letters.js';
export type { DeadLetterStore, LetterGroup } from '../dead-letters/store.js';
