"""Each check on a reading's result: what it refuses, what it warns of, and what overrules it."""

import json

import numpy as np
import pandas as pd
import pytest

import fastcrowd as fc
from fastcrowd.io.errors import AmbiguousLayoutError
from tests.support.tables import parse_readings

pytestmark = pytest.mark.filterwarnings("error::fastcrowd.VotesWarning")


def make_votes(item_count=30, workers=("ann", "bob", "cy"), classes=("cat", "dog")):
    """Return a long table in which every worker votes on every item, and mostly correctly."""
    rng = np.random.default_rng(0)
    votes = pd.MultiIndex.from_product([range(item_count), workers], names=["item", "worker"])
    votes = votes.to_frame(index=False)
    is_error = rng.random(len(votes)) < 0.1
    return votes.assign(label=np.array(classes)[(votes["item"] + is_error) % 2])


def to_wide(votes):
    return votes.pivot(index="item", columns="worker", values="label").reset_index()


def get_readings(source, message, **options):
    read = fc.Votes.from_frame if isinstance(source, pd.DataFrame) else fc.read_votes
    with pytest.raises(ValueError, match=message) as caught:
        read(source, **options)
    return [reading for reading, _ in parse_readings(caught.value)]


@pytest.mark.parametrize("options", [{}, {"item": "item"}])
@pytest.mark.parametrize("item_count", [30, 4_000])
def test_one_pooled_item_refuses_the_key_unless_repeats_is_set(item_count, options):
    votes = make_votes(item_count).assign(system="old")
    votes = pd.concat([votes, votes[votes["item"] == 7].assign(system="new")])
    readings = get_readings(votes, "'system' would remove 3 repeated votes", **options)
    assert readings == [{"item": ["item", "system"]}]
    assert fc.Votes.from_frame(votes, repeats="first", **options).n_items == item_count


def test_key_is_found_among_real_repeats():
    votes = pd.concat([make_votes().assign(system=system) for system in "abc"])
    votes = pd.concat([votes, votes[:4]]).assign(finished=range(274))
    assert get_readings(votes, "'system' would remove") == [{"item": ["item", "system"]}]


@pytest.mark.parametrize("seed", range(5))
def test_vote_attributes_are_not_part_of_the_key(seed):
    rng, votes = np.random.default_rng(seed), make_votes(200)
    votes = pd.concat([votes, votes.sample(20, random_state=seed)], ignore_index=True)
    votes = votes.assign(
        finished=rng.permutation(len(votes)),
        effort=rng.integers(1, 6, len(votes)),
        attempt=votes.groupby(["item", "worker"]).cumcount(),
    )
    assert fc.Votes.from_frame(votes).notes == {"repeated votes merged": 20}


@pytest.mark.parametrize("options", [{"worker_columns": ["ann", "bob"]}, {"class_columns": "n_*"}])
def test_rows_of_a_column_layout_need_a_complete_key(options):
    table = pd.DataFrame({"item": [1, 2, 2], "view": list("aab"), "ann": 1, "bob": [1, 0, 1]})
    table = table.rename(
        columns={"ann": "n_cat", "bob": "n_dog"} if "class_columns" in options else {}
    )
    assert get_readings(table, "'view' would remove", **options) == [{"item": ["item", "view"]}]


def test_key_part_inside_a_list_or_an_object(write):
    steps = [{"rater": rater, "step": step, "score": step} for rater in "ab" for step in (1, 2)]
    path = write(json.dumps([{"id": index, "scores": steps} for index in range(4)]))
    assert get_readings(path, "would remove") == [{"item": ["id", "scores.step"]}]
    votes = pd.concat([make_votes().assign(meta=[{"system": name}] * 90) for name in "ab"])
    assert get_readings(votes, "would remove") == [{"item": ["item", "meta.system"]}]


def write_workbooks(directory, sheets_by_file):
    for name, sheets in sheets_by_file.items():
        with pd.ExcelWriter(directory / f"{name}.xlsx", engine="openpyxl") as workbook:
            for title, table in sheets.items():
                table.to_excel(workbook, sheet_name=title, index=False)


