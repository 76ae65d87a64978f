"""Many tasks that each ask a network one thing after another, run so that they share batches."""

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
Asking = Generator[list[Any], list[Any], T]  # yields questions, and is sent their answers


def together(tasks: Iterable[Asking[T]]) -> Asking[list[T]]:
    """One task that asks, in each round, all that these would."""
    running = dict(enumerate(tasks))
    answers: dict[int, Any] = dict.fromkeys(running)
    results: list[Any] = [None] * len(running)
    while True:
        questions = {}
        for number, own in answers.items():
            try:
                questions[number] = running[number].send(own)
            except StopIteration as end:
                results[number] = end.value
        if not questions:
            return results
        given = iter((yield [question for own in questions.values() for question in own]))
        answers = {number: list(islice(given, len(own))) for number, own in questions.items()}


def answered(task: Asking[T], answer: Callable[[list[Any]], list[Any]]) -> T:
    try:
        questions = next(task)
        while True:
            questions = task.send(answer(questions))
    except StopIteration as end:
        return end.value
