"""The command line: in-process where possible, and in a subprocess for signals and pipes."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd.cli import main
from fastcrowd.cli.options import parse_method
from fastcrowd.cli.output import format_preview
from fastcrowd.graph import REPEATS
from fastcrowd.io import Options
from fastcrowd.io.export import writers
from fastcrowd.io.formats.files import FILE_FORMATS
from fastcrowd.io.reading import LAYOUTS
from tests.io.platforms.test_platforms import EXPORTS
from tests.support.data import ROOT

VOTES, TRUTH = str(ROOT / "examples/votes.csv"), str(ROOT / "examples/truth.csv")
SMALL = "item,worker,label\n007,a,cat\n007,b,cat\n7,a,dog\n7,b,cat\n8,a,\n"
COMMAND = [sys.executable, "-m", "fastcrowd"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and named pipes")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("small.csv").write_text(SMALL)


def run_command(*arguments, exit_code=0, input=None):
    invocation = CliRunner().invoke(main, arguments, input, catch_exceptions=False)
    assert invocation.exit_code == exit_code, invocation.output
    return invocation


def test_labels_go_to_standard_output_and_the_summary_to_standard_error():
    invocation = run_command("aggregate", "-", "-m", "majority", input=SMALL)
    header, *rows = invocation.stdout.splitlines()
    assert header == "item,label,confidence,votes,tied"
    assert sorted(rows) == ["007,cat,1,2,false", "7,cat,0.5,2,true", "8,,,0,false"]
    assert "4 votes on 3 items by 2 workers" in invocation.stderr
    assert "  tied: 1 item\n  no vote: 1 item\n  next step: run `review`" in invocation.stderr
    assert run_command("aggregate", "small.csv", "-q").stderr == ""


@pytest.mark.parametrize(
    ("suffix", "read_table"),
    [
        ("csv", pd.read_csv),
        ("TSV", pd.read_table),
        ("parquet", pd.read_parquet),
        ("jsonl", lambda path: pd.read_json(path, lines=True)),
    ],
)
def test_outputs_match_the_library(suffix, read_table, monkeypatch):
    monkeypatch.setattr(writers, "_BATCH_ROWS", 64)
    outputs = "-o", f"labels.{suffix}", "--workers", f"workers.{suffix}"
    run_command("aggregate", VOTES, "-m", "harmonic:iterations=3", "--threads", "1", *outputs)
    result = fc.aggregate(VOTES, fc.Harmonic(iterations=3))
    for name, table in {"labels": result.item_table(), "workers": result.worker_table()}.items():
        written = read_table(f"{name}.{suffix}").fillna("")
        pd.testing.assert_frame_equal(written, table.fillna(""), check_dtype=False)


def test_method_parameters():
    method = parse_method("BSP:item-prior=(1,2), iterations=converge,self_influence=true")
    assert method == fc.BSP(item_prior=(1, 2), iterations="converge", self_influence=True)


def test_formulas_are_escaped_and_output_reads_back_as_gold():
    ids = ["=SUM(A1)", "'=x", "@a", "-1+1", "-5", "+3.5", "a;=b", 'say "hi",\nthen', "'tis", "007"]
    votes = pd.DataFrame({"item": ids, "worker": "w", "label": ["=1", "-2"] * 5})
    votes.to_csv("formulas.csv", index=False)
    Path("gold.csv").write_text("item,truth\n007,-2\n")
    run_command(
        "aggregate", "formulas.csv", "-m", "majority", "--gold", "gold.csv", "-o", "out.csv"
    )
    written = pd.read_csv("out.csv", dtype=str)
    assert set(written["item"]) == {*(f"'{item}" for item in ids[:4]), *ids[4:]}
    assert set(written["label"]) == {"'=1", "-2"}
    assert '"a;=b"' in Path("out.csv").read_text()
    assert fc.read_votes("formulas.csv", gold="out.csv").gold == dict(
        zip(ids, votes["label"], strict=True)
    )


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_multilabel_answers_round_trip_as_lists(suffix):
    export, output = EXPORTS / "mturk.csv", f"out.{suffix}"
    run_command("aggregate", str(export), "--label", "marks", "-m", "majority", "-o", output)
    expected = {"H1": ("spots",), "H2": ("stripes",)}
    assert fc.read_votes(export, label="marks", gold=output).gold == expected
    if suffix == "csv":
        assert json.loads(pd.read_csv(output)["label"][0]) == ["spots"]


def test_gold_marks_can_be_ignored():
    export = str(EXPORTS / "appen.csv")
    assert "gold" in run_command("aggregate", export, "-m", "majority").stdout
    assert "gold" not in run_command("aggregate", export, "-m", "majority", "--no-gold").stdout


def test_save_predict_and_prior():
    run_command("aggregate", VOTES, "-m", "harmonic", "--save", "crowd.npz")
    Path("new.csv").write_text("item,worker,label\n1,w0,cat\n1,w3,dog\n2,w3,dog\n")
    model = fc.load("crowd.npz")
    run_command("predict", "crowd.npz", "new.csv", "-o", "predicted.csv")
    run_command("aggregate", "new.csv", "--prior", "crowd.npz", "-o", "refitted.csv")
    results = {
        "predicted": model.predict("new.csv"),
        "refitted": fc.aggregate("new.csv", prior=model),
    }
    for name, result in results.items():
        assert pd.read_csv(f"{name}.csv")["confidence"].tolist() == pytest.approx(result.confidence)


def test_compare():
    run_command(
        "compare", VOTES, "--gold", TRUTH, "-m", "majority", "-m", "em:iterations=2", "-o", "c.csv"
    )
    table = pd.read_csv("c.csv")
    expected = fc.compare(VOTES, ["majority", methods.create_method("em", iterations=2)], TRUTH)
    assert table["method"].tolist() == ["majority", "em:iterations=2"]
    assert table["accuracy"].tolist() == pytest.approx(expected["accuracy"].tolist())
    assert len(run_command("compare", VOTES, "--gold", TRUTH).stdout.splitlines()) > 2


def test_report():
    run_command("report", VOTES, "-m", "majority", "-o", "report.html")
    assert "1,375" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("aggregate absent.csv", "absent.csv: No such file"),
        ("aggregate small.csv --item photo", "--item 'photo' names no column"),
        (f"aggregate {EXPORTS / 'mturk.csv'}", "choose one with --label\n"),
        ("aggregate small.csv -m best", "there is no method 'best'"),
        ("aggregate small.csv -m bsp:colour=3", "no parameter 'colour'"),
        ("aggregate small.csv -m bsp:3", "NAME=VALUE"),
        ("aggregate small.csv -o out.xlsx", "end its name in"),
        ("aggregate small.csv -o absent/out.csv", "an existing directory"),
        ("aggregate small.csv -o ./small.csv", "would overwrite the input"),
        ("aggregate small.csv --workers link.csv", "would overwrite the input"),
        (f"aggregate {VOTES} --gold small.csv -o small.csv", "would overwrite the input"),
        ("aggregate . -o out.parquet", "would overwrite the input"),
        ("report small.csv -o small.csv", "would overwrite the input"),
        ("aggregate small.csv -o a.csv --workers ./a.csv", "the same path"),
        ("compare small.csv", "pass --gold"),
        ("predict small.csv small.csv", "model"),
    ],
)
def test_error_is_one_line(arguments, message):
    Path("link.csv").hardlink_to("small.csv")
    invocation = run_command(*arguments.split(), "-q", exit_code=1)
    assert re.fullmatch(r"error: .*\n", invocation.stderr) and message in invocation.stderr
    assert (invocation.stdout, Path("small.csv").read_text()) == ("", SMALL)


@pytest.mark.parametrize("arguments", ["", "small.csv --threads 0", "small.csv --gold g --no-gold"])
def test_usage_error_exits_with_2(arguments):
    run_command("aggregate", *arguments.split(), exit_code=2)


@pytest.mark.filterwarnings("default::fastcrowd.VotesWarning")
def test_warning_is_one_line_even_when_quiet():
    invocation = run_command("aggregate", "-", "-q", "-m", "majority", input=SMALL + "9,,cat\n")
    assert re.fullmatch(r"warning: dropped 1 .*\n", invocation.stderr)


def test_failed_run_leaves_outputs_unchanged(monkeypatch):
    def write_partially(frame, stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(writers._WRITERS, ".jsonl", write_partially)
    original = {"out.csv": "label,votes\nx,1\n", "workers.jsonl": '{"worker": 1, "votes": 1}\n'}
    for name, text in original.items():
        Path(name).write_text(text)
    outputs = "-o", "out.csv", "--workers", "workers.jsonl"
    assert "No space left" in run_command("aggregate", "small.csv", *outputs, exit_code=1).stderr
    assert {p.name: p.read_text() for p in Path().iterdir()} == original | {"small.csv": SMALL}


def test_help_lists_every_choice():
    tokens = set(
        re.findall(r"[\w-]+", re.sub(r"-\n\s+", "-", run_command("aggregate", "--help").stdout))
    )
    assert tokens >= {*LAYOUTS, *FILE_FORMATS, *REPEATS, *methods.NAMES}
    assert fc.__version__ in run_command("--version").stdout


def test_help_does_not_import_numeric_libraries():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "aggregate", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports and not re.search("numpy|numba|pandas|pyarrow", imports)


def test_small_csv_file_is_aggregated_without_pandas():
    Path("text.csv").write_text('item,worker,label,text\nq,1,Cat ,"a, b"\nq,2,cat,\nr,1,,=1\n')
    arguments = ["aggregate", "text.csv", "--keep", "text", "-o", "out.csv"]
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pyarrow" in imports and not re.search(r"\| +pandas\n", imports)
    assert Path("out.csv").read_text().splitlines()[2] == "r,'=1,,,0,false"


@posix_only
def test_closed_pipe_exits_with_sigpipe():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "aggregate", "small.csv", "-q", "-m", "majority"]
    invocation = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (invocation.returncode, invocation.stderr) == (-signal.SIGPIPE, b"")


@posix_only
def test_interrupt_exits_with_sigint():
    os.mkfifo("pipe")
    process = subprocess.Popen(
        [*COMMAND, "aggregate", "pipe", "-o", "out.csv"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it.
    )
    with Path("pipe").open("w"):  # Opens once the command is reading.
        process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (b"", -signal.SIGINT)
    assert not Path("out.csv").exists()


def test_redirected_input_is_not_overwritten():
    with Path("small.csv").open() as votes:
        command = [*COMMAND, "aggregate", "-", "-o", "small.csv"]
        assert (
            subprocess.run(command, stdin=votes, capture_output=True, check=False).returncode == 1
        )
    assert Path("small.csv").read_text() == SMALL


def test_json_lines_read_back_as_gold_keep_an_apostrophe():
    votes = "item,worker,label\n'=x,a,'-y\n"
    run_command("aggregate", "-", "-o", "output.jsonl", input=votes)
    assert fc.Votes(["'=x"], ["a"], ["'-y"], gold="output.jsonl").gold == {"'=x": "'-y"}


def test_every_reading_option_has_a_flag():
    flags = {option.name.removeprefix("no_") for option in main.commands["aggregate"].params}
    assert {field.name for field in fields(Options)} <= flags


def test_all_questions_share_one_table_and_one_model():
    export = str(EXPORTS / "mturk.csv")
    run_command(
        "aggregate",
        export,
        "--label",
        "*",
        "--keep",
        "Input.photo",
        "-o",
        "all.csv",
        "--save",
        "m.npz",
    )
    table, votes = pd.read_csv("all.csv"), fc.read_votes(export, label="*")
    assert len(votes) > 1 and list(table.columns[:2]) == ["item", "Input.photo"]
    assert (
        table["item"].is_unique and table["Input.photo"].notna().all() and set(votes) < set(table)
    )
    assert set(votes) < set(
        run_command("predict", "m.npz", export).stdout.splitlines()[0].split(",")
    )


def test_classes_are_typed_and_may_be_one_list():
    Path("stars.csv").write_text("item,worker,label\n1,a,10\n1,b,11\n")
    for classes in ["--classes", "10, 2"], ["--classes", "10", "--classes", "2"]:
        run_command(
            "aggregate", "stars.csv", *classes, "-m", "majority", "--proba", "-o", "out.jsonl"
        )
        row = json.loads(Path("out.jsonl").read_text())
        assert (row["label"], row["votes"], list(row)[-2:]) == (10, 1, ["proba_10", "proba_2"])


@pytest.mark.parametrize(
    "repeated_flags", ["-m em --method bsp", "-o a.csv -o b.csv", "--worker=a --worker b"]
)
def test_repeated_single_value_flag_is_rejected(repeated_flags):
    assert (
        "takes one value"
        in run_command("aggregate", "small.csv", *repeated_flags.split(), exit_code=2).stderr
    )


@pytest.mark.parametrize("command", sorted(main.commands))
def test_every_command_rejects_two_outputs(command):
    assert (
        "takes one value"
        in run_command(command, "small.csv", "-o", "a", "-o", "b", exit_code=2).stderr
    )


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "give item=[0, 2], label=3, header=False.",
            "give --item 0 --item 2 --label 3 --no-header.",
        ),
        ("give abstain=-1, or worker_per_file=True", "give --abstain -1, or --worker-per-file"),
        ("the worker's label 'a item=3' needs item=", "the worker's label 'a item=3' needs --item"),
        (r"give tick_separator='\n', not delta=3", r"give --tick-separator $'\n', not delta=3"),
    ],
)
def test_messages_name_flags(message, expected):
    assert main.format_message(message) == expected


def test_preview_is_truncated_and_rounded(monkeypatch):
    monkeypatch.setenv("COLUMNS", "32")
    table = pd.DataFrame(
        {"item": ["a\x1b[2J"] * 30, "label": [("x", "y")] * 30, "confidence": 2 / 3}
    )
    lines = format_preview(table.assign(votes=3)).splitlines()
    assert lines[:2] == ["item      label  confidence", r"a\x1b[2J  x, y        0.667"]
    assert lines[11:] == ["... 20 more rows and 1 more column; write the whole table with -o FILE"]


def test_scale_and_classes_per_question():
    Path("q.csv").write_text("item,worker,pet,size\n1,a,cat,big\n1,b,cat,big\n2,a,dog,small\n")
    arguments = "aggregate", "q.csv", "--label", "pet", "--label", "size"
    invocation = run_command(*arguments, "--scale", "size=ordinal", "--classes", "size=small,big")
    assert "size_score" in invocation.stdout and "pet_score" not in invocation.stdout
    run_command(*arguments, "--scale", "nominal", "--scale", "ordinal", exit_code=2)
    run_command(*arguments, "--scale", "size=likert", exit_code=2)


@pytest.mark.parametrize(("excluded", "vote_count"), [("a,b", 1), ("Lee, Ann", 2)])
def test_excluded_workers_may_be_comma_separated(excluded, vote_count):
    Path("w.csv").write_text('item,worker,label\n1,a,x\n1,b,x\n1,"Lee, Ann",y\n')
    assert (
        f"read {vote_count} vote"
        in run_command("aggregate", "w.csv", "--exclude-workers", excluded).stderr
    )


def test_summary_names_the_scale_as_a_flag():
    Path("n.csv").write_text("item,worker,label\n1,a,1\n1,b,2\n2,a,3\n2,b,3\n")
    assert 'pass --scale "ordinal"' in run_command("aggregate", "n.csv").stderr


OUTPUT_FLAGS = [
    ("aggregate -m majority -o", "csv"),
    ("aggregate -m majority --workers", "csv"),
    ("aggregate -m em --save", "npz"),
    ("compare -m majority --gold gold.csv -o", "csv"),
    ("agreement -o", "csv"),
    ("agreement --pairs", "csv"),
    ("prevalence -m majority --truth gold.csv -o", "csv"),
    ("review -m majority -o", "csv"),
    ("report -m majority -o", "html"),
]


@pytest.mark.parametrize(("arguments", "suffix"), OUTPUT_FLAGS)
def test_output_replaces_only_an_earlier_output(arguments, suffix):
    command, *flags = arguments.split()
    Path("gold.csv").write_bytes(Path(TRUTH).read_bytes())
    Path("other_gold.csv").write_text("item,truth\n7,cat\n")
    sheet = fc.review(fc.aggregate("small.csv", "majority"))
    sheet.assign(truth="cat").to_csv("filled.csv", index=False)
    for target in "small.csv", "other_gold.csv", "filled.csv":
        original = Path(target).read_bytes()
        assert "not overwritten" in run_command(command, VOTES, *flags, target, exit_code=1).stderr
        assert Path(target).read_bytes() == original
    for _ in range(2):
        run_command(command, VOTES, *flags, f"output.{suffix}")


@posix_only
def test_closed_standard_output_is_no_error_with_an_output_file():
    command = [*COMMAND, "aggregate", "small.csv", "-m", "majority", "-o", "out.csv"]
    subprocess.run(command, preexec_fn=lambda: os.close(1), check=True)
    assert Path("out.csv").read_text().startswith("item,label")


def test_ids_that_differ_by_a_nanosecond_stay_distinct():
    items = pd.to_datetime([1, 2], unit="ns", utc=True)
    pd.DataFrame({"item": items, "worker": "a", "label": ["x", "y"]}).to_parquet("times.parquet")
    run_command("aggregate", "times.parquet", "-m", "majority", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet")["item"].tolist() == items.tolist()
