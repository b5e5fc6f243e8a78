"""Rewrite a message of the command line for the web page's "Your model" tab.

xaidiff's messages name their remedies as flags ("give --size"), as Python arguments ("size=") or as
commands ("run 'xaidiff fit'"). The tab's user has none of those, but a form with fields and
buttons. So every message that the tab shows passes through `in_tab_words`, which has three rules:

1. A flag, argument or command for which the tab has a control becomes that control's label.
2. Where a message gave both the flag and the argument, the label stands once.
3. Advice that the tab has no control for is left out. A run's log still has it.
"""

import re

from xaidiff.app.workshop.form import CHECKBOXES, FIELDS, STEPS

# The field for each flag, and for each Python argument, whose name is not the field's own.
_FLAG_FIELDS = {"classifier": "model"}
_ARGUMENT_FIELDS = {"labels": "classes", "check": "no-check"}
_ARGUMENTS = "labels|size|mean|std|outputs|multilabel|crop|bgr|check|groups"

# A name counts only as a whole word, and not as a part of a path or of a quoted label.
_START = r"(?<![^\s(])"
_END = r"(?![\w/-]|\.\w)"
_FLAG = re.compile(rf"{_START}--([a-z][a-z-]*){_END}")
# The value of a switch or a choice is left out, since its control shows what can be chosen.
_ARGUMENT = re.compile(rf"{_START}({_ARGUMENTS})=(?:True|False|'\w+')?")
_COMMAND = re.compile(rf"(?:'xaidiff |Explainer\.)({'|'.join(STEPS)})\b(?:'|(?! -))")
_LABEL = f"“(?:{'|'.join(FIELDS.values())})”"
_CHECKBOX = f"“(?:{'|'.join(FIELDS[name] for name in CHECKBOXES)})”"
_BUTTON = f"“(?:{'|'.join(STEPS.values())})”"

# Patterns that mend the grammar around the labels, each with its replacement.
_REPHRASINGS = (
    (rf"({_LABEL}|{_BUTTON})(?: \w+\|\w+)?(?:,? or \1| \(\1\))", r"\1"),  # rule 2
    (rf"\bpass (?={_CHECKBOX})", "tick "),
    (rf"\bPass (?={_CHECKBOX})", "Tick "),
    (rf"\brun (?={_BUTTON})", "press "),
    (rf"\bRun (?={_BUTTON})", "Press "),
    (rf"(?<=further ){_BUTTON}", "fit"),
    (rf"\bno ({_CHECKBOX})", r"\1 unticked"),
    (rf"(?<=\d) ({_CHECKBOX})", r" and \1 ticked"),
    (rf"(?<=\d) (?={_LABEL})", " and "),
    (rf"Leave out ({_LABEL})", r"Leave \1 empty"),
)

# What is left of the command line and of xaidiff's Python API after rule 1.
_FOREIGN = re.compile(
    rf"{_FLAG.pattern}|{_START}(?:'xaidiff |(?:xaidiff|Classifier|Explainer)\.[A-Za-z]|channels=)"
    r"|module:function|\] in Python"
)
# Another program's command, such as 'hf download ...', is advice that anyone can follow.
_OTHER_COMMAND = re.compile(rf"{_START}'(?!xaidiff )\w+ [^']*'")
_LEFT_OUT = "(Further advice applies only to the command line or Python.)"


def in_tab_words(message: str) -> str:
    """Return a message that names the tab's controls, and no flag or Python argument."""
    # These are argparse's words.
    message = re.sub(r" \(see 'xaidiff \w+ --help'\)", ".", message).removeprefix("argument ")
    message = _FLAG.sub(lambda match: _label_for(match, _FLAG_FIELDS), message)
    message = _ARGUMENT.sub(lambda match: _label_for(match, _ARGUMENT_FIELDS), message)
    message = _COMMAND.sub(lambda match: f"“{STEPS[match[1]]}”", message)
    for pattern, replacement in _REPHRASINGS:
        message = re.sub(pattern, replacement, message)

    sentences = re.split(r"(?<=[.?]) (?=[A-Z“'-])", message)
    usable = [part for part in map(_usable_part, sentences) if part]
    if not usable:
        return message  # one that is all about a flag is still better than none
    return " ".join(usable if len(usable) == len(sentences) else [*usable, _LEFT_OUT])


def report_in_tab_words(report: str) -> str:
    """Return an HTML report in which each command or flag that has a control is that control."""

    def label(match: re.Match[str]) -> str:
        text = STEPS.get(match["step"]) or FIELDS.get(match["flag"])
        return f"“{text}”" if text else match[0]

    return re.sub(r"<code>(?:xaidiff (?P<step>\w+)|--(?P<flag>[a-z-]+))[^<]*</code>", label, report)


def _label_for(match: re.Match[str], renamed_fields: dict[str, str]) -> str:
    """Return the quoted label for a matched flag or argument, or the match if it has no field."""
    field = renamed_fields.get(match[1], match[1])
    if field not in FIELDS:
        return match[0]
    space = " " if re.match(r"=[^\s,.]", match.string[match.end() - 1 :]) else ""
    return f"“{FIELDS[field]}”{space}"


def _is_foreign(text: str) -> bool:
    return _FOREIGN.search(_OTHER_COMMAND.sub("", text)) is not None


def _usable_part(sentence: str) -> str:
    """Return a sentence without those of its alternatives that the tab has no control for."""
    if not _is_foreign(sentence):
        return sentence
    first, *others = re.split(r", or |; ", sentence.removesuffix("."))
    if _is_foreign(first):
        return ""
    usable = [other for other in others if not _is_foreign(other)]
    return ", or ".join([first, *usable]) + "."
