// Runroster's two scalars: a DateTime becomes a Date, and an integer in a JSON value stays exact.
import { Scalar } from "@apollo/client";

export const DateTime = new Scalar({
  parse: (text) => new Date(text),
  serialize: (date) => date.toISOString(),
});

// JSON.parse rounds an integer over 2^53 before Apollo sees it, so these two work on the socket's own text.
export function reviveBigIntegers(key, value, context) {
  const isRounded = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return isRounded ? BigInt(context.source) : value;
}

export function writeBigIntegers(key, value) {
  return typeof value === "bigint" ? JSON.rawJSON(String(value)) : value;
}
