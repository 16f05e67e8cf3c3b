"""Qualtrics and Google Forms: a row for each respondent, and a column for each item."""

import json

import pandas as pd
import pytest

import fastcrowd as fc
from tests.support.exports import PERSONAL, STARTED, write_qualtrics_responses, write_rows
from tests.support.tables import to_sorted_rows

pytestmark = pytest.mark.filterwarnings("error")

PET_QUESTIONS = [("Q1", "The first photo shows", "QID1"), ("Q2", "And what is this?", "QID2")]
ANSWERS = [{"Q1": "cat", "Q2": "dog"}, {"Q1": "dog", "Q2": "dog"}]
EXPECTED_ROWS = [
    ["Q1", "R_0", "cat"],
    ["Q1", "R_1", "dog"],
    ["Q2", "R_0", "dog"],
    ["Q2", "R_1", "dog"],
]


def write_survey(tmp_path, columns, *rows):
    """Write a Qualtrics file from wordings by export tag, and each respondent's cells."""
    questions = [(name, wording, f"QID{name}") for name, wording in columns.items()]
    responses = [dict(zip(columns, row, strict=True)) for row in rows]
    return write_qualtrics_responses(tmp_path / "survey.csv", questions, responses)


@pytest.mark.parametrize("options", [{}, {"item_columns": "Q*"}, {"item_columns": "*"}])
def test_qualtrics_excludes_metadata_free_text_and_previews(options, tmp_path):
    others = [
        ("Q3", "Your name", "QID3_TEXT"),
        ("Q4_Page Submit", "Timing - Page Submit", "QID4_PAGE_SUBMIT"),
        ("Q1_DO", "Display Order", "QID1_DO"),
        ("Q_RecaptchaScore", "Q_RecaptchaScore", "Q_RecaptchaScore"),
    ]
    cells = dict(zip([name for name, _, _ in others], ["Doe", 3, "1|2", 1], strict=True))
    responses = [row | cells for row in ANSWERS] + [{"Status": "Survey Preview", "Q1": "cat"}]
    votes = fc.read_votes(
        write_qualtrics_responses(tmp_path / "a.csv", PET_QUESTIONS + others, responses), **options
    )
    assert to_sorted_rows(votes) == EXPECTED_ROWS
    assert votes.notes["preview, test and spam responses dropped"] == 1


def test_qualtrics_reads_workbooks_and_frames(tmp_path):
    path = write_qualtrics_responses(tmp_path / "a.csv", PET_QUESTIONS, ANSWERS)
    frame = pd.read_csv(path)
    frame.drop(index=1).to_excel(workbook := tmp_path / "a.xlsx", index=False)
    assert to_sorted_rows(fc.read_votes(workbook)) == EXPECTED_ROWS
    assert to_sorted_rows(fc.Votes.from_frame(frame)) == EXPECTED_ROWS
    assert to_sorted_rows(fc.Votes.from_frame(frame[2:], item_columns="Q*")) == EXPECTED_ROWS


def test_personal_columns_are_absent_from_outputs(tmp_path):
    path = write_qualtrics_responses(tmp_path / "a.csv", PET_QUESTIONS, ANSWERS)
    result = fc.aggregate(path, "majority", keep="wording")
    assert result.item_table()["wording"].tolist() == [wording for _, wording, _ in PET_QUESTIONS]
    outputs = [result.item_table().to_csv(), result.worker_table().to_csv(), str(result.votes)]
    for name in PERSONAL:
        for options in {"worker": name}, {"item": "Q1", "label": "Q2", "keep": name}:
            with pytest.raises(ValueError, match="identifies a person") as error:
                fc.read_votes(path, **options)
            outputs.append(str(error.value))
        with pytest.raises(ValueError, match="names no column"):
            fc.read_votes(path, item_columns=name)
    assert not any(value in text for value in PERSONAL.values() for text in outputs)


def test_loop_yields_several_questions_per_item(tmp_path):
    wordings = {"Q1": "How fluent?", "Q2": "How true?"}
    columns = {
        f"{index}_{name}": f"text {index} - {text}"
        for index in (1, 2)
        for name, text in wordings.items()
    }
    path = write_survey(tmp_path, columns, [1, 2, 3, 4], [1, 2, 3, -99])
    with pytest.raises(ValueError, match=r"""'Q2' \("text 1 - How true\?", 3 answers\)"""):
        fc.read_votes(path)
    votes_by_question = fc.read_votes(path, label="*")
    assert to_sorted_rows(votes_by_question["Q2"]) == [
        ["1", "R_0", 2],
        ["1", "R_1", 2],
        ["2", "R_0", 4],
    ]
    assert votes_by_question["Q1"].classes.tolist() == [1, 3]


