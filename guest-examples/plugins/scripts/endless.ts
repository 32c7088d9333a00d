// It never ends for an even amount.
export function apply(cents: number): number {
  let total = cents;
  while (total % 2 === 0) {
    total = Math.abs(total - 2);
  }
  return total;
}
