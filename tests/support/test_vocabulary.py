import pytest

from ctprep.support.vocabulary import answer_named, class_named, named_folders, split_named

CELLS = {
    "positive": "COVID|Covid-19|covid 19|COVID (+)|COVID+|COVID-19 +ve|+ve|Pos|covidpositive|CoViD",
    "negative": "COVID (-)|COVID\u2212|COVID-|COVID -ve|COVID-19 (\u2013)|(-) COVID|-ve|Non-COVID|"
    "non- covid|noncovid19|NONCOVID|no covid|covid_negative|COVID-free|negative (-)|COVID19-",
    None: "COVID?|?COVID|COVID +/-|COVID ±|positive?|positive-|non-covid (+)|not negative|-|+||"
    "covid1|COVID-19 Cases|covid pneumonia|post-covid|COVIDx|normal",
}


@pytest.mark.parametrize("meaning", CELLS)
def test_a_cell_names_a_class_as_a_whole_and_keeps_its_sign(meaning):
    cells = CELLS[meaning].split("|")
    assert {cell: class_named(cell) for cell in cells} == dict.fromkeys(cells, meaning)


def test_signs_are_answers():
    answers = [*map(answer_named, ["+", "-", "\u2212", " (-) ", "1.0", "No", "?", "--", "-1"])]
    assert answers == ["positive", *["negative"] * 3, "positive", "negative", None, None, None]


def test_a_cell_names_a_split_as_a_whole():
    cells = ["Training", "validationset", "TEST SET", "train_val", "test2", "external test"]
    assert [*map(split_named, cells)] == ["train", "val", "test", None, None, None]


def test_the_folders_of_a_path():
    assert named_folders("COVID-CT/train_cov19d.zip/non-covid2/p1") == {"train", "negative"}
