"""usage: python -m opsc doctor

Prints opsc's configuration and the versions of OpenMMLab's packages, and then each known conflict
among them with the command that mends it. Exits with 1 if there is one.
"""

import sys

from opsc import _doctor


def _main(arguments: list[str]) -> int:
    if arguments == ["doctor"]:
        return _doctor.examine()
    asked = arguments in (["-h"], ["--help"])
    print(__doc__, end="", file=sys.stdout if asked else sys.stderr)
    return 0 if asked else 2


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
