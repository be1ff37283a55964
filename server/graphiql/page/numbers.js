// Runroster stores JSON numbers exactly, but JavaScript rounds integers over 2^53 and long fractions.

function exactly(_key, value, context) {
  if (typeof value !== "number") return value;
  // JSON.stringify writes a raw value back digit for digit.
  if (context) return String(value) === context.source ? value : JSON.rawJSON(context.source);
  if (Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
  throw new RangeError(`This browser would round a number near ${value}. A newer one keeps it exact`);
}

/**
 * GraphiQL calls JSON.parse itself, to send Variables and to prettify them, and has no option for how. So it is
 * replaced for the whole page, which also covers answers and the messages of a socket.
 */
export function keepNumbersExact() {
  const parse = JSON.parse;
  JSON.parse = (text, reviver) => parse(text, reviver ?? exactly);
}
