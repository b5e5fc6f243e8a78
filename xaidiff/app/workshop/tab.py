"""Put together the Gradio app of the web page's "Your model" tab.

In the tab, the person who started the server runs xaidiff's commands on their own classifier.
`FormPanel` describes the classifier and starts a command, and `RunsPanel` shows the results.
`routes.py` mounts the app behind its guard.
"""

import gradio as gr

from xaidiff.app.workshop.form_panel import FormPanel
from xaidiff.app.workshop.runs_panel import RunsPanel
from xaidiff.app.workshop.work_folder import WorkFolder

# A restarted server refuses the old token, and Gradio would try to reconnect for ever. A reload
# shows the page that explains this.
SCRIPT = """setInterval(async () => {
    const answer = await fetch("gradio_api/app_id").catch(() => null);
    if (answer?.status === 403) location.reload();
}, 3000);"""
# What the theme cannot say.
CSS = """
#xd-header { align-items: center; flex-wrap: nowrap; }
#xd-header h1 { margin: 0; font-size: 21px; font-weight: 750; letter-spacing: -0.03em; }
.xd-picker input[type="text"] { border: 1px solid var(--input-border-color); border-radius: 4px; }
.xd-picker .input-container { gap: 6px; align-items: center; }
.main.app { padding: 12px clamp(12px, 3vw, 32px) !important; }
.html-container { padding: 0 !important; }
.xd-step > button { margin-top: auto; }
.xd-step > * { flex-grow: 0 !important; }
.xd-list .wrap:has(> label) { flex-flow: column; max-height: 260px; overflow-y: auto; gap: 4px; }
.xd-list, .xd-box, .xd-folders, .xd-notebook { overflow-wrap: anywhere; }
.xd-unseen, .xd-message:not(:has(p)) { display: none !important; }
.xd-good { --tone: light-dark(#15753a, #6fdb94); }
.xd-plain { --tone: var(--body-text-color-subdued); }
.xd-doubtful { --tone: light-dark(#8a4b08, #f5bd68); }
.xd-bad { --tone: light-dark(#b3261e, #ff9b93); }
.dark { color-scheme: dark; }
.xd-box { padding: 10px 14px !important; border-left: 5px solid var(--tone); border-radius: 8px;
  background: color-mix(in srgb, var(--tone) 10%, var(--body-background-fill)) !important; }
.xd-box h3 { margin-top: 0 !important; }
.xd-box .xd-mark { color: var(--tone); font-weight: 700; }
.xd-box progress { width: 100%; accent-color: var(--color-accent); }
#xd-result iframe { width: 100%; height: 80vh; border: 1px solid var(--border-color-primary); }
#xd-pictures .caption-label { display: none; }
#xd-pictures .grid-wrap { min-height: 0; max-height: none; }
#xd-pictures .grid-container { grid-template: none / repeat(auto-fill, minmax(max(68px, 11%), 1fr));
  grid-auto-rows: auto; }
#xd-cards .xd-stripe * { color: #fff; }
#xd-cards .xd-notebook { max-width: none; }
#xd-cards .xd-cards { grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); }
"""


def build_theme() -> gr.Theme:
    """Return a theme with the main page's colours. Gradio's fonts would come from Google."""
    theme = gr.themes.Default(
        primary_hue="indigo", font=("system-ui", "sans-serif"), font_mono=("monospace",)
    )
    return theme.set(
        button_primary_background_fill="#5140d1",
        button_primary_background_fill_dark="#b3a8ff",
        button_primary_text_color_dark="#15112e",
        body_text_color_subdued="#5a6270",
        body_text_color_subdued_dark="#a6adb9",
        block_title_text_color="*body_text_color",
        block_title_text_color_dark="*body_text_color",
        block_title_text_weight="600",
    )


def build_tab(work: WorkFolder, main_page: str) -> gr.Blocks:
    """Return the tab's app. `main_page` is the URL to which its header leads back."""
    with gr.Blocks(title="xaidiff: your model", analytics_enabled=False) as page:
        with gr.Row(elem_id="xd-header"):
            gr.Markdown("# xaidiff: your model")
            gr.Button("Examples", link=main_page, size="md", scale=0, min_width=100)
        RunsPanel(work, FormPanel()).connect(page)
    return page
