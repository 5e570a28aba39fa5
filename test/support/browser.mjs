import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const NAMES = ['chromium', 'chromium-browser', 'google-chrome'];

/** Launches the Chromium that `CHROMIUM` names or that is on the PATH, as a Playwright browser. Close it afterwards. */
export function launchBrowser() {
  const candidates = process.env.PATH.split(delimiter).flatMap((folder) => NAMES.map((name) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? candidates.find((path) => existsSync(path));
  if (!executablePath) throw new Error('Install Chromium, or set CHROMIUM to the path of a Chrome or Chromium.');
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}
