// Starts the page inside the Gradio app.
import { mountPage } from "./page.js";
import { serverSource } from "./server.js";

/** @param {Catalogue} catalogue */
export function start(catalogue) {
  mountPage(catalogue, serverSource(catalogue));
}
