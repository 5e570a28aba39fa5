import { chmodSync, existsSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConfigError, StoreError } from '../../core/errors.js';
import { groupCommit } from '../group-commit.js';
import { describeError } from '../letter.js';
import { ClosedStoreError } from '../store.js';

export type SqlValue = string | number | null;

/** What `node:sqlite` and `libsql` have in common. */
interface Connection {
  exec(sql: string): void;
  prepare(sql: string): Statement;
  close(): void;
}

interface Statement {
  run(...values: SqlValue[]): { changes: number };
  all(...values: SqlValue[]): unknown[];
}

export interface Database {
  all<Row>(sql: string, values: SqlValue[]): Row[];
  /** The number of rows changed. Call it inside `write`. */
  run(sql: string, values: SqlValue[]): number;
  /** Runs `change` in a transaction, and resolves once that is on disk. */
  write<Result>(change: () => Result): Promise<Result>;
  close(): Promise<void>;
}

/** "rpdl" in the file's header tells our databases from others. */
const APPLICATION_ID = 0x7270646c;
const SCHEMA_VERSION = 1;
const SCHEMA = `
  CREATE TABLE letters (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    key TEXT,
    correlationId TEXT NOT NULL,
    cause TEXT NOT NULL,
    status INTEGER,
    uncertain INTEGER NOT NULL,
    replays INTEGER NOT NULL,
    failedAt INTEGER NOT NULL,
    dueAt INTEGER NOT NULL,
    lease TEXT,
    leasedUntil INTEGER NOT NULL DEFAULT 0,
    letter TEXT NOT NULL
  );
  CREATE INDEX due ON letters (name, kind, uncertain, dueAt);
  CREATE INDEX causes ON letters (name, kind, cause, uncertain, dueAt);
  PRAGMA application_id = ${APPLICATION_ID};
  PRAGMA user_version = ${SCHEMA_VERSION};`;

const LONGEST_BUSY_MS = 30_000;
const isBusy = (error: unknown): boolean => /database is locked/.test(String(error));

export function openDatabase(path: string, create: boolean): Database {
  if (!create && !existsSync(path)) throw new ConfigError(`There are no dead letters at ${path}: no such file.`);
  const Driver = loadDriver();
  let connection: Connection | undefined;
  try {
    if (path !== ':memory:') createPrivately(path);
    connection = new Driver(path);
    prepareSchema(connection, path, create);
    return wrap(connection);
  } catch (cause) {
    connection?.close();
    const reason = cause instanceof StoreError ? cause.message : describeError(cause);
    throw new StoreError(`Could not open the dead letters in ${path}: ${reason}.`, { cause });
  }
}

function loadDriver(): new (path: string) => Connection {
  const builtin = process.getBuiltinModule('node:sqlite') as { DatabaseSync: never } | undefined;
  try {
    return builtin?.DatabaseSync ?? createRequire(import.meta.url)('libsql');
  } catch (cause) {
    throw new ConfigError('This Node has no node:sqlite. Run "npm install libsql", or use Node 22.13 or later.', {
      cause,
    });
  }
}

/** Never opens a file that exists: closing it again would drop the locks that this process holds on it. */
function createPrivately(path: string): void {
  try {
    writeFileSync(path, '', { flag: 'wx', mode: 0o600 });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
    if (statSync(path).isDirectory()) throw new StoreError('it is a folder; name a file');
  }
}

function prepareSchema(connection: Connection, path: string, create: boolean): void {
  const needsSchema = (): boolean => {
    const [{ id, version, tables }] = connection
      .prepare(`SELECT application_id AS id, user_version AS version, (SELECT count(*) FROM sqlite_schema) AS tables
                FROM pragma_application_id, pragma_user_version`)
      .all() as [{ id: number; version: number; tables: number }];
    if (tables === 0 && create) return true;
    if (id !== APPLICATION_ID) throw new StoreError('it is not a ratepact database');
    if (version === SCHEMA_VERSION) return false;
    throw new StoreError(
      `it has schema version ${version}, and this release reads ${SCHEMA_VERSION}; upgrade ratepact`,
    );
  };
  connection.exec(`PRAGMA busy_timeout = ${LONGEST_BUSY_MS}`);
  if (needsSchema()) {
    if (path !== ':memory:') chmodSync(path, 0o600);
    switchToWal(connection);
    transaction(connection, () => needsSchema() && connection.exec(SCHEMA));
  }
  // From here on, a writer waits for its turn without holding up the event loop.
  connection.exec('PRAGMA synchronous = FULL; PRAGMA busy_timeout = 5');
}

/** SQLite ignores its busy timeout when two processes make this change at once. */
function switchToWal(connection: Connection): void {
  for (const until = Date.now() + LONGEST_BUSY_MS; ; ) {
    try {
      connection.exec('PRAGMA journal_mode = WAL');
      return;
    } catch (error) {
      if (!isBusy(error) || Date.now() > until) throw error;
    }
  }
}

function transaction<Result>(connection: Connection, change: () => Result): Result {
  connection.exec('BEGIN IMMEDIATE');
  try {
    const result = change();
    connection.exec('COMMIT');
    return result;
  } catch (error) {
    try {
      connection.exec('ROLLBACK');
    } catch {
      // After some failures, such as a full disk, SQLite has rolled back already.
    }
    throw error;
  }
}

function wrap(connection: Connection): Database {
  const statements = new Map<string, Statement>();
  let closing: Promise<void> | undefined;
  let isClosed = false;
  const prepared = (sql: string): Statement => {
    if (isClosed) throw new ClosedStoreError();
    if (!statements.has(sql)) statements.set(sql, connection.prepare(sql));
    return statements.get(sql)!;
  };
  const writes = groupCommit(async (changes: (() => unknown)[]) => {
    for (const until = Date.now() + LONGEST_BUSY_MS; ; await sleep(1 + Math.random() * 4)) {
      try {
        return transaction(connection, () => changes.map((change) => change()));
      } catch (error) {
        if (!isBusy(error) || Date.now() > until) throw error;
      }
    }
  });
  return {
    all: <Row>(sql: string, values: SqlValue[]) => prepared(sql).all(...values) as Row[],
    run: (sql, values) => prepared(sql).run(...values).changes,
    write: <Result>(change: () => Result) =>
      closing ? Promise.reject(new ClosedStoreError()) : (writes.add(change) as Promise<Result>),
    close() {
      closing ??= writes.idle().then(() => {
        isClosed = true;
        statements.clear();
        connection.close();
      });
      return closing;
    },
  };
}
