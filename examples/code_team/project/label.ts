export function label(cents: number): string {
  return `$${(cents / 100).toFixed(2)}`;
}