def test_grids_with_equal_rows_support_both_orientations(tmp_path):
    columns = {
        f"Q{question}_{index}": f"text {question} - {row}"
        for question in (1, 2)
        for index, row in enumerate(["fluent", "true"])
    }
    path = write_survey(tmp_path, columns, [1, 2, 3, 4])
    for label in None, "*":
        with pytest.raises(ValueError, match="label="):
            fc.read_votes(path, label=label)
    assert to_sorted_rows(fc.read_votes(path, label="true")) == [["Q1", "R_0", 2], ["Q2", "R_0", 4]]
    assert to_sorted_rows(fc.read_votes(path, label="Q1")) == [
        ["fluent", "R_0", 1],
        ["true", "R_0", 2],
    ]


def test_unrelated_numeric_columns_are_not_pooled(tmp_path):
    columns = {"Q1": "Gender", "Q2": "Rate text 1", "Q3": "Rate text 2"}
    with pytest.raises(ValueError, match=r"label='Rate text #'\s+.*4 votes"):
        fc.read_votes(write_survey(tmp_path, columns, [1, 2, 3], [2, 1, 3]))


def test_ranking_grid_is_excluded(tmp_path):
    columns = {f"Q9_{index}": f"Rank these - {name}" for index, name in enumerate("xyz")}
    columns |= {"Q1": "Pet 1?", "Q2": "Pet 2?"}
    ranks = [1, 2, 3], [3, 1, 2], [1, 3, 2]
    votes = fc.read_votes(write_survey(tmp_path, columns, *([*row, "cat", "dog"] for row in ranks)))
    assert votes.items.tolist() == ["Q1", "Q2"]
    assert votes.notes["rankings in 'Q9' not read as votes"] == 3


def test_joined_and_split_multi_selects_are_equal(tmp_path):
    joined = write_survey(
        tmp_path, {"Q1": "Pets in 1", "Q2": "Pets in 2"}, ["cat,dog", "dog"], ["cat,dog", "cat"]
    )
    questions = [
        (
            f"Q{question}_{index}",
            f"Pets in {question} - {pet}",
            {"ImportId": f"QID{question}", "choiceId": str(index)},
        )
        for question in (1, 2)
        for index, pet in enumerate(["cat", "dog"])
    ]
    responses = [{"Q1_0": 1, "Q1_1": 1, checkbox: 1} for checkbox in ("Q2_1", "Q2_0")]
    split = write_qualtrics_responses(tmp_path / "split.csv", questions, responses)
    for path in joined, split:
        cats = fc.read_votes(path).option("cat").to_frame()["label"]
        assert cats.tolist() == [True, True, False, True]


def test_embedded_data_identifies_item(tmp_path):
    questions = [("Q1", "Which pet?", "QID1"), ("photo", "photo", "photo"), ("PID", "PID", "PID")]
    responses = [{"Q1": "cat", "photo": "a.jpg", "PID": pid} for pid in ("p1", "p2")]
    path = write_qualtrics_responses(tmp_path / "a.csv", questions, responses)
    votes = fc.read_votes(path, item="photo", label="Q1", worker="PID")
    assert to_sorted_rows(votes) == [["a.jpg", "p1", "cat"], ["a.jpg", "p2", "cat"]]


def write_form(tmp_path, header, *rows):
    return write_rows(tmp_path / "form.csv", [header, *([STARTED, *row] for row in rows)])


def test_form_identifies_repeat_submissions_by_address(tmp_path):
    wordings = ["Which pet?", "Which pet? [Score]"] * 2
    header = ["Timestamp", "Email Address", "Total score", "What is your name?", *wordings]
    submissions = [("a", "A", "cat"), ("b", "B", "cat"), ("a", "Ann", "dog")]
    rows = ([f"{user}@example.org", 1, name, pet, 0, "dog", 1] for user, name, pet in submissions)
    path = write_form(tmp_path, header, *rows)
    votes = fc.read_votes(path, repeats="last")
    assert votes.to_frame()[["worker", "label"]].to_numpy().tolist() == [
        ["1", "dog"],
        ["2", "cat"],
        ["1", "dog"],
        ["2", "dog"],
    ]
    assert fc.read_votes(path, worker="Email Address").workers[0] == "a@example.org"


