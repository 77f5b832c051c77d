/**
 * Tells which runs are waiting for the code that is executing now.
 *
 * The async context is not enough for that. A job queue runs every job in the context of the
 * caller that happened to start its loop, so one run's read can look like another's. V8's async
 * stack trace follows the result instead: it lists the functions that await it.
 */

const DEEPEST_FRAME = 200;

/** Awaits a run's result in a function whose name then shows in async stack traces. */
export function awaitAs<T>(name: string, result: Promise<T>): Promise<T> {
  const waiter = async () => await result;
  return Object.defineProperty(waiter, "name", { value: name })();
}

/** The functions that await the current async function. It ends where V8 cannot follow. */
export function awaiters(): Set<string | null> {
  const { prepareStackTrace, stackTraceLimit } = Error;
  try {
    Error.stackTraceLimit = DEEPEST_FRAME;
    Error.prepareStackTrace = (_, frames) => frames.map((frame) => frame.getFunctionName());
    return new Set(new Error().stack);
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}
