"""Fine-tune DistilBERT to answer questions, with Hugging Face's Trainer.

    rondel run -n 2 --take-over python question_answering.py --data train-v1.1.json

The script does not use Rondel itself. --take-over makes Rondel its backend.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from transformers import (
    AutoModelForQuestionAnswering,
    AutoTokenizer,
    PreTrainedTokenizerBase,
    Trainer,
    TrainingArguments,
    set_seed,
)

SAMPLE = Path(__file__).with_name("squad_sample.json")
TOKENS = 384  # in a window
OVERLAP = 128  # between the windows of a long passage
QUESTION_CHARACTERS = 200  # so that a window always has room for more than the overlap


class Question(NamedTuple):
    text: str
    passage: str
    answer: range  # of characters in the passage; empty if it has none


def question_of(entry: dict, passage: str) -> Question:
    first = entry["answers"][0] if entry["answers"] else {"answer_start": 0, "text": ""}
    start, answer = first["answer_start"], first["text"]
    if not passage.startswith(answer, start):
        raise ValueError(f"the answer {answer!r} is not at character {start} of its passage")
    end = start + len(answer.rstrip())
    text = entry["question"].strip()[:QUESTION_CHARACTERS]
    return Question(text, passage, range(end - len(answer.strip()), end))


def read_squad(path: Path) -> list[Question]:
    try:
        return [
            question_of(entry, paragraph["context"])
            for article in json.loads(path.read_bytes())["data"]
            for paragraph in article["paragraphs"]
            for entry in paragraph["qas"]
        ] or sys.exit(f"{path} has no questions")
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"cannot read {path} in SQuAD's format: {type(error).__name__}: {error}")


def windows(question: Question, tokenizer: PreTrainedTokenizerBase) -> Iterator[dict]:
    """Yield windows labelled with the answer's first and last token, or 0 if one is missing."""
    encoded = tokenizer(
        question.text,
        question.passage,
        truncation="only_second",
        max_length=TOKENS,
        stride=OVERLAP,
        return_overflowing_tokens=True,
    )
    for index, tokens in enumerate(encoded["input_ids"]):
        ends = [None]
        if answer := question.answer:
            ends = [encoded.char_to_token(index, at, 1) for at in (answer[0], answer[-1])]
        start, end = (0, 0) if None in ends else ends
        yield {"input_ids": tokens, "start_positions": start, "end_positions": end}


def exact_share(trainer: Trainer, examples: list[dict]) -> float:
    """Return the share of the windows in which both ends of the answer are predicted right."""
    output = trainer.predict(examples)
    starts, ends = (
        scores.argmax(1) == labels
        for scores, labels in zip(output.predictions, output.label_ids, strict=True)
    )
    return float((starts & ends).mean())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=SAMPLE, help="a file in SQuAD's format")
    parser.add_argument("--test", type=Path, help="another, to score on in place of --data")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased", help="or a folder")
    parser.add_argument("--output", default="question-answering", help="where the model is saved")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--batch", type=int, default=8, help="windows per rank and step")
    parser.add_argument("--rate", type=float, default=5e-5, help="the learning rate")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    questions = read_squad(options.data), read_squad(options.test) if options.test else []
    arguments = TrainingArguments(
        options.output,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=options.batch,
        learning_rate=options.rate,
        ddp_find_unused_parameters=False,
        save_strategy="no",
    )
    set_seed(arguments.seed)
    with arguments.main_process_first():  # one download for each host
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        model = AutoModelForQuestionAnswering.from_pretrained(options.model)
    train, test = ([w for one in part for w in windows(one, tokenizer)] for part in questions)

    trainer = Trainer(model, arguments, train_dataset=train, processing_class=tokenizer)
    loss = trainer.train().training_loss
    exact = exact_share(trainer, test or train)
    trainer.save_model()
    if trainer.is_world_process_zero():
        scored = "test" if test else "training"
        print(f"{arguments.world_size} ranks: loss {loss:.3f}, exact on {scored} set {exact:.2f}")


if __name__ == "__main__":
    main()
