// The entry point of xaidiff's web page when a server runs it: the Gradio app of `xaidiff app`. The
// other entry point, `site.js`, is for a static site.
//
// The page explains an image classifier by editing pictures. The two entry points differ only in
// the page's source: the object that the page calls to classify and edit a picture. Here the source
// forwards those calls to the server.

import { mountPage } from "./page.js";
import { serverSource } from "./server.js";

/**
 * Starts the page. The catalogue is the server's description of the classifiers on offer and of the
 * default settings. `mountPage` connects the page's controls.
 * @param {Catalogue} catalogue
 */
export function start(catalogue) {
  mountPage(catalogue, serverSource(catalogue));
}
