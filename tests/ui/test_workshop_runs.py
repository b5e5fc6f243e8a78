"""What the app's "Your model" tab does behind its controls: its form, its runs and its words."""

import ast
import json
import re
import shutil
import sys

import onnx
import pytest
import shortcut
import torch
from known import ROOT, wait_until

from xaidiff import InputError
from xaidiff.app.workshop.form import read_form, read_inputs, step_options
from xaidiff.app.workshop.outcome import list_entry, outcome_of, title
from xaidiff.app.workshop.wording import in_tab_words
from xaidiff.app.workshop.work_folder import WorkFolder
from xaidiff.cli import build_parser
from xaidiff.repairing.comparing import Comparison, Group, Trend
from xaidiff.repairing.outcome import Outcome

OLD_WORK = ROOT / "tests" / "files" / "0.5.0" / "work"
AUDIT, FIT, REPAIR = "audit-55dc49f8", "fit-1cc37ecf", "repair-fb8783f8"


@pytest.fixture
def work(tmp_path):
    return WorkFolder(shutil.copytree(OLD_WORK, tmp_path / "xaidiff-work"))


@pytest.fixture
def form(tmp_path):
    (tmp_path / "model.pt2").touch()
    return {"model": tmp_path / "model.pt2", "folder": tmp_path, "mean": "0", "std": "1"}


@pytest.fixture
def stand_in(monkeypatch):
    """Replace the commands by a line of Python, which gets the status file as its argument."""

    def use(code):
        monkeypatch.setattr(
            "xaidiff.app.workshop.work_folder._LAUNCHER", (sys.executable, "-c", code)
        )

    use("import sys; open(sys.argv[1], 'w').write('130')")
    return use


def ended(run):
    wait_until(lambda: run.process() is None)
    return run


def test_the_form_names_what_is_missing(form, tmp_path):
    for change, message in [
        ({"model": tmp_path / "modle.pt2"}, r"“Model”: there is no file .*modle"),
        ({"model": "models/modle.pt2"}, "“Model”: there is no file"),
        ({"folder": ""}, "Fill in “Folder of images”"),
        ({"mean": "", "std": ""}, "Choose the “Normalisation”"),
        ({"std": ""}, "Choose the “Normalisation”"),
    ]:
        with pytest.raises(InputError, match=message):
            read_inputs(read_form(form | change))
    quoted = read_inputs(read_form(form | {"model": f'"{form["model"]}"'}))
    assert quoted.model == [f"--classifier={form['model']}", "--mean=0", "--std=1"]


def test_a_model_that_states_its_normalisation_is_not_asked_for_one(tmp_path):
    def options(model, **fields):
        return read_inputs(read_form({"model": model, "folder": tmp_path, **fields})).model

    siglip = "google/siglip-base-patch16-224"
    assert options(siglip, classes="a, b") == [f"--classifier={siglip}", "--classes=a, b"]
    bundle = OLD_WORK / "runs" / FIT
    assert options(bundle) == [f"--model={bundle}"]
    file, model = tmp_path / "model.onnx", onnx.ModelProto()
    onnx.save(model, file)
    with pytest.raises(InputError, match="Normalisation"):
        options(file)
    onnx.helper.set_model_props(model, {"Image.NominalPixelRange": "Normalized_1_1"})
    onnx.save(model, file)
    assert options(file) == [f"--classifier={file}"]


@pytest.mark.parametrize("step", ["check", "audit", "repair", "fit"])
def test_each_command_takes_all_that_the_form_gives_it(step, form):
    numbers = dict.fromkeys(["size", "count", "unwanted", "minutes"], "1")
    ticks = dict.fromkeys(["multilabel", "crop", "bgr", "align", "no-check"], True)
    texts = {"classes": "a,b", "outputs": "logits", "groups": "sex", "test": form["folder"]}
    filled = read_form(form | numbers | ticks | texts)
    inputs = read_inputs(filled)
    required = {"check": [], "repair": ["--out=o", "--audit=a"]}.get(step, ["--out=o"])
    words = [step, *inputs.images, *inputs.model, *step_options(step, filled), *required]
    args = build_parser().parse_args(words)
    assert getattr(args, "check", False) is False and args.bgr
    assert getattr(args, "groups", None) == (["sex"] if step == "audit" else None)


