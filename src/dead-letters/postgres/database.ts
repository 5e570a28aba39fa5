import { setTimeout as sleep } from 'node:timers/promises';
import { ConfigError, StoreError } from '../../core/errors.js';
import { formatDuration } from '../../core/time/duration.js';
import { messageOf, remedyFor } from '../../stores/shared/outage/failure.js';
import type { Connections, Session } from '../../stores/sql/postgres/connections.js';
import { MISTAKES } from '../../stores/sql/postgres/postgres-store.js';
import { CREATION_LOCK, identifier, literal, NOW, READ_COMMITTED } from '../../stores/sql/postgres/schema.js';
import { groupCommit } from '../group-commit.js';
import { type Database, type Dialect, insertStep, raw, type Sql, sizeOf, sql } from '../sql/database.js';
import { migrationFrom, SCHEMA_VERSION } from '../sql/schema.js';
import { ClosedStoreError } from '../store.js';

const RETRY_MS = 100;
/** By SQLSTATE: a lost connection, a deadlock, too many connections, a restart, and a standby that is not yet promoted. */
const PASSING = /^(08|40|53300|57P|25006)/;
/** Of a schema or a table, as after a restore from an earlier backup. */
const MISSING = /^(3F000|42P01)$/;

interface DatabaseSettings {
  schema: string;
  timeoutMs: number;
  /** Whether tables that are missing are made. */
  create: boolean;
}

/**
 * Sends what arrives together as one message, which is one transaction. So no lock is held while a message travels,
 * and nothing is kept in a session, which a pooler may change. Several statements can share no parameters.
 */
export function openDatabase(connections: Connections, settings: DatabaseSettings): Database {
  const addStep = raw(tableIn(settings.schema, 'add_step'));
  let isPrepared = false;
  let closing: Promise<void> | undefined;

  const send = async (session: Session, text: string): Promise<unknown[][]> => {
    await session.opening;
    if (!isPrepared) await prepareSchema(session, settings);
    isPrepared = true;
    return (await session.queryEach(`${READ_COMMITTED}; ${text}`)).slice(1);
  };

  /** Every change is safe to make twice, so whatever may pass is tried again for `tryingMs`. */
  const transact = async (text: string, tryingMs: number): Promise<unknown[][]> => {
    const leastMs = settings.timeoutMs / 2;
    for (const until = performance.now() + tryingMs; ; await sleep(RETRY_MS)) {
      const session = connections.open();
      let timer: NodeJS.Timeout | undefined;
      const timedOut = new Promise<never>((_, reject) => {
        const giveUp = (): void =>
          reject(new StoreError(`it did not answer within ${formatDuration(Math.max(leastMs, tryingMs))}`));
        timer = setTimeout(giveUp, Math.max(leastMs, until - performance.now()));
      });
      try {
        const results = await Promise.race([send(session, text), timedOut]);
        session.release(false);
        return results;
      } catch (error) {
        session.release(true);
        if (error instanceof StoreError) throw error;
        const { code = '', severity } = Object(error);
        const reason = `${severity ? `${code}: ` : ''}${messageOf(error)}`;
        const remedy = remedyFor(reason, MISTAKES, isPrepared);
        if (remedy) throw new ConfigError(`${reason}. ${remedy}`);
        if (MISSING.test(code)) isPrepared = false;
        const mayPass = !severity || PASSING.test(code) || MISSING.test(code);
        if (!mayPass || performance.now() >= until) throw new StoreError(reason);
      } finally {
        clearTimeout(timer);
      }
    }
  };

  const transactions = groupCommit(async (groups: { statements: Sql[]; tryingMs: number }[]) => {
    const text = groups.flatMap(({ statements }) => statements.map(withLiterals)).join(';');
    const results = await transact(
      text,
      Math.min(settings.timeoutMs, Math.max(...groups.map(({ tryingMs }) => tryingMs))),
    );
    return groups.map(({ statements }) => results.splice(0, statements.length));
  });
  const run = <Row>(statements: Sql[], tryingMs = Infinity): Promise<Row[][]> =>
    closing
      ? Promise.reject(new ClosedStoreError())
      : (transactions.add({ statements, tryingMs }, sizeOf(statements)) as Promise<Row[][]>);

  return {
    tables: tablesIn(settings.schema),
    // Unlike the clock's time, this is the same throughout a statement, so the planner can use it.
    now: raw(NOW.replace('clock_timestamp', 'statement_timestamp')),
    skipLocked: raw('FOR UPDATE SKIP LOCKED'),
    unindexed: raw(''),
    rows: (rows) => sql`jsonb_array_elements(${JSON.stringify(rows)})`,
    addStep: ([id, token, seq, entry]) => sql`SELECT ${addStep}(${id}, ${token}, ${seq}, ${entry})`,
    read: async <Row>(query: Sql, tryingMs?: number) => (await run<Row>([query], tryingMs))[0]!,
    write: (...statements) => run(statements),
    close() {
      closing ??= transactions.idle().then(connections.close);
      return closing;
    },
  };
}

