import { readFileSync, readlinkSync } from 'node:fs';
import { hostname } from 'node:os';

/** The process that holds a run's lease. */
interface Holder {
  host: string;
  pid: number;
  /** Where its pid means something. Containers and clones may share a host's name, and not their processes. */
  space: string;
}

/** The tokens of runs that this process has left without being able to say so. It need not wait out their leases. */
export const abandoned = new Set<string>();

let self: Holder | undefined;

function thisHolder(): Holder {
  self ??= { host: hostname(), pid: process.pid, space: pidSpace() };
  return self;
}

function pidSpace(): string {
  try {
    return `${readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim()} ${readlinkSync('/proc/self/ns/pid')}`;
  } catch {
    // Only Linux has these.
    return '';
  }
}

export const thisProcess = (): string => JSON.stringify(thisHolder());

export function describeHolder(holder: string): string {
  const { host, pid }: Holder = JSON.parse(holder);
  return `process ${pid} on ${host}`;
}

/** Whether it has surely ended, which can be known only on its own machine. Then nobody need wait out its lease. */
export function hasDied(holder: string): boolean {
  const { host, pid, space }: Holder = JSON.parse(holder);
  if (host !== thisHolder().host || space !== thisHolder().space) return false;
  try {
    // Signal 0 only asks.
    return !process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH';
  }
}
