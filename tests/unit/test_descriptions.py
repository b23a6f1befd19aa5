"""Options are described in docstrings, as people write those."""

import pytest

from maskrcnn_benchmark.common.descriptions import details_about, option_descriptions, paragraphs_about
from maskrcnn_benchmark.common.registry import Registry


class Base:
    """Not shown.

    Args:
        width: From the base class.
    """


def entry_with(docstring):
    registry = Registry("part", Base, "maskrcnn_benchmark.loggers")

    @registry.register("mine", keys={"lam": "LAMBDA"})
    class Mine(Base):
        __doc__ = docstring

        def __init__(self, stats, *, lam=1.0, width=2): ...

    return registry["mine"]


@pytest.mark.parametrize(
    ("docstring", "of_lam", "paragraphs"),
    [
        (None, "", []),
        ("Only prose about lam: no section.", "", ["Only prose about lam: no section."]),
        ("Top.\n\n  Args:\n    lam: One\n      two: three.\n\n  After.", "One two: three.", ["Top.", "After."]),
        ("Top.\n  Args: \n    stats: No option.\n\n    lam (float): A (b): c.", "A (b): c.", ["Top."]),
        ("\n\tArgs:\n\t\tlam:\n\t\t\tOn the next line.\n\t", "On the next line.", []),
        ("Args:\n        lam: On the first line.\n    ", "On the first line.", []),
    ],
)
def test_a_docstring_gives_the_options_and_the_prose(docstring, of_lam, paragraphs):
    entry = entry_with(docstring)
    assert option_descriptions(entry) == {"LAMBDA": of_lam, "WIDTH": "From the base class."}
    assert paragraphs_about(entry) == [__doc__, *paragraphs]


def test_a_subclass_may_describe_an_option_anew():
    assert option_descriptions(entry_with("Top.\n\n  Args:\n    width: Mine."))["WIDTH"] == "Mine."


def test_details_are_a_list_apart_from_the_prose_and_the_options():
    entry = entry_with(
        "Top.\n\n  Args:\n    lam: A factor.\n\n  Details:\n    - It is 1\n      - p.\n    - Two.\n\n  After."
    )
    assert details_about(entry) == ["It is 1 - p.", "Two."]
    assert paragraphs_about(entry) == [__doc__, "Top.", "After."]
    assert option_descriptions(entry)["LAMBDA"] == "A factor."
    assert details_about(entry_with("Top.")) == []