@pytest.mark.parametrize("separator", [";", ", "])
def test_form_splits_checkbox_answers(separator, tmp_path):
    header = ["Horodateur", "Quels animaux en 1 ?", "Quels animaux en 2 ?"]
    votes = fc.read_votes(
        write_form(tmp_path, header, [f"cat{separator}dog", "dog"], ["cat", "dog"])
    )
    assert (votes.is_multilabel, votes.classes.tolist()) == (True, ["cat", "dog"])


def test_plain_tables_that_start_with_a_timestamp(tmp_path):
    long = write_form(tmp_path, ["Timestamp", "worker", "item", "label"], ["ann", "p", "cat"])
    assert to_sorted_rows(fc.read_votes(long)) == [["p", "ann", "cat"]]
    header = ["Timestamp", "Who are you?", "Which photo is it?", "What is in it?"]
    row_per_item = write_form(
        tmp_path, header, ["ann", "p", "cat"], ["ann", "q", "cat"], ["bob", "p", "dog"]
    )
    with pytest.raises(ValueError, match="item="):
        fc.read_votes(row_per_item)
    assert fc.read_votes(row_per_item, worker="Who*", item="Which*", label="What*").n_votes == 3


def test_questions_on_one_item_are_not_read_as_items(tmp_path):
    header = ["Timestamp", "Which photo is it?", "Is it dark?", "Is it blurred?"]
    rows = ["p", "yes", "no"], ["p", "yes", "yes"], ["q", "no", "no"]
    with pytest.raises(ValueError, match="each response is about one item"):
        fc.read_votes(write_form(tmp_path, header, *rows))
    questions = [("photo", "photo", "photo"), ("Q1", "Dark?", "QID1"), ("Q2", "Blurred?", "QID2")]
    responses = [dict(zip(["photo", "Q1", "Q2"], row, strict=True)) for row in rows]
    with pytest.raises(ValueError, match=r"item='photo', label=\['Q1', 'Q2'\]\s+6 votes, 2 items"):
        fc.read_votes(write_qualtrics_responses(tmp_path / "a.csv", questions, responses))


def test_text_entry_is_read_only_if_values_recur(tmp_path):
    wordings = {"Q1": "Name the pet", "Q2": "Say why"}
    questions = [
        (f"{index}_{question}", text, f"{index}_QID{question}_TEXT")
        for index in (1, 2)
        for question, text in wordings.items()
    ]
    responses = [
        {"1_Q1": "cat", "2_Q1": "cat", "1_Q2": f"one {index}", "2_Q2": f"two {index}"}
        for index in range(12)
    ]
    votes = fc.read_votes(write_qualtrics_responses(tmp_path / "a.csv", questions, responses))
    assert (votes.items.tolist(), votes.classes.tolist()) == (["1_Q1", "2_Q1"], ["cat"])


def write_survey_table(path, columns, rows):
    """Write `columns` (export tag, wording, attributes) by position, since tags may repeat.

    A workbook has no row of attributes, and here has its system wordings in Dutch.
    """
    system = [("StartDate", "Begindatum", "startDate"), ("ResponseId", "Antwoord-ID", "_recordId")]
    columns = [(tag, text, {"ImportId": import_id}) for tag, text, import_id in system] + columns
    tags, wordings, attributes = zip(*columns, strict=True)
    body = [[STARTED, f"R_{index}", *row] for index, row in enumerate(rows)]
    if path.suffix == ".csv":
        return write_rows(path, [tags, wordings, list(map(json.dumps, attributes)), *body])
    pd.DataFrame([tags, wordings, *body]).to_excel(path, header=False, index=False)
    return path


def get_majority_labels(votes):
    return fc.aggregate(votes, "majority").labels.tolist()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("is_numeric", [False, True])
@pytest.mark.parametrize("tag", ["Q{item}_{option}", "{item}_Q1_{option}", "Q1_{option}"])
def test_split_multi_select_keeps_questions_and_option_texts(tag, is_numeric, suffix, tmp_path):
    options = ["bird", "cat - young", "dog - young"]
    columns = [
        (
            tag.format(item=item, option=index + 1),
            f"Pets in photo {item} - {option}",
            {"ImportId": f"QID{item}", "choiceId": str(index + 1)},
        )
        for item in (1, 2)
        for index, option in enumerate(options)
    ]
    expected = [("bird", "cat - young"), ("dog - young",)]
    row = [
        (1 if is_numeric else option) if option in selection else ""
        for selection in expected
        for option in options
    ]
    votes = fc.read_votes(write_survey_table(tmp_path / f"a{suffix}", columns, [row, row]))
    assert (votes.n_votes, get_majority_labels(votes)) == (4, expected)


