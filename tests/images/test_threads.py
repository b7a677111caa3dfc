import itertools
import threading

import pytest

from boostcl_jax.images.threads import prefetch


def test_items_are_made_before_they_are_asked_for_and_only_a_few():
    made, third = [], threading.Event()

    def items():
        for number in itertools.count():
            made.append(number)
            if number == 2:
                third.set()
            yield number

    stream = prefetch(items(), ahead=2)
    assert next(stream) == 0
    assert third.wait(timeout=10)
    stream.close()
    assert made == [0, 1, 2]


def test_an_error_arrives_after_the_items_before_it():
    stream = prefetch(1 // number for number in (1, 2, 0, 1))
    assert [next(stream), next(stream)] == [1, 0]
    with pytest.raises(ZeroDivisionError):
        next(stream)
