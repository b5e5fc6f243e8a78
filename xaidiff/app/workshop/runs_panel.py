"""The lower half of the web page's "Your model" tab: the list of runs, and the chosen run's result.

A *run* is one execution of an xaidiff command on the user's classifier. "check" tests its settings,
"audit" finds the *reasons* that it relies on, "repair" fine-tunes a copy to ignore some of them,
and "fit" trains an *editor*, a network that edits images. A repair or a fit writes a *bundle*: a
folder with the classifier, which a later run can take as its model.

The server holds all state, and the browser asks for it every second. Each answer changes only the
components that differ from what the browser has, so a report keeps its scroll position, and ticked
reasons stay ticked. The chosen run changes only when the user chooses, starts or deletes one.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import gradio as gr

from xaidiff.app.workshop.controls import Values, listen, message_box, unseen_text
from xaidiff.app.workshop.form import FIELDS, STEPS, printable
from xaidiff.app.workshop.form_panel import FormPanel
from xaidiff.app.workshop.outcome import list_entry, outcome_of, title
from xaidiff.app.workshop.picker import PathPicker
from xaidiff.app.workshop.run import Run, modification_time
from xaidiff.app.workshop.trial_panel import TrialPanel
from xaidiff.app.workshop.work_folder import WorkFolder
from xaidiff.viz.html import render

_POLL_SECONDS = 1
# The characters from the end of a log that are shown.
_MAX_LOG_LENGTH = 8000
# Brings the result into view, unless the step did not start and a message says why. Gradio draws
# either a moment after the event, so this looks for them ten times a second, for five seconds.
_SCROLL_TO_RESULT = """async () => {
    for (let tries = 0; tries < 50; tries++) {
        await new Promise((resolve) => setTimeout(resolve, 100));
        const message = document.querySelector(".xd-message [role=alert]");
        const target = message ?? document.querySelector("#xd-result");
        target?.scrollIntoView({ block: message ? "nearest" : "start" });
        if (target) return;
    }
}"""


class RunsPanel:
    """The list of runs, and the controls that show and act on the chosen one."""

    def __init__(self, work: WorkFolder, form: FormPanel) -> None:
        self._work = work
        self._form = form
        gr.Markdown("## 3. Read the results")
        self._list = gr.Radio(label="Your results", visible=False, elem_classes="xd-list")
        self._editor = unseen_text()  # the chosen fit's name, and when it last saved
        with gr.Column(visible=False, elem_id="xd-result") as self._result:
            self._outcome = gr.HTML(padding=False)
            self._add_actions()
            self._add_repair()
            self._errors = message_box()
            TrialPanel(work, self._list, self._editor)
            self._report = gr.HTML(padding=False)
            with gr.Accordion("Command and log", open=False):
                self._command = gr.Textbox(label="Command", interactive=False, buttons=["copy"])
                self._log = gr.Textbox(label="Log", interactive=False, max_lines=14)
        self._folders = gr.HTML(padding=False)
        self._poll_errors = message_box()
        # For each component, a hash of the last update that this browser was sent.
        self._seen = gr.Textbox("", visible=False)
        self._timer = gr.Timer(_POLL_SECONDS)

        self._fields = form.fields | {"unwanted": self._reasons, "test": self._test}
        self._outputs = [
            *form.buttons.values(),
            *(self._list, self._folders, self._seen),
            *(self._result, self._outcome, self._report, self._command, self._log),
            *(self._stop, self._resume, self._audit, self._download),
            *(self._delete, self._confirmation, self._question),
            *(self._repair_form, self._reasons, self._repair, self._editor),
        ]

    def _add_actions(self) -> None:
        def button(label: str, **options: Any) -> gr.Button:
            return gr.Button(label, size="md", scale=0, min_width=150, **options)

        with gr.Row():
            self._stop = button("Stop", variant="stop")
            self._resume = button("Continue")
            self._audit = button("Audit it")
            self._download = button("Download", link="#")
            self._delete = button("Delete")
        with gr.Column(visible=False, variant="panel") as self._confirmation:
            self._question = gr.Markdown()
            with gr.Row():
                self._confirm = button("Delete for good", variant="stop")
                self._keep = button("Keep it")

    def _add_repair(self) -> None:
        with gr.Column(variant="panel") as self._repair_form:
            self._reasons = gr.CheckboxGroup(
                label=FIELDS["unwanted"],
                info="The report below shows each reason. Tick those that the model should ignore. "
                "A copy of it is trained, and yours stays as it is.",
                elem_classes="xd-list",
            )
            self._test = PathPicker(
                "test",
                "Labelled images in which those reasons do not give the label away. Without them, "
                "nothing shows whether the repair helped.",
                near=self._form.fields["folder"],
            ).box
            self._repair = gr.Button(STEPS["repair"], variant="primary", size="md")

    def connect(self, page: gr.Blocks) -> None:
        """Add the events."""
        work = self._work
        for step, button in self._form.buttons.items():
            self._on_start(button, lambda form, _, step=step: work.start(step, form))
        self._on_start(self._repair, lambda form, chosen: work.start("repair", form, chosen))
        self._on_start(self._audit, lambda form, chosen: work.start("audit", form, chosen))
        self._on_start(self._resume, lambda form, chosen: work.resume(chosen, form))

        chosen = [self._list]
        listen([self._stop.click], self._stop_run, chosen, self._outputs, self._errors)
        listen([self._delete.click], self._ask_to_delete, chosen, self._outputs, self._errors)
        listen([self._confirm.click], self._delete_run, chosen, self._outputs, self._errors)
        listen(
            [self._list.input, self._keep.click],
            lambda values: self._show(values[self._list]),
            chosen,
            self._outputs,
            self._errors,
            trigger_mode="always_last",
        )
        on_load = [*self._outputs, *self._form.components, self._test]
        listen([page.load], self._restore, [], on_load, self._poll_errors)
        polled = [self._list, self._seen]
        listen([self._timer.tick], self._poll, polled, self._outputs, self._poll_errors)

    def _on_start(self, button: gr.Button, start: Callable[..., Run]) -> None:
        """Have a button call `start` with the form's values and the chosen run's name."""

        def start_and_show(values: Values) -> Values:
            form = {name: values[control] for name, control in self._fields.items()}
            form["unwanted"] = ",".join(map(str, form["unwanted"] or ()))
            run = start(form, values[self._list])
            return self._choose(run.name) | {self._form.errors: "", self._errors: ""}

        errors = self._form.errors if button in self._form.buttons.values() else self._errors
        inputs = [*self._fields.values(), self._list]
        outputs = [*self._outputs, self._form.errors, self._errors]
        started = listen([button.click], start_and_show, inputs, outputs, errors)
        started.then(None, js=_SCROLL_TO_RESULT)

    def _restore(self, _values: Values) -> Values:
        """Fill in the form as it was left, and show the run that is going on, or the latest."""
        runs = self._work.runs().values()
        first = max(runs, key=lambda run: run.process() is not None, default=None)
        form = self._work.form()
        controls = self._form.restore(form) | {self._test: printable(form.get("test", ""))}
        return controls | self._choose(first.name if first else None)

    def _stop_run(self, values: Values) -> Values:
        self._work.stop()
        return self._show(values[self._list])

    def _ask_to_delete(self, values: Values) -> Values:
        run = self._work.run(values[self._list])
        question = f"Delete this {run.step} and its files?"
        if self._work.users_of(run):
            question += " Other results use its model, so that stays until they are deleted too."
        return {self._question: question, self._confirmation: gr.update(visible=True)}

    def _delete_run(self, values: Values) -> Values:
        self._work.delete(values[self._list])
        return self._choose(next(iter(self._work.runs()), None))

    def _choose(self, name: str | None) -> Values:
        """Mark a run in the list, and show it."""
        updates = self._show(name)
        updates[self._list]["value"] = name
        return updates

    def _show(self, name: str | None) -> Values:
        """Show a run afresh, after the user has acted."""
        view = self._view(name)
        return view | {self._seen: _hashes(view), self._confirmation: gr.update(visible=False)}

    def _poll(self, values: Values) -> Values:
        """Return the updates that the browser has not had yet."""
        view = self._view(values[self._list])
        hashes = _hashes(view)
        pairs = zip(view.items(), hashes.split(), strict=True)
        seen = values[self._seen].split()
        changes = {component: update for (component, update), key in pairs if key not in seen}
        return changes and changes | {self._seen: hashes}

    def _view(self, name: str | None) -> Values:
        """Return an update for every component, for when the run with this name is chosen."""
        runs = self._work.runs()
        is_idle = not any(run.process() for run in runs.values())
        entries = [(printable(list_entry(run)), run.name) for run in runs.values()]
        folders = render("work_folders", folders=self._work.folders(), has_runs=bool(runs))
        run = runs.get(name or "")
        view = {
            self._list: gr.update(choices=entries, visible=bool(runs)),
            self._folders: printable(folders),
            self._result: gr.update(visible=run is not None),
        }
        for button in (*self._form.buttons.values(), self._repair, self._delete):
            view[button] = gr.update(interactive=is_idle)
        return view | (self._run_view(run, is_idle) if run else {})

    def _run_view(self, run: Run, is_idle: bool) -> Values:
        state = run.state()
        has_ended = state not in ("running", "stopping")
        report = run.report()
        url = f"runs/{quote(run.name)}"
        outcome = render(
            "run_outcome", title=title(run), outcome=outcome_of(run), busy=not has_ended
        )
        reasons = [(f"{number}. {words}", number) for number, words in run.reasons().items()]
        is_unfinished_audit = run.step == "audit" and state in ("stopped", "cut off")
        editor_time = run.editor_time() if has_ended and run.step == "fit" else 0
        return {
            self._outcome: printable(outcome),
            self._stop: gr.update(
                value="Stop" if state == "running" else "Stop at once", visible=not has_ended
            ),
            self._resume: gr.update(
                value="Fit further" if run.step == "fit" else "Continue",
                visible=is_unfinished_audit or (has_ended and run.step == "fit"),
                interactive=is_idle,
            ),
            self._audit: gr.update(visible=has_ended and run.has_bundle(), interactive=is_idle),
            self._download: gr.update(
                link=f"{url}/download", visible=has_ended and bool(report or run.has_bundle())
            ),
            self._repair_form: gr.update(visible=has_ended and bool(reasons)),
            self._reasons: gr.update(choices=reasons, value=[]),
            self._editor: f"{run.name} {editor_time}" if editor_time else "",
            self._report: render(
                "run_report",
                url=report and f"{url}/report?version={modification_time(report)}",
                is_picture=run.step == "fit",
            ),
            self._command: printable(run.record["command"]),
            self._log: run.log().strip()[-_MAX_LOG_LENGTH:],
        }


def _hashes(view: Values) -> str:
    """Return a hash of each update and its position, with spaces between them."""
    texts = (json.dumps(numbered) for numbered in enumerate(view.values()))
    return " ".join(hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts)
