"""Summaries and the report, and every analysis on every method."""

import re
from base64 import b64decode
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd import methods
from fastcrowd._runtime import threads
from fastcrowd.reporting.statistics import compare_on_gold
from fastcrowd.simulation import simulate_rows
from tests.support.data import ROOT, build_votes, generate_irregular_rows
from tests.support.panels import build_panel, simulate_copies_and_judges, simulate_multilabel_votes

pytestmark = pytest.mark.filterwarnings(
    "ignore:KOS is made for", "ignore::fastcrowd.ConvergenceWarning", "error::RuntimeWarning"
)


@pytest.fixture
def render_report(tmp_path):
    pytest.importorskip("jinja2")

    def write_page(source, **options):
        fc.report(source, tmp_path / "report.html", **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return write_page


def extract_text(page):
    return " ".join(unescape(re.sub("<[^>]*>", " ", page)).split())


def extract_plot_texts(page):
    """Return the text of each embedded plot."""
    images = (b64decode(data) for data in re.findall('base64,([^"]*)', page))
    return [" ".join(ElementTree.fromstring(image).itertext()) for image in images]


@pytest.mark.parametrize("method", methods.CLASS_NAMES)
def test_every_method_can_be_analysed(method):
    rows = generate_irregular_rows(0)
    rows += [*rows[::5], (5000, 0, None), (5001, 99, 0), (5001, 99, 1)]
    result = fc.aggregate(build_votes(rows, repeats="keep"), method, gold={0: 0, 1: 1, 2: 0})
    workers, items = result.worker_table().dropna(subset="accuracy"), fc.next_votes(result)
    assert workers["accuracy"].between(workers["accuracy_low"], workers["accuracy_high"]).all()
    assert np.isfinite(items["gain"]).all()
    assert fc.dependence(result).n_compared > 0
    assert "no vote: 1 item" in repr(result)


def test_analyses_are_independent_of_row_order_and_threads(eager_threads):
    rows, _ = simulate_rows(25_000, 300, n_classes=3)
    rows = pd.concat([rows, rows[rows["worker"] == 7].assign(worker=300)])

    def run_analyses(frame, n_threads):
        with threads.limit_threads(n_threads):
            result = fc.aggregate(frame, "majority")
            tables = result.worker_table(), fc.next_votes(result), fc.dependence(result).pairs
            return *tables, pd.DataFrame(fc.agreement(result).alpha_interval)

    for first, second in zip(run_analyses(rows, 1), run_analyses(rows[::-1], 3), strict=True):
        assert len(first)
        pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_result_repr():
    votes = build_panel(
        {"a": ["<b>", "<b>", "x\n", None], "b": ["<b>", "x\n", "x\n"]}, gold={0: "<b>"}
    )
    result = fc.aggregate(votes, "majority")
    assert repr(result).split("\n  ") == [
        "majority: 4 items, from 6 votes by 2 workers",
        r"labels: <b> (50.0%), x\n (25.0%)",
        "confidence: median 0.75; 1 item under 0.95",
        "agreement with the crowd: 75% of votes match their item's label",
        "tied: 1 item",
        "gold: 1 item",
        "no vote: 1 item",
    ]
    assert "&lt;b&gt; (50.0%)" in result._repr_html_()


def test_report_section_order_and_no_external_links(render_report):
    page = render_report(simulate_copies_and_judges(0))
    headings = re.findall("<h2>(.*)</h2>", page)
    assert headings == ["What to do", "The job", "Plots", "Against a majority vote"]
    assert "3 pairs sharing errors" in extract_text(page)
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:src|href)="(.*?)"', page))


def test_user_text_is_escaped(render_report):
    rows = fc.simulate(200, 6, graph="regular", crowd=[0.9] * 5 + [0.1]).votes.to_frame()
    names = np.array([r"$\nope$", "<script>猫\x01"])
    items, workers = (("<script>" + rows[name].astype(str)) for name in ("item", "worker"))
    page = render_report(fc.Votes(items, workers, names[rows["label"]]))
    assert "<script" not in page
    assert "<script>5 mostly wrong" in extract_text(page)
    assert "<script>5" in extract_plot_texts(page)[0]
    assert r"$\nope$" in extract_plot_texts(page)[3]


def test_report_compares_method_with_baseline(render_report):
    votes, truth = fc.simulate(600, 5, 5, graph="regular", crowd=[0.95, 0.9, 0.6, 0.6, 0.6])
    page = render_report(votes, method="dawid-skene", gold=truth)
    assert "dawid-skene did better" in extract_text(page)
    assert "600 held-out items" in extract_plot_texts(page)[-1]


