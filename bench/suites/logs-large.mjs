// Memory, and how time grows, on a log of 1.8 GB in the temporary folder.
import { join } from 'node:path';
import { withLogCommands } from '../support/log-commands.mjs';
import { writeLog } from '../support/traffic.mjs';

const LINES = 10_000_000;

export default () =>
  withLogCommands(async (folder, commands) => {
    const [small, large] = [join(folder, 'small.log'), join(folder, 'large.log')];
    writeLog(small, { lines: LINES / 10, clients: LINES / 100, seed: 9 });
    writeLog(large, { lines: LINES, clients: LINES / 10, seed: 10 });
    const rows = [];
    for (const [name, command] of Object.entries(commands)) {
      const [tenth, whole] = [await command(small), await command(large)];
      const row = (measure, unit, ratepact) => ({
        measure: `${name}, ${measure}`,
        unit,
        better: 'lower',
        values: { ratepact },
      });
      rows.push(
        row('10,000,000 lines from 1,000,000 clients', 's', whole.seconds),
        row('peak memory for those', 'MB', whole.megabytes),
        row('time for ten times the lines', 'times', whole.seconds / tenth.seconds),
      );
    }
    return rows;
  });
