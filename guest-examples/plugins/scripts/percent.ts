const PERCENT = 5;

export function apply(cents: number): number {
  return Math.round((cents * (100 - PERCENT)) / 100);
}