def test_a_table_of_only_groups_goes_to_the_audit_alone(form, tmp_path):
    photos, table = shortcut.write_folder(tmp_path / "photos", 2), tmp_path / "table.csv"
    filled = read_form(form | {"folder": photos, "labels": table, "groups": "sex"})
    table.write_text("file,sex\ndark/0.png,f\nlight/1.png,m\n")
    assert read_inputs(filled).images == [str(photos)]
    assert step_options("audit", filled) == ["--groups=sex", f"--labels={table}"]
    table.write_text("file,label,sex\ndark/0.png,dark,f\nlight/1.png,light,m\n")
    assert read_inputs(filled).images == [str(photos), f"--labels={table}"]


@pytest.mark.parametrize(
    ("message", "rewritten"),
    [
        ("Give it: size=, or --size.", "Give it: “Size”."),
        ("Leave out mean= or --mean.", "Leave “Mean” empty."),
        ("If so, pass --no-check (check=False).", "If so, tick “Go on despite a failed check”."),
        (
            "90% with --mean 0 --std 1/255 --bgr.",
            "90% with “Mean” 0 and “Standard deviation” 1/255 and “Blue first” ticked.",
        ),
        ("It is taken. Move it, or choose another --out.", "It is taken. Move it."),
        ("Run 'xaidiff fit' or Explainer.fit first.", "Press “Fit an editor” first."),
        ("No luck. Run 'hf download x --local-dir F' elsewhere.", None),
        ("/data/--size/a--mean.png has 3 “size=big” and “--bgr” in 2 “rows”.", None),
    ],
)
def test_messages_name_controls(message, rewritten):
    assert in_tab_words(message) == (rewritten or message)


def test_no_error_of_the_loaders_reaches_the_tab_with_a_flag_or_an_argument():
    messages = []
    for path in [*(ROOT / "xaidiff" / "loaders").glob("*.py"), ROOT / "xaidiff/data/vetting.py"]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "InputError":
                parts = getattr(node.args[0], "values", node.args)
                texts = [part.value if isinstance(part, ast.Constant) else "size" for part in parts]
                messages.append("".join(texts))
    foreign = re.compile(r" --[a-z]|\b(labels|size|multilabel|outputs|check)=|Classifier\b")
    assert sum(bool(foreign.search(message)) for message in messages) >= 10
    assert [text for text in map(in_tab_words, messages) if foreign.search(text)] == []


def test_a_crash_is_a_failure_even_after_a_restart(work, form, stand_in):
    stand_in("1 / 0")
    name = ended(work.start("audit", form)).name
    outcome = outcome_of(WorkFolder(work.root).run(name))
    assert outcome.tone == "bad" and "ZeroDivisionError" in outcome.lines[0].text


def test_one_run_goes_on_at_a_time_and_a_second_stop_ends_it(work, form, stand_in):
    stand_in("import time; time.sleep(100)")
    run = work.start("audit", form)
    for action in (lambda: work.start("check", form), lambda: work.delete(FIT)):
        with pytest.raises(InputError, match="The audit is still running"):
            action()
    work.stop()
    assert run.state() == "stopping"
    WorkFolder(work.root).stop()
    assert ended(run).state() == "stopped"


def test_a_failed_check_lists_its_problems_first(work):
    run = work.run("check")
    run.file("status").write_text("1")
    run.path("log").write_text("ok    outputs: 2 labels.\nFAIL  options: Try --std 1/255.\n")
    outcome = outcome_of(run)
    assert (outcome.tone, outcome.headline) == ("bad", "The check found 1 problem.")
    assert outcome.lines[0] == ("Options: Try “Standard deviation” 1/255.", "bad")


