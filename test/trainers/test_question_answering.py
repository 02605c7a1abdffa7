"""Tests the example. It downloads DistilBERT, under whatever HF_HUB_* variables are set."""

import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer

EXAMPLE = Path(__file__).parents[2] / "examples/question_answering.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")


def labelled(question, tokenizer):
    return [
        tokenizer.decode(
            window["input_ids"][window["start_positions"] : window["end_positions"] + 1]
        )
        for window in example.windows(question, tokenizer)
    ]


def test_labels_are_the_answers(tokenizer):
    questions = example.read_squad(example.SAMPLE)
    assert len(questions) == 16
    for question in questions:
        answer = question.passage[question.answer.start : question.answer.stop].lower()
        assert labelled(question, tokenizer) == [answer or "[CLS]"]


def test_a_long_passage_has_several_windows(tokenizer):
    passage = "word " * 500 + "the end"
    entry = {"question": "?" * 999, "answers": [{"text": " the end", "answer_start": 2499}]}
    *others, last = labelled(example.question_of(entry, passage), tokenizer)
    assert (set(others), last) == ({"[CLS]"}, "the end")


WRONG_PLACE = {"context": "ab", "qas": [{"answers": [{"text": "a", "answer_start": 1}]}]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "JSONDecodeError"),
        ("{}", "KeyError: 'data'"),
        ('{"data": []}', "no questions"),
        (json.dumps({"data": [{"paragraphs": [WRONG_PLACE]}]}), "'a' is not at character 1"),
    ],
)
def test_a_bad_file(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(SystemExit, match=f"bad.json.*{message}"):
        example.read_squad(tmp_path / "bad.json")


def test_it_learns_the_sample(take_over, tmp_path):
    options = "--epochs=10", "--batch=4", "--rate=2e-4"
    job = take_over(2, EXAMPLE, *options, seconds=1200)
    assert job.returncode == 0
    assert "rondel: taking over" in job.stderr
    # A model that gave one answer for each passage, whatever the question, could reach a quarter.
    assert float(re.search(r"2 ranks: .* training set (\S+)", job.stdout)[1]) > 0.25
    assert (tmp_path / "question-answering/model.safetensors").exists()
