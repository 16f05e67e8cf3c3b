"""One small set of votes in each layout, for the tests of reading."""

import ast
import re

import pandas as pd

ROWS = [
    ["007", "José", "crème"],
    ["007", "NA", "crème"],
    ["7", "José", "None"],
    ["7", "Zoë", "crème"],
    ["b", "Zoë", "None"],
]
NAMES = ["item", "worker", "label"]
FRAME = pd.DataFrame(ROWS, columns=NAMES)
HEADER = "item,worker,label\n"
LONG = HEADER + "".join(",".join(row) + "\n" for row in ROWS)
WIDE = "item,José,NA,Zoë\n007,crème,crème,\n7,None,,crème\nb,,,None\n"
JSON_LINES = FRAME.to_json(orient="records", lines=True, force_ascii=False)


def to_sorted_rows(votes):
    return sorted(votes.to_frame().to_numpy().tolist())


def parse_readings(error):
    """The options of each reading that an error lists, and the votes that it is said to give."""
    matches = re.findall(r"\n  (\w+=.*)\n +(?:.*: )?([\d,]+) votes?,", str(error))
    calls = (
        (ast.parse(f"f({arguments})", mode="eval").body, count) for arguments, count in matches
    )
    return [
        (
            {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords},
            int(count.replace(",", "")),
        )
        for call, count in calls
    ]