def test_a_repair_that_did_harm_says_so_in_the_list(work):
    run = work.run(REPAIR)
    run.path("log").write_text("The repair did harm on your test images. It fell.\nReport: r\n")
    assert ": did harm (" in list_entry(run)
    assert outcome_of(run).tone == "bad" and outcome_of(run).lines == [("It fell.", "plain")]


@pytest.mark.parametrize(
    ("trend", "harms_a_group", "verdict"),
    [
        (Trend.BETTER, False, "better"),
        (Trend.BETTER, True, "harmed some groups"),
        (Trend.WORSE, False, "did harm"),
        (Trend.WORSE, True, "did harm"),
        (Trend.UNCLEAR, False, "no clear gain"),
        (Trend.UNCLEAR, True, "did harm"),
        (None, False, "unverified"),
    ],
)
def test_every_headline_that_a_repair_prints_has_its_verdict(work, trend, harms_a_group, verdict):
    group = Group("cats", torch.ones(20), torch.full((20,), float(not harms_a_group)))
    test = trend and Comparison(before=None, after=None, trend=trend, classes=[group], subgroups=[])
    headline = Outcome(held_out=None, test=test, audit=None, audited_training_images=0).headline
    run = work.run(REPAIR)
    run.path("log").write_text(f"{headline} Some figures.\nReport: r\n")
    assert outcome_of(run).verdict == verdict


def test_a_stopped_audit_continues_as_it_began_and_keeps_its_place(work, form, stand_in):
    first = ended(work.start("audit", form | {"count": "7"}))
    ended(work.start("check", form))
    order = list(work.runs())
    again = ended(work.resume(first.name, form | {"count": "9", "mean": "5"}))
    assert again.record["command"] == first.record["command"] and list(work.runs()) == order


def test_a_deleted_repairs_model_stays_until_its_audit_is_deleted(work, stand_in):
    repair = work.run(REPAIR)
    audit = ended(work.start("audit", {}, source=REPAIR))
    assert "repaired" in title(audit) and work.users_of(repair) == [audit]
    work.delete(REPAIR)
    assert REPAIR not in work.runs() and repair.has_bundle()
    assert str(repair.path()) in ended(work.resume(audit.name, {})).record["command"]
    work.delete(audit.name)
    assert not repair.path().exists() and work.run(FIT).has_bundle()


def test_a_record_cannot_reach_outside_the_work_folder(work, tmp_path):
    (tmp_path / "mine").mkdir()
    file = work.run(FIT).file("json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"out": "../mine"}))
    with pytest.raises(InputError, match="outside the work folder"):
        work.delete(FIT)
    assert (tmp_path / "mine").exists()


def test_a_users_own_runs_folder_is_not_taken_over(tmp_path, form):
    (tmp_path / "runs").mkdir()
    with pytest.raises(InputError, match="would overwrite"):
        WorkFolder(tmp_path).start("check", form)


def test_work_is_found_wherever_the_app_starts(work, form, tmp_path, monkeypatch, stand_in):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setattr("pathlib.Path.home", lambda: home)
    monkeypatch.chdir(home)
    assert WorkFolder.default().runs() == {} and list(home.iterdir()) == []
    monkeypatch.chdir(tmp_path)  # where an earlier release has left its work
    assert WorkFolder.default().form()["classes"] == "dark,light"
    new = ended(WorkFolder.default().start("audit", form))

    monkeypatch.chdir(ROOT / "docs")
    found = WorkFolder.default()
    assert found.folders() == [home / "xaidiff-work", work.root] and new.root == found.root
    assert list(found.runs()) == [new.name, *work.runs()]
    repair = ended(found.start("repair", {"unwanted": "1"}, source=AUDIT))
    assert str(work.run(FIT).path()) in repair.record["command"] and "top left" in title(repair)
