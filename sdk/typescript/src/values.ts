/** Turns values into JSON, and refuses those that `JSON.stringify` would quietly change. */

import { InvalidRequest, messageOf } from "./errors.js";
import type { Json } from "./types.js";

/** A copy made of JSON's own types. Fields that are `undefined` are left out. */
export function plain(value: unknown): Json {
  try {
    return JSON.parse(JSON.stringify([value], check))[0];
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