def test_sheet_is_part_of_the_key(tmp_path):
    table = pd.DataFrame({"id": range(6), "label": "good"})
    sheets = {"Dutch": table, "Greek": table.assign(label="bad")}
    write_workbooks(tmp_path, {"ann": sheets, "bob": sheets})
    votes = fc.read_votes(tmp_path, **get_readings(tmp_path, "sheet=")[0])
    assert (votes.n_items, votes.workers.tolist()) == (12, ["ann", "bob"])
    assert votes.items[0] == ("Dutch", "0")


def test_sheet_is_the_worker_in_batches_of_items(tmp_path):
    tables = (pd.DataFrame({"id": range(start, start + 6), "label": "good"}) for start in (0, 6))
    write_workbooks(tmp_path, {f"batch{i}": {"ann": t, "bob": t} for i, t in enumerate(tables)})
    votes = fc.read_votes(tmp_path, **get_readings(tmp_path, "sheet=")[0])
    assert (votes.n_items, votes.workers.tolist()) == (12, ["ann", "bob"])


def test_disjoint_items_reject_only_a_guess():
    votes = make_votes().assign(item=range(90))
    assert fc.Votes.from_frame(votes.assign(batch=1)).n_items == 90
    votes = votes.rename(columns={"item": "image"})
    assert get_readings(votes, "no two workers share an item") == []
    assert fc.Votes.from_frame(votes, item="image").n_items == 90


def test_one_shared_item_in_a_large_job_is_found():
    votes = make_votes(20_000).assign(item=range(60_000)).rename(columns={"item": "image"})
    votes.loc[4, "image"] = 3
    assert fc.Votes.from_frame(votes).n_items == 59_999


def test_disjoint_labels_reject_a_guess_and_otherwise_warn():
    table = to_wide(make_votes(workers=["rater1", "rater2"]))
    table["rater2"] = table["rater2"].map({"cat": "feline", "dog": "canine"})
    assert get_readings(table, "'rater1' and 'rater2' have no label in common") == []
    with pytest.warns(fc.VotesWarning, match="no label in common"):
        assert fc.Votes.from_frame(table, worker_columns="rater*").n_workers == 2


def test_one_sided_rules_are_a_valid_job():
    table = pd.DataFrame({"item": range(20), "spam_rule": [1, -1] * 10, "ham_rule": [0] * 20})
    assert fc.Votes.from_wide(table, abstain=-1).n_votes == 30


@pytest.mark.parametrize("template", ["All things considered, {} seems the best.", "<p>{}</p>"])
def test_prose_or_markup_rejects_a_guess_and_otherwise_warns(template):
    votes = make_votes().rename(columns={"label": "pick"})
    votes["response"] = [template.format(number) for number in range(len(votes))]
    assert get_readings(votes.rename(columns={"item": "id"}), "prose or markup") == [
        {"label": "pick"}
    ]
    with pytest.warns(fc.VotesWarning, match="prose or markup"):
        fc.Votes.from_frame(votes)


def test_long_class_names_are_not_prose():
    classes = ["The first reply is the better one", "The second reply is the better one"]
    votes = make_votes(classes=classes).rename(columns={"item": "id"})
    assert fc.Votes.from_frame(votes).classes.tolist() == classes


def test_workers_with_the_values_of_the_labels_are_not_suggested():
    table = to_wide(make_votes(workers=["judge", "human"])).rename(columns={"item": "id"})
    assert get_readings(table, "no label column")[0] == {"worker_columns": ["human", "judge"]}


def test_unnumbered_worker_of_the_question_is_not_left_out():
    table = to_wide(make_votes(workers=["pet_coder1", "pet_coder2", "pet_bot"]))
    assert get_readings(table, "'pet_bot' may be workers") == [{"worker_columns": "pet_*"}]
    with pytest.warns(fc.VotesWarning, match="'pet_bot' may be workers"):
        fc.Votes.from_frame(table, worker_columns="pet_coder*")
    assert fc.Votes.from_frame(table, worker_columns=["pet_coder1", "pet_coder2"]).n_workers == 2
    sizes = table.drop(columns="item").rename(columns=lambda name: name.replace("pet", "size"))
    votes = fc.Votes.from_frame(table.join(sizes), label="pet")
    assert votes.workers.tolist() == ["bot", "coder1", "coder2"]
    assert "size" not in votes.source


def test_two_part_worker_names_are_not_questions():
    table = to_wide(make_votes(200, workers=["gpt_4", "gpt_5", "llama_4", "llama_5"]))
    assert fc.Votes.from_frame(table).n_workers == 4