@pytest.mark.parametrize("start", ["default", "prior", "predict"])
@pytest.mark.parametrize(("n_gold", "n_scored"), [(0, 300), (100, 200), (300, 300)])
def test_gold_comparison_equals_held_out_evaluation(n_gold, n_scored, start):
    rows, truth = simulate_rows(3000, 40, 3)
    model, batch = fc.aggregate(rows[rows["item"] >= 300]).model, rows[rows["item"] < 300]
    truth, prior = pd.Series(truth)[:300], model if start == "prior" else None

    def fit_batch(gold):
        votes = fc.Votes.from_frame(batch, gold=gold)
        return model.predict(votes) if start == "predict" else fc.aggregate(votes, prior=prior)

    result = fit_batch(truth[:n_gold])
    comparison = compare_on_gold(result, result.refit("majority", gold=False), truth)
    expected = fc.evaluate(fit_batch(truth[: n_gold % 300]), truth)
    assert comparison.method["n_items"] == n_scored
    assert comparison.method["accuracy"] == pytest.approx(expected.accuracy)
    assert comparison.method["log_loss"] == pytest.approx(expected.log_loss)


def test_labels_that_differ_are_listed(render_report):
    votes, _ = fc.simulate(300, 20)
    result, majority = fc.aggregate(votes), fc.aggregate(votes, "majority")
    listed = re.findall(r'"item"><bdi>(\d+)', render_report(result).split("Labels that differ")[1])
    assert sorted(map(int, listed)) == votes.items[result.labels != majority.labels].tolist() != []


def test_baseline_is_fitted_without_gold(render_report):
    page = extract_text(
        render_report(build_panel({"a": "xxyy", "b": "xxyy"}), gold=dict(enumerate("yxyy")))
    )
    assert "same labels" not in page
    assert "The gold overrules the majority on 1 of its 4 items" in page


def test_undefined_statistics_are_not_shown_as_zero(render_report):
    page = extract_text(render_report(fc.Votes(range(40), list("ab") * 20, list("xxyy") * 10)))
    assert not re.search(r"\b0 (pairs|workers)|Nobody is flagged", page)
    assert "no pair could be compared" in page and "no worker could be checked" in page


def test_review_gold_is_reported_as_non_random(render_report):
    votes, truth = fc.simulate(600, 20)
    reviewed = fc.review(fc.aggregate(votes))["item"]
    assert "most disputed items" in extract_text(render_report(votes, gold=truth[reviewed]))
    assert "most disputed items" not in extract_text(render_report(votes, gold=truth[:60]))


def test_report_lists_filename_and_uncertain_items(render_report, tmp_path):
    (path := tmp_path / "batch 7.csv").write_text(
        "item,worker,text,tone,spam\n"
        + "".join(f"{k},a,<i>post {k},calm,{k % 2}\n" for k in range(9))
        + "".join(f"{k},b,<i>post {k},{'calm' if k else 'rude'},{k % 2}\n" for k in range(9))
    )
    page = render_report(path, label=["tone", "spam"], keep="text")
    assert "<i>post" not in page and str(tmp_path) not in page
    for expected_text in [
        "batch 7.csv",
        "tone classes poor",
        "spam classes good",
        "<i>post 0 calm (1), rude",
    ]:
        assert expected_text in extract_text(page)


def simulate_anonymous_votes():
    votes, truth = fc.simulate(150, 9)
    rows = votes.to_frame()
    return fc.Votes(rows["item"], None, rows["label"]), truth


@pytest.mark.parametrize("with_gold", [False, True])
@pytest.mark.parametrize(
    ("job", "expected_text"),
    [
        (lambda: fc.simulate(150, 9, scale="interval"), "alpha (interval)"),
        (lambda: fc.simulate(150, 9, scale="ordinal"), "alpha (ordinal)"),
        (lambda: fc.simulate(150, 9, n_classes=5), "alpha (ordinal)"),
        (lambda: fc.simulate(600, 9, n_classes=200), "are shown. fastcrowd.agreement"),
        (
            lambda: (simulate_multilabel_votes(), dict.fromkeys(range(150), ("a",))),
            "only if all its options are",
        ),
        (simulate_anonymous_votes, "name no worker"),
    ],
    ids=["interval", "ordinal", "numbers", "many classes", "multi-label", "no worker"],
)
def test_every_kind_of_job_gets_a_report(render_report, job, expected_text, with_gold):
    votes, truth = job()
    page = extract_text(
        render_report(votes, gold=pd.Series(truth)[:60] if with_gold else None).split("</style>")[1]
    )
    assert expected_text in page
    assert ("On 60 gold items held out" in page) == with_gold
    assert not re.search(r"\b(nan|None|inf)\b(?![: ] ?o)", page)


