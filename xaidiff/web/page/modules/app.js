// The entry point of xaidiff's web page when a server runs it: the Gradio app of `xaidiff app`. The
// other entry point, `site.js`, is for a static site.
//
// The page explains an image classifier by editing pictures. It is the same in both cases, but for
// its source, the object that answers its requests. Here the source asks the server.

import { mountPage } from "./page.js";
import { serverSource } from "./server.js";

/**
 * Starts the page. The catalogue is the server's description of its models and its defaults.
 * @param {Catalogue} catalogue
 */
export function start(catalogue) {
  mountPage(catalogue, serverSource(catalogue));
}
