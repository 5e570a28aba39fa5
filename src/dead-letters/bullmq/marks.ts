import { LOOK_UP_TRYING_MS, type Marks } from '../later-writes.js';
import type { DeadLetter } from '../letter.js';
import type { Connection } from './connection.js';

// Each target that has letters has a sorted set of their ids, whose scores are the marks.

const UNMARKED = '0';
const MARKED = '1';

type Entry = Pick<DeadLetter, 'id' | 'target'>;

interface RedisMarks extends Marks {
  /** Comes before a letter is stored, and `forget` after it is removed. An entry without its letter does no harm. */
  index(letters: Entry[]): Promise<void>;
  forget(letter: Entry): Promise<void>;
}

export function redisMarks(
  connection: Connection,
  prefix: string,
  read: (ids: string[]) => Promise<DeadLetter[]>,
): RedisMarks {
  const keyOf = (target: string): string => `${prefix}:target:${target}`;
  const send = <Reply>(commands: string[][], tryingMs?: number): Promise<Reply[]> =>
    connection.use((session) => Promise.all(commands.map((command) => session.command<Reply>(...command))), tryingMs);
  const change = async (letters: Entry[], name: string, ...options: string[]): Promise<void> => {
    const commands = letters.flatMap(({ id, target }) => (target ? [[name, keyOf(target), ...options, id]] : []));
    if (commands.length > 0) await send(commands);
  };
  return {
    index: (letters) => change(letters, 'ZADD', 'NX', UNMARKED),
    mark: (letters) => change(letters, 'ZADD', 'XX', MARKED),
    forget: (letter) => change([letter], 'ZREM'),
    async unmarked(targets) {
      const keys = targets.map(keyOf);
      const [found] = await send<number>([['EXISTS', ...keys]], LOOK_UP_TRYING_MS);
      if (found === 0) return [];
      const ids = (await send<string[]>(keys.map((key) => ['ZRANGEBYSCORE', key, UNMARKED, UNMARKED]))).flat();
      return ids.length > 0 ? read(ids) : [];
    },
    has: async ({ id, target = '' }) => (await send([['ZSCORE', keyOf(target), id]]))[0] === MARKED,
  };
}
