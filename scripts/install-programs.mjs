// Installs the programs that the tests start, where they are missing, or says how to.
import { spawnSync } from 'node:child_process';
import { findProgram } from '../test/support/programs.mjs';

const PACKAGES = [
  { program: 'redis-server', debian: 'redis-server', brew: 'redis' },
  { program: 'nginx', debian: 'nginx-light', brew: 'nginx' },
  { program: 'chromium', debian: 'chromium', brew: 'chromium' },
  { program: 'openssl', debian: 'openssl', brew: 'openssl' },
];

const findMissing = () => PACKAGES.filter(({ program }) => !findProgram(program));
const names = (manager) => findMissing().map((entry) => entry[manager]);

function aptGet(...args) {
  const command = ['env', 'DEBIAN_FRONTEND=noninteractive', 'apt-get', '-qq', ...args];
  if (process.getuid() !== 0) command.unshift('sudo', '--non-interactive');
  spawnSync(command[0], command.slice(1), { stdio: 'inherit' });
}

if (findMissing().length > 0 && findProgram('apt-get')) {
  console.log(`Installing ${names('debian').join(', ')} for the tests`);
  aptGet('update');
  aptGet('install', '--yes', '--no-install-recommends', ...names('debian'));
}

if (findMissing().length > 0) {
  console.error(`The tests need ${names('program').join(', ')} on the PATH. Run one of:
  sudo apt-get install ${names('debian').join(' ')}
  brew install ${names('brew').join(' ')}`);
  process.exit(1);
}
