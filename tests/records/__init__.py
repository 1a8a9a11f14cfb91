"""One Record for each operator. These drive the contract, memory, property and adapter suites."""

from cases import Case

from . import attention, boxes, matching, points

RECORDS = {r.name: r for family in (attention, matching, boxes, points) for r in family.RECORDS}
CASES = [case for record in RECORDS.values() for case in record.cases]
DIFFERENTIABLE = [case for case in CASES if case.differentiable]
# The first case of each operator, and of each of its kinds of result.
_BY_KIND = {(case.name, case.has("static_shapes")): case for case in reversed(CASES)}
ONE_EACH = [case for case in CASES if case in _BY_KIND.values()]


def case_of(name, arrays, **options):
    return Case(RECORDS[name], arrays, options)
