export function revise(order: unknown, note: string): unknown {
  const { lines } = order as { lines: object[] };
  return { lines: lines.map((line) => ({ ...line, note })) };
}

export function double(n: number): number {
  return 2 * n;
}
