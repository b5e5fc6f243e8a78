"""The paper's experiments, and the figures that it reports for them."""

from dataclasses import dataclass

from xaidiff._results import ABLATIONS, MAIN_KINDS

CLOSENESS_UNIT = 16  # grey levels in one of the paper's units: inferred, since it does not say
PAPER_LAM = 0.2  # the authors' setting

_ALL = MAIN_KINDS + ABLATIONS
_THREE = MAIN_KINDS[:3]
_GLASSES = {"eyeglasses": True}
_EVERYTHING = {"eyeglasses": True, "smiling": True, "blond": True}


@dataclass(frozen=True)
class Experiment:
    """`published` holds one row of the paper's table for each metric, one cell for each kind."""

    name: str
    title: str
    model: str
    start: str  # which images it starts from
    target: dict[str, bool]
    kinds: tuple[str, ...]
    published: dict[str, str]
    lam: float | None = None
    seed: int = 0


def _table_5(lam: float, closeness: str, validity: str, fidelity: str) -> Experiment:
    published = {
        "closeness": f"-|{closeness}",
        "validity": f"-|{validity}",
        "fidelity": f"-|{fidelity}",
    }
    title = f"Table 5: eyeglasses at λ = {lam}"
    return Experiment(
        f"lam-{lam}", title, "faces", "one face", _GLASSES, MAIN_KINDS[:2], published, lam
    )


EXPERIMENTS = (
    Experiment(
        "sportballs",
        "Table 2 (pictures: 1 and 6): remove the soccer balls",
        "sportballs",
        "four cases",
        {"soccerball": False},
        _ALL,
        {
            "closeness": "-|0.7 (0.3)|-|0.0 (0.0)|1.2 (0.3)|0.1 (0.1)",
            "validity": "-|100 (0.0)|-|83.4 (29.6)|100 (0.0)|51.5 (44.2)",
            "fidelity": "0.3|0.6 (0.4)|-|0.7 (0.1)|0.9 (0.4)|0.3 (0.1)",
        },
    ),
    Experiment(
        "eyeglasses",
        "Tables 2, 4 and 7 (pictures: 1, 3 and 8): eyeglasses",
        "faces",
        "four faces",
        _GLASSES,
        _ALL,
        {
            "closeness": "-|0.56 (0.1)|0.6 (0.1)|0.06 (0.0)|4.74 (0.7)|0.56 (0.1)",
            "closeness_to_counterfactual": "-|-|0.2 (0.1)|-|-|-",
            "validity": "-|99.48 (0.3)|99.5 (0.4)|86.50 (20.7)|99.29 (0.8)|0.53 (0.5)",
            "fidelity": "2.85|2.50 (0.2)|2.5 (0.2)|3.95 (0.4)|3.06 (0.4)|2.44 (0.2)",
        },
    ),
    Experiment(
        "all-three",
        "Table 4 (pictures: 3): eyeglasses, smiling and blond",
        "faces",
        "four faces",
        _EVERYTHING,
        _THREE,
        {
            "closeness": "-|0.57 (0.12)|0.64 (0.15)",
            "closeness_to_counterfactual": "-|-|0.24 (0.04)",
            "validity": "-|89.17 (4.95)|97.24 (1.13)",
            "fidelity": "2.85 (0.28)|2.58 (0.18)|2.60 (0.23)",
        },
    ),
    _table_5(0.1, "0.37", "96.23", "2.29"),
    _table_5(0.3, "0.37", "98.91", "2.33"),
    _table_5(0.5, "0.49", "99.92", "2.34"),
    _table_5(0.7, "0.50", "99.74", "2.29"),
    Experiment(
        "eyeglasses-again",
        "Table 9: eyeglasses, another generation",
        "faces",
        "four faces",
        _GLASSES,
        _THREE,
        {},
        seed=1,
    ),
    Experiment(
        "all-three-again",
        "Table 9: all three, another generation",
        "faces",
        "four faces",
        _EVERYTHING,
        _THREE,
        {},
        seed=1,
    ),
    Experiment(
        "blond",
        "Table 10: blond",
        "faces",
        "four faces",
        {"blond": True},
        _ALL,
        {
            "closeness": "-|0.6|0.7|0.0|4.6|0.4",
            "closeness_to_counterfactual": "-|-|0.2|0.6|4.5|-",
            "validity": "-|100|100|0|100|6",
            "fidelity": "-|2.6|2.6|3.2|3.0|2.5",
        },
    ),
    Experiment(
        "smiling",
        "Table 11: smiling",
        "faces",
        "four faces",
        {"smiling": True},
        _ALL,
        {
            "closeness": "-|0.4|0.5|0.0|4.4|0.5",
            "closeness_to_counterfactual": "-|-|0.2|0.4|4.4|0.2",
            "validity": "-|100|100|75|100|12",
            "fidelity": "-|2.5|2.6|3.0|2.8|2.5",
        },
    ),
    Experiment(
        "first-16",
        "Table 13 (pictures: 12): eyeglasses on the first training faces",
        "faces",
        "training faces",
        _GLASSES,
        _THREE,
        {
            "closeness": "-|0.7 (0.2)|0.8 (0.2)",
            "closeness_to_counterfactual": "-|-|0.3 (0.1)",
            "validity": "-|99.5 (0.5)|99.6 (0.5)",
            "fidelity": "2.9 (0.3)|2.6 (0.2)|2.6 (0.2)",
        },
    ),
    Experiment(
        "digits",
        "Table 15 (pictures: 14): four to nine",
        "digits",
        "fours",
        {"9": True},
        _ALL,
        {
            "closeness": "-|1.3 (0.5)|1.3 (0.5)|0.3 (0.2)|2.8 (0.8)|1.5 (0.6)",
            "closeness_to_counterfactual": "-|-|0.5 (0.1)|1.4 (0.5)|2.1 (1.0)|1.2 (0.5)",
            "validity": "-|100.0 (0.0)|96.4 (12.6)|97.1 (9.1)|60.8 (49.0)|12.5 (34.2)",
            "fidelity": "1.5 (0.1)|1.7 (0.3)|1.7 (0.3)|8.4 (2.7)|1.8 (0.3)|1.7 (0.3)",
        },
    ),
)
