import { chromium } from 'playwright-core';
import { findProgram } from './programs.mjs';

/** Launches the Chromium that `CHROMIUM` names or that is on the PATH, as a Playwright browser. Close it afterwards. */
export function launchBrowser() {
  const executablePath = process.env.CHROMIUM ?? findProgram('chromium');
  if (!executablePath) throw new Error('Install Chromium, or set CHROMIUM to the path of a Chrome or Chromium.');
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}
