/** Reads and writes JSON exactly, and refuses values that `JSON.stringify` would quietly change. */

import { randomUUID } from "node:crypto";
import { InvalidRequest, messageOf } from "./errors.js";
import type { Json } from "./types.js";

/** Node 20 gives no access to a number's text, so one passes through `JSON` as a marked string. */
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]*)"`, "g");
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Gives a `bigint` for an integer that a `number` would round. */
export function parse<T>(text: string): T {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const marked = text.replace(STRING_OR_NUMBER, (token) =>
    /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

/** A `number` past 2^53 gets an exponent, so that it is not taken for an exact integer. */
export function stringify(data: unknown, other?: typeof check): string {
  const text = JSON.stringify(data, function (key, value) {
    if (typeof value === "bigint") return MARK + value;
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    if (isRounded) return MARK + value.toExponential();
    return other ? other.call(this, key, value) : value;
  });
  return text.replace(MARKED, "$1");
}

/** A copy made of JSON's own types. Fields that are `undefined` are left out. */
export function plain(value: unknown): Json {
  try {
    return parse<[Json]>(stringify([value], check))[0];
  } catch (error) {
    throw new InvalidRequest(`the value cannot be written as JSON: ${messageOf(error)}`);
  }
}

function check(this: Record<string, unknown>, key: string, value: unknown): unknown {
  const original = this[key];
  const number = original instanceof Date ? original.getTime() : value;
  if (typeof number === "number" && !Number.isFinite(number)) {
    throw new TypeError(`it holds ${original}`);
  }
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  const isLeftOut = value === undefined && !Array.isArray(this);
  if (!isLeftOut && !["Null", "Boolean", "Number", "String", "Array", "Object"].includes(kind)) {
    throw new TypeError(`it holds ${value === undefined ? "undefined" : `a ${kind}`}`);
  }
  return value;
}
