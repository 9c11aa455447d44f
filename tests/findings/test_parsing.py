import ast
import gc
import warnings

import pytest

from shapecontracts.findings.parsing import expression_in, parse_module, parse_quietly

PARSERS = pytest.mark.parametrize("parse", [parse_module, parse_quietly, expression_in])
LONG = "[" + "f(1, 2), " * 5000 + "]"


@PARSERS
def test_garbage_whose_finalizer_parses_code(parse):
    finalized = []

    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            finalized.append(ast.parse("a + b"))

    gc.collect(0)  # so that the next collection is due within the parse
    Cycle()
    tree = parse(LONG)
    gc.collect(1)
    assert sum(isinstance(node, ast.Call) for node in ast.walk(tree)) == 5000
    assert len(finalized) == 1


@PARSERS
@pytest.mark.parametrize("is_on", [True, False])
def test_the_collector_is_left_as_it_was(parse, is_on):
    try:
        if not is_on:
            gc.disable()
        parse("a + b")
        assert gc.isenabled() == is_on
        with pytest.raises(SyntaxError):
            parse("a +")
        assert gc.isenabled() == is_on
    finally:
        gc.enable()


def test_a_quiet_parse_shows_neither_its_own_warnings_nor_old_ones_again():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        filters = list(warnings.filters)
        for _ in range(2):
            warnings.warn("once for this line", stacklevel=1)
            parse_quietly(r"'\d'")
        assert warnings.filters == filters
    assert [str(warning.message) for warning in caught] == ["once for this line"]