const tableIn = (schema: string, name: string): string => `${identifier(schema)}.ratepact_${name}`;

function tablesIn(schema: string): Dialect['tables'] {
  const table = (name: string): Sql => raw(tableIn(schema, name));
  return {
    letters: table('letters'),
    steps: table('steps'),
    runs: table('runs'),
    records: table('records'),
    ids: table('ids'),
  };
}

/** A replay waits for each step to be stored. A function keeps its plan, which a statement behind a pooler cannot. */
function addStepFunction(schema: string): string {
  const insert = withLiterals(insertStep(tablesIn(schema), [raw('$1'), raw('$2'), raw('$3'), raw('$4')]));
  return `CREATE OR REPLACE FUNCTION ${tableIn(schema, 'add_step')}(text, text, bigint, text)
    RETURNS SETOF integer LANGUAGE plpgsql AS ${literal(`BEGIN RETURN QUERY ${insert}; END`)};`;
}

function withLiterals({ parts, values }: Sql): string {
  const literals = values.map((value) => (typeof value === 'string' ? literal(value) : `(${value})`));
  return String.raw({ raw: parts }, ...literals);
}

async function prepareSchema(session: Session, { schema, create }: DatabaseSettings): Promise<void> {
  const format = tableIn(schema, 'letters_format');
  const hasTables = `EXISTS (SELECT FROM pg_tables WHERE schemaname = ${literal(schema)} AND tablename = 'ratepact_letters_format')`;
  for (;;) {
    // A user's type parsers may give any value as text, or an integer as a BigInt.
    const isFound = (await session.query(`SELECT 1 WHERE ${hasTables}`)).length > 0;
    if (!isFound && !create) throw new StoreError(`there are none in the schema ${identifier(schema)}`);
    const [row] = isFound ? await session.query<{ version: unknown }>(`SELECT version FROM ${format}`) : [];
    const version = Number(row?.version ?? 0);
    const migration = migrationFrom(version, {
      table: (name) => tableIn(schema, name),
      index: (name) => `ratepact_${name}`,
      sequence: 'BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY',
      text: 'TEXT COLLATE "C"',
      clustered: '',
    });
    if (migration === '') return;
    // Another process may have got there first.
    const change = `BEGIN
      PERFORM pg_advisory_xact_lock(${CREATION_LOCK});
      IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = ${literal(schema)}) THEN CREATE SCHEMA ${identifier(schema)}; END IF;
      IF NOT ${hasTables} THEN CREATE TABLE ${format} (version integer PRIMARY KEY); END IF;
      IF (SELECT coalesce(max(version), 0) FROM ${format}) <> ${version} THEN RETURN; END IF;
      ${migration}
      ${addStepFunction(schema)}
      DELETE FROM ${format};
      INSERT INTO ${format} VALUES (${SCHEMA_VERSION});
    END`;
    await session.query(`${READ_COMMITTED}; DO ${literal(change)}`);
  }
}
