import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';

const OTHER_NAMES = { chromium: ['chromium-browser', 'google-chrome'] };

/** The path of a program, if it is installed. Debian keeps servers in /usr/sbin, which only root has on its PATH. */
export function findProgram(name) {
  const folders = [...process.env.PATH.split(delimiter), '/usr/sbin'];
  const names = [name, ...(OTHER_NAMES[name] ?? [])];
  return names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
}
