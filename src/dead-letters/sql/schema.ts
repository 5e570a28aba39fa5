import { StoreError } from '../../core/errors.js';

/** How one database spells its tables. */
interface Spelling {
  table(name: string): string;
  index(name: string): string;
  /** The type of a key that counts the rows. */
  sequence: string;
  /** The type of text that is compared byte by byte. */
  text: string;
  /** Ends a table that is only read by its key. */
  clustered: string;
}

/** Each takes the schema from the version of its index to the next. Never change one that was released. */
const MIGRATIONS: ((spelling: Spelling) => string)[] = [
  ({ table, index, sequence, text }) => `
    CREATE TABLE ${table('letters')} (
      seq ${sequence},
      id ${text} NOT NULL UNIQUE,
      name ${text} NOT NULL,
      kind ${text} NOT NULL,
      key ${text},
      correlationId ${text} NOT NULL,
      cause ${text} NOT NULL,
      status INTEGER,
      uncertain INTEGER NOT NULL,
      replays INTEGER NOT NULL,
      failedAt BIGINT NOT NULL,
      dueAt BIGINT NOT NULL,
      lease TEXT,
      leasedUntil BIGINT NOT NULL DEFAULT 0,
      letter TEXT NOT NULL
    );
    CREATE INDEX ${index('due')} ON ${table('letters')} (name, kind, uncertain, dueAt, seq);
    CREATE INDEX ${index('causes')} ON ${table('letters')} (name, kind, cause, uncertain, dueAt);`,

  // `steps` holds only work in hand, of a letter or of a run's record. A run whose label is null is being deleted.
  // `ids` is no index of `records`, so that each can be deleted in its own order. Any other takes many times as long.
  ({ table, text, clustered }) => `
    CREATE TABLE ${table('steps')} (
      owner ${text} NOT NULL,
      seq BIGINT NOT NULL,
      run ${text},
      entry TEXT NOT NULL,
      PRIMARY KEY (owner, seq)
    ) ${clustered};
    CREATE TABLE ${table('runs')} (
      id ${text} PRIMARY KEY,
      name ${text} NOT NULL,
      label ${text},
      started BIGINT NOT NULL,
      active BIGINT NOT NULL,
      done BIGINT NOT NULL DEFAULT 0,
      failed BIGINT NOT NULL DEFAULT 0,
      stop TEXT,
      holder TEXT,
      lease TEXT,
      leasedUntil BIGINT NOT NULL DEFAULT 0,
      UNIQUE (name, label)
    );
    CREATE TABLE ${table('records')} (
      run ${text} NOT NULL,
      number BIGINT NOT NULL,
      id ${text} NOT NULL,
      result TEXT NOT NULL,
      PRIMARY KEY (run, number)
    ) ${clustered};
    CREATE TABLE ${table('ids')} (id ${text} PRIMARY KEY, number BIGINT NOT NULL) ${clustered};`,

  // `overtaken` is no part of the letter's JSON, so that it can be set while a replay holds the letter.
  ({ table, index, text }) => `
    ALTER TABLE ${table('letters')} ADD COLUMN target ${text};
    ALTER TABLE ${table('letters')} ADD COLUMN overtaken INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX ${index('targets')} ON ${table('letters')} (target) WHERE target IS NOT NULL;`,
];

export const SCHEMA_VERSION = MIGRATIONS.length;

/** The statements that bring a schema of `version` up to date, or '' if it is. An empty database has version 0. */
export function migrationFrom(version: number, spelling: Spelling): string {
  if (version > SCHEMA_VERSION) {
    throw new StoreError(
      `it has schema version ${version}, and this release reads ${SCHEMA_VERSION}; upgrade ratepact`,
    );
  }
  return MIGRATIONS.slice(version)
    .map((migration) => migration(spelling))
    .join('');
}
