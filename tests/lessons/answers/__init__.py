"""Other ways to answer each exercise. One module for each lesson, named lesson_NN.

A module states why each starter fails in STARTERS, and marks functions with @right and @wrong.
"""

from collections import defaultdict

RIGHT = defaultdict(list)
WRONG = defaultdict(list)


def right(exercise_id):
    def register(answer):
        RIGHT[exercise_id].append(answer)
        return answer

    return register


def wrong(exercise_id, mistake):
    """`mistake` is the slug that the feedback must carry."""

    def register(answer):
        WRONG[exercise_id].append((answer, mistake))
        return answer

    return register
