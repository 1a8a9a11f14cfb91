"""One Record for each operator. These drive the contract, memory, property and adapter suites."""

from cases import Case

from opsc._core.registry import all_descriptions

from . import (
    attention,
    boxes,
    convolution,
    losses,
    matching,
    neighbours,
    points,
    polygons,
    regions,
    sparse,
    upright,
)

FAMILIES = (
    attention,
    matching,
    upright,
    boxes,
    polygons,
    regions,
    convolution,
    losses,
    points,
    neighbours,
    sparse,
)
RECORDS = {record.name: record for family in FAMILIES for record in family.RECORDS}
CASES = [case for record in RECORDS.values() for case in record.cases]
SHORT = [case for case in CASES if not case.is_long]  # for what no length of an axis changes
DIFFERENTIABLE = [case for case in SHORT if case.differentiable]
DESCRIPTIONS = {entry.name: entry for entry in all_descriptions()}
# The first case of each operator that a function may run.
_BY_KIND = {
    DESCRIPTIONS[case.name].bind([], case.arrays | case.options)[0].name: case
    for case in reversed(CASES)
}
ONE_EACH = [case for case in CASES if case in _BY_KIND.values()]
# For what depends on options, but not on ties and borders.
ORDINARY = [case for case in SHORT if case in ONE_EACH or case.label in ("", "distinct sizes")]


def case_of(name, arrays, **options):
    return Case(RECORDS[name], arrays, options)