def test_unrelated_measurements_are_not_suggested():
    table = pd.DataFrame({"id": range(40), "height": range(150, 190), "weight": range(50, 90)})
    assert get_readings(table, "no worker column") == []


def test_unknown_orientation_lists_both_readings(write):
    by_worker = to_wide(make_votes(12)).set_index("item").add_prefix("p", axis=0).to_json()
    readings = get_readings(write(by_worker), "whether the rows are items or workers")
    assert readings[:2] == [{"item_columns": "p*"}, {"worker_columns": "p*"}]


def test_counts_with_a_blank_item_keep_every_row(write):
    rows = [
        f"{'' if index == 3 else f'p{index}'},{index % 4},{3 - index % 4}" for index in range(9)
    ]
    readings = get_readings(write("\n".join(["image,cat,dog", *rows])), "class_columns=")
    assert readings[0] == {"class_columns": ["cat", "dog"], "item": False}


def test_probability_vectors_are_not_suggested_as_votes():
    table = pd.DataFrame({"id": range(4), "scores": [[0.2, 0.8], [0.5, 0.5]] * 2})
    assert get_readings(table, "no worker column") == []


def test_label_object_suggests_its_keys_as_classes():
    votes = make_votes()
    votes["label"] = [{label: "1"} for label in votes["label"]]
    readings = get_readings(votes, "is an object", label="label")
    assert fc.Votes.from_frame(votes, **readings[0]).classes.tolist() == ["cat", "dog"]


def simulate_long_frame():
    rng = np.random.default_rng(1)
    items, workers = np.indices((60, 4)).reshape(2, -1)
    labels = np.where(rng.random(240) < 0.8, items % 2, rng.integers(2, size=240))
    return pd.DataFrame({"item": items, "worker": workers, "label": labels})


def find_first_reading(frame):
    with pytest.raises(AmbiguousLayoutError) as error:
        fc.Votes.from_frame(frame)
    return error.value.readings[0]


def test_confidence_named_score_is_not_guessed_as_the_label():
    frame = simulate_long_frame().rename(columns={"label": "emotion"})
    frame["score"] = np.random.default_rng(2).integers(1, 6, len(frame))
    assert find_first_reading(frame) == {"label": "emotion"}
    assert len(fc.Votes.from_frame(frame.drop(columns="emotion")).classes) == 5


def test_subject_beside_a_stimulus_is_suggested_as_the_worker():
    frame = simulate_long_frame().rename(columns={"item": "stimulus", "worker": "subject"})
    assert find_first_reading(frame) == {"item": "stimulus", "worker": "subject"}


