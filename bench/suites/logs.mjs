// `advise` and `replay` beside GoAccess, which reads the same file into a JSON report of its own.
import { join } from 'node:path';
import { timed, withLogCommands } from '../support/log-commands.mjs';
import { inTurns } from '../support/measure.mjs';
import { writeLog } from '../support/traffic.mjs';

const LINES = 1_000_000;

export default () =>
  withLogCommands(async (folder, { advise, replay }) => {
    const log = join(folder, 'access.log');
    const row = (measure, values) => ({ measure, unit: 'lines/s', better: 'higher', values });
    writeLog(log, { lines: LINES, clients: 100_000, seed: 7 });
    const goaccess = async () => {
      const flags = ['--log-format=COMBINED', '--no-global-config', '--no-progress', '-o', join(folder, 'report.json')];
      return { perSecond: LINES / (await timed('goaccess', [log, ...flags])).seconds };
    };
    const subjects = { advise, replay, goaccess };
    const speeds = await inTurns(Object.keys(subjects), async (name) => (await subjects[name](log)).perSecond);
    const rows = ['advise', 'replay'].map((name) =>
      row(`${name}, 1,000,000 combined-format lines`, { ratepact: speeds[name], goaccess: speeds.goaccess }),
    );
    for (const format of ['json', 'csv']) {
      writeLog(log, { lines: LINES / 2, clients: 50_000, format, seed: 8 });
      const { perSecond } = await advise(log, '--by', 'header:x-api-key');
      rows.push(row(`advise by API key, 500,000 lines of ${format.toUpperCase()}`, { ratepact: perSecond }));
    }
    return rows;
  });
