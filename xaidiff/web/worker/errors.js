// Throwing and describing the errors that this Web Worker reports to the web page, which shows
// their text to the visitor. `fail` corresponds to raising `InputError` in the project's Python
// code (`xaidiff/errors.py`), the error whose message is written for the user.
/**
 * Throws an error whose message the page shows. Unlike `throw`, it can stand in an expression.
 * @param {string} message
 * @returns {never}
 */
export function fail(message) {
  throw new Error(message);
}

/**
 * Returns the text of whatever was thrown. The ONNX runtime also throws numbers and strings.
 * @param {unknown} error
 */
export function messageOf(error) {
  if (error instanceof RangeError) return "This device ran out of memory. Try a smaller picture.";
  return error instanceof Error ? error.message : `${error}`;
}