@pytest.mark.parametrize(
    ("source", "options", "expected_text"),
    [
        (ROOT / "examples" / "votes.csv", {"method": "kos"}, "No gold was given"),
        (build_panel({"a": "x"}), {}, "Undefined, as no item has votes from two workers"),
        (
            build_panel({"a": "xx", "b": ["x", None, None]}),
            {"gold": {2: "x"}},
            "rows with no label 2",
        ),
        (fc.Votes([1, 1, 2], ["a", "a", "a"], [0, 1, 1]), {}, "1 vote on 2 items"),
        (
            build_panel({"a": "xyxy", "b": "xyyy"}),
            {"method": "clubs", "gold": {0: "x"}},
            "is needed",
        ),
        (simulate_multilabel_votes(), {"gold": {0: ()}}, "2 workers to review"),
    ],
    ids=["a path", "one vote", "one class", "tied repeats", "needs gold", "multi-label"],
)
def test_degenerate_jobs_get_a_report(render_report, source, options, expected_text):
    assert expected_text in extract_text(render_report(source, **options))


def test_failed_report_leaves_existing_file_unchanged(render_report, tmp_path):
    (tmp_path / "report.html").write_text("<!doctype html>old")
    result = fc.aggregate(build_panel({"a": "xy"}))
    with pytest.raises(ValueError, match="none of the ids in truth"):
        render_report(result, truth={"nobody": "x"})
    with pytest.raises(TypeError, match="pass method= to aggregate"):
        render_report(result, method="kos")
    assert (tmp_path / "report.html").read_text() == "<!doctype html>old"


def test_batch_with_fewer_classes_than_its_model_agrees_with_the_majority(render_report):
    def build_unanimous_votes(labels):
        return fc.Votes(np.repeat(range(30), 3), list("abc") * 30, np.repeat(list(labels), 3))

    result = fc.aggregate(build_unanimous_votes("xyz" * 10)).model.predict(
        build_unanimous_votes("yz" * 15)
    )
    assert "gives the same labels" in extract_text(render_report(result))


@pytest.mark.parametrize("target", ["votes.csv", "gold.csv", "review.csv"])
def test_report_never_replaces_votes_gold_or_filled_sheet(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "votes.csv").write_text("item,worker,label\n1,a,x\n2,a,y\n")
    (tmp_path / "gold.csv").write_text("item,truth\n1,x\n")
    result = fc.aggregate("votes.csv", "majority", gold="gold.csv")
    fc.review(result).assign(truth="y").to_csv("review.csv", index=False)
    original = (tmp_path / target).read_bytes()
    for source in result, "votes.csv", pd.read_csv("votes.csv"):
        for write_output in fc.report, lambda _, path: fc.review(result, path):
            with pytest.raises(FileExistsError, match=target):
                write_output(source, target)
    assert (tmp_path / target).read_bytes() == original


def test_truth_gives_accuracy_proportions_and_worker_accuracies(render_report):
    votes, truth = fc.simulate(1000, 10, 3, class_shares=[1, 4])
    result, sample = fc.aggregate(votes), truth.sample(150, random_state=0)
    text = extract_text(render_report(result, truth=sample))
    assert f"Accuracy is {fc.evaluate(result, sample).accuracy:.1%} (95% interval" in text
    for row in fc.prevalence(result, sample).itertuples():
        assert f"{row.share:.1%} (95% interval {row.low:.1%} to {row.high:.1%}" in text
    assert "worker votes accuracy on gold" in text

    reviewed = truth[fc.review(result)["item"]]
    text = extract_text(render_report(result, truth=reviewed))
    assert "Accuracy is" not in text and "worker votes agreement with the crowd" in text


def test_report_says_when_more_votes_cannot_help(render_report):
    truth = np.arange(500) % 2
    is_misleading = np.random.default_rng(0).random(500) < 0.3
    votes = fc.Votes.from_wide(np.repeat((truth ^ is_misleading)[:, None], 3, axis=1))
    text = extract_text(render_report(votes, gold=dict(enumerate(truth[:101]))))
    assert "95% accuracy is out of reach" in text