def test_split_multi_select_keeps_prefix_shared_by_all_options(tmp_path):
    options = ["cat - young", "cat - old"]
    columns = [
        (f"Q{item}_{index}", f"Photo {item} - {option}", {"ImportId": f"QID{item}", "choiceId": 1})
        for item in (1, 2)
        for index, option in enumerate(options)
    ]
    votes = fc.read_votes(write_survey_table(tmp_path / "a.csv", columns, [options * 2]))
    assert votes.classes.tolist() == sorted(options)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_grid_row_text_may_contain_dash(suffix, tmp_path):
    items = ["north - day", "south - day"]
    columns = [
        (f"Q1_{index}", f"Rate it - {item}", {"ImportId": f"QID1_{index}"})
        for index, item in enumerate(items)
    ]
    path = write_survey_table(tmp_path / f"a{suffix}", columns, [[1, 2], [2, 4]])
    assert fc.read_votes(path, label="Q1").items.tolist() == items


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_export_tag_does_not_mark_question_as_metadata(suffix, tmp_path):
    tags = ["app_browser", "app_do", "app_version"]
    columns = [
        (tag, f"Is screen {index} clear?", {"ImportId": f"QID{index}"})
        for index, tag in enumerate(tags)
    ]
    columns.append(("Q9_Version", "Browser Meta Info - Version", {"ImportId": "QID9_VERSION"}))
    path = write_survey_table(tmp_path / f"a{suffix}", columns, [["yes", "no", "no", "yes"]] * 2)
    votes = fc.read_votes(path)
    assert (votes.items.tolist(), votes.workers.tolist()) == (tags, ["R_0", "R_1"])


def test_qualtrics_drops_every_preview_test_and_spam_status(tmp_path):
    valid = ["IP Address", "Imported", "Offline", 0, 4, 16, 32]
    invalid = ["Survey Preview Spam", "Offline Survey Preview", "Survey Test", 1, 2, 9, 12, 17, 40]
    responses = [ANSWERS[0] | {"Status": status} for status in valid + invalid]
    path = write_qualtrics_responses(tmp_path / "a.csv", PET_QUESTIONS, responses)
    votes = fc.read_votes(path, item_columns="Q*")
    assert votes.workers.tolist() == [f"R_{index}" for index in range(len(valid))]


def test_form_finds_addresses_and_scores_in_any_language(tmp_path):
    header = ["Zeitstempel", "E-Mail-Adresse", "Punktzahl"]
    for item in 1, 2:
        header += [f"Ist Bild {item} scharf?{end}" for end in ("", " [Punkte]", " [Kommentar]")]
    rows = [
        [address, "1 / 2", *[label, "1.00 / 1", "ja"] * 2]
        for address, label in [
            ("a@example.org", "ja"),
            ("b@example.org", "ja"),
            ("A@example.org", "nein"),
        ]
    ]
    votes = fc.read_votes(write_form(tmp_path, header, *rows), repeats="last")
    assert (
        votes.to_frame()[["worker", "label"]].to_numpy().tolist()
        == [["1", "nein"], ["2", "ja"]] * 2
    )


def test_form_question_with_score_like_answers_is_kept(tmp_path):
    header = ["Timestamp", "How good is photo 1?", "How good is photo 2?"]
    path = write_form(tmp_path, header, ["3 / 5", "4 / 5"], ["4 / 5", "4 / 5"])
    assert fc.read_votes(path).n_votes == 4


@pytest.mark.parametrize(
    "edit",
    [
        lambda frame: frame.assign(StartDate=""),
        lambda frame: frame.rename(
            columns={"StartDate": "Start Date", "ResponseId": "Response Id"}
        ),
    ],
    ids=["blank dates", "spaces in headings"],
)
def test_qualtrics_header_rows_are_found_in_edited_file(edit, tmp_path):
    path = write_qualtrics_responses(tmp_path / "a.csv", PET_QUESTIONS, ANSWERS)
    edit(pd.read_csv(path)).to_csv(path, index=False)
    assert to_sorted_rows(fc.read_votes(path)) == EXPECTED_ROWS


def test_en_dash_in_wording_separates_grid_row(tmp_path):
    path = write_survey(tmp_path, {"Q1_1": "Rate it – north", "Q1_2": "Rate it - south"}, [1, 2])
    assert fc.read_votes(path, label="Q1").items.tolist() == ["north", "south"]