def test_sparse_binary_table_is_not_suggested_as_one_hot():
    cells = np.where(np.arange(60)[:, None] % 6 == np.arange(6), np.arange(60)[:, None] // 30, None)
    cells[:12, 0] = 0
    frame = pd.DataFrame(cells, columns=["ann", "bob", "cy", "di", "ed", "flo"])
    votes = fc.Votes.from_frame(frame.assign(item=[f"p{row}" for row in range(60)]))
    assert (votes.n_workers, votes.classes.tolist()) == (6, [0, 1])


@pytest.mark.parametrize(
    "name", ["agree", "n_votes", "numResponses", "Match", "reference", "decision", "ann_confidence"]
)
def test_summary_column_is_not_a_worker(name):
    frame = simulate_long_frame().pivot(index="item", columns="worker", values="label")
    frame = frame.set_axis(["ann", "bob", "cy", "di"], axis=1).reset_index()
    assert fc.Votes.from_frame(frame.assign(**{name: 1})).n_workers == 4


def make_conditions(worker_count, vote_counts=(3,)):
    """Return ratings of 40 items under 3 conditions. No worker sees an item twice."""
    rng, rows = np.random.default_rng(0), []
    for item in range(40):
        workers = iter(rng.permutation(worker_count))
        for system in "abc":
            quality = rng.uniform(1, 5)
            for _ in range(rng.choice(vote_counts)):
                rows.append((item, system, next(workers), round(rng.normal(quality, 0.6))))
    return pd.DataFrame(rows, columns=["item", "system", "worker", "rating"])


def test_single_repeat_refuses_the_key_of_a_sparse_job():
    votes = make_conditions(200, vote_counts=(1, 1, 2, 3))
    first_rows = votes.drop_duplicates("system").index
    votes.loc[first_rows[:2], "worker"] = 200
    assert get_readings(votes, "would remove 1 repeated vote") == [{"item": ["item", "system"]}]


def test_conditions_are_not_pooled_though_no_vote_repeats():
    votes = make_conditions(20)
    assert get_readings(votes, "'system' separates") == [{"item": ["item", "system"]}]
    assert fc.Votes.from_frame(votes, item="item").n_items == 40


def test_batch_worker_attribute_or_second_question_is_not_a_condition():
    votes = make_votes(100, workers=list("abcdef"))
    votes = votes.assign(
        batch_id=(votes["item"] + votes.index % 6) % 2,
        team=votes["worker"] < "d",
        barks=votes["label"] == "dog",
    )
    assert fc.Votes.from_frame(votes).n_items == 100


def test_judged_response_can_be_part_of_the_key():
    votes = make_votes(40).rename(columns={"label": "pet"})
    votes = votes.assign(response="Reply " + votes["item"].astype(str), item=votes["item"] // 2)
    assert get_readings(votes, "'response' would remove", label="pet") == [{"item": "response"}]


def test_parallel_lists_of_labels_are_not_part_of_the_key():
    votes = make_votes().assign(size=lambda votes: votes["label"].map({"cat": "s", "dog": "l"}))
    table = votes.groupby("item")[["label", "size"]].agg(list).reset_index()
    table = table.assign(item=table["item"] // 2, side=table["item"] % 2)
    readings = get_readings(table, "would remove", label="label", worker=False)
    assert readings == [{"item": ["item", "side"]}]


def test_label_that_describes_the_item_is_refused_beside_votes():
    votes = make_votes(60).rename(columns={"label": "pick"})
    votes["label"] = np.array(["cat", "dog"])[votes["item"] % 2]
    assert get_readings(votes, "never differ on 'label'")[0] == {"label": "pick"}
    votes = votes.drop(columns="pick").reset_index(names="number")
    votes = votes.assign(batch=votes["number"] // 20, effort=votes["item"] % 5 + votes.index % 2)
    assert fc.Votes.from_frame(votes).n_items == 60


def make_ratings(names, row_count=80, item_spread=1.2, worker_spread=0.3):
    rng = np.random.default_rng(0)
    means = rng.normal(3, item_spread, (row_count, 1)) + rng.normal(0, worker_spread, len(names))
    return pd.DataFrame(rng.normal(means, 0.6).round().clip(1, 5).astype(int), columns=names)


@pytest.mark.parametrize("values", [[1], [1, 2, 3, 4]])
def test_column_that_follows_no_worker_is_not_guessed_as_one(values):
    table = make_ratings(["ann", "bob", "cy"]).reset_index(names="item")
    assert fc.Votes.from_frame(table).n_workers == 3
    table["week"] = np.resize(values, len(table))
    readings = [r["worker_columns"] for r in get_readings(table, "may not be workers")]
    assert readings == [["ann", "bob", "cy"], ["ann", "bob", "cy", "week"]]


NAMES = ["war", "tea", "joy", "sun", "tax", "cat", "sea", "ink"]


@pytest.mark.parametrize("row_count", [6, 80])
def test_scale_with_neutral_names_lists_both_orientations(row_count):
    table = make_ratings(NAMES, row_count).reset_index(names="id")
    readings = get_readings(table, "whether the rows are items or workers")
    assert sorted(map(list, readings)) == [["item_columns"], ["worker_columns"]]


def test_names_or_ids_tell_the_orientation():
    table = make_ratings(NAMES).reset_index(names="id")
    numbers = table["id"].astype(str)
    assert fc.Votes.from_frame(table.rename(columns={"id": "item"})).n_workers == 8
    assert fc.Votes.from_frame(table.assign(id=numbers + ".jpg")).n_workers == 8
    assert (
        fc.Votes.from_frame(table.set_index("id").add_prefix("gpt ").reset_index()).n_workers == 8
    )
    by_rater = table.assign(id="rater" + numbers).iloc[:4, :4]
    assert get_readings(by_rater, "may not be workers")[0] == {"item_columns": NAMES[:3]}


def test_measurements_near_zero_are_not_counts():
    rng = np.random.default_rng(0)
    cells = (rng.uniform(0, 60, (80, 1)) * rng.lognormal(0, 0.25, (80, 3))).astype(int)
    table = pd.DataFrame(cells, columns=["ann", "bob", "cy"]).reset_index(names="item")
    assert fc.Votes.from_frame(table).n_workers == 3


def test_class_named_n_is_no_total_and_the_winner_is_no_class():
    counts = np.random.default_rng(0).multinomial(5, [0.3, 0.3, 0.4], 30)
    table = pd.DataFrame(counts, columns=["Y", "U", "N"]).reset_index(names="item")
    assert fc.Votes.from_frame(table, class_columns="*").n_votes == 150
    table["class"] = counts.argmax(axis=1)
    assert get_readings(table, "class_columns=")[0] == {"class_columns": ["Y", "U", "N"]}


def make_rule_matrix(class_count):
    rng = np.random.default_rng(0)
    labels, truths = np.arange(6) % class_count, rng.integers(class_count, size=(200, 1))
    return np.where(rng.random((200, 6)) < np.where(labels == truths, 0.4, 0.05), labels, -1)


def test_rule_named_like_a_summary_is_a_worker():
    names = ["has_link", "short_comment", "kw_my", "kw_song", "caps", "emoji"]
    table = pd.DataFrame(make_rule_matrix(2), columns=names).reset_index(names="item")
    table["gold"] = table["item"] % 2
    for read in fc.Votes.from_frame, fc.Votes.from_wide:
        assert read(table, abstain=-1).workers.tolist() == sorted(names)


def test_list_of_rule_outputs_is_suggested_as_a_matrix():
    table = pd.DataFrame({"id": range(200), "weak_labels": make_rule_matrix(3).tolist()})
    assert get_readings(table, "no worker")[0] == {"worker_columns": "weak_labels", "abstain": -1}


def test_lists_of_worker_ids_are_not_suggested_as_votes():
    lists = [[f"w{row % 7}", f"w{7 + row % 5}"] for row in range(30)]
    assert get_readings(pd.DataFrame({"id": range(30), "positive": lists}), "no worker") == []


def test_worker_with_an_id_name_is_suggested():
    votes = make_votes().rename(columns={"item": "clip_id", "worker": "nurse_id"})
    assert get_readings(votes, "item could be")[0] == {"item": "clip_id", "worker": "nurse_id"}


def test_id_beside_its_text_is_the_item():
    votes = make_votes().rename(columns={"item": "id"})
    votes["text"] = "Post " + votes["id"].astype(str)
    assert fc.Votes.from_frame(votes).items.tolist() == list(range(30))


def test_numbered_workers_after_other_columns_are_a_header(write):
    table = make_ratings(range(1, 9)) * 2 - 1
    table.iloc[0] = range(1, 9)
    table.insert(0, "Word 2", "b")
    table.insert(0, "Word 1", [f"a{row}" for row in range(80)])
    assert get_readings(write(table.to_csv(index=False)), "looks like data")[0]["header"]


@pytest.mark.parametrize("names", [["good", "bad", "odd"], ["correct", "incorrect", "unsure"]])
def test_uneven_counts_of_similar_items_are_not_guessed_as_workers(names):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(rng.integers(3, 30, 200), [0.55, 0.3, 0.15])
    table = pd.DataFrame(counts, columns=names).reset_index(names="item")
    assert get_readings(table, "may not be workers")[0] == {"class_columns": names}


def test_column_that_restates_the_label_is_no_part_of_the_key():
    votes = make_votes(200, list("abcde"))
    votes["label"] = np.random.default_rng(0).choice(["cat", "dog"], len(votes))
    votes["label_id"] = (votes["label"] == "dog").astype(int)
    assert fc.Votes.from_frame(votes).n_items == 200


def test_worker_who_guesses_text_labels_is_read():
    table = make_votes(200).pivot(index="item", columns="worker", values="label").reset_index()
    table["dee"] = np.random.default_rng(1).choice(["cat", "dog"], 200)
    assert fc.Votes.from_frame(table).n_workers == 4


def test_user_is_a_likelier_worker_than_reader():
    votes = make_votes().rename(columns={"worker": "user"}).assign(reader="kindle")
    assert fc.Votes.from_frame(votes).workers.tolist() == ["ann", "bob", "cy"]
