"""The commands of `python -m opsc`."""

import os
import sys

from opsc import _doctor, _launcher

_USAGE = """\
usage: python -m opsc run [--cuda-as-cpu | --gpu] SCRIPT | -m MODULE | -c CODE | COMMAND [ARGUMENTS]
       python -m opsc doctor [--gpu]

run     Runs unmodified code on opsc. In this and in every Python process that it starts,
        opsc.compat.install() holds, and opsc.mmcv.install() once mmcv is imported.
        --cuda-as-cpu also sends .cuda() and CUDA devices to the CPU.
        --gpu takes the calls on CUDA tensors even from a full mmcv that has kernels for them.
doctor  Prints opsc's configuration and the versions of OpenMMLab's packages, and then each known
        conflict among them with the command that mends it. Exits with 1 if there is one.
        --gpu instead checks each GPU kernel against the CPU, on each card, through PyTorch or CuPy.
"""


def _main(arguments: list[str]) -> None:
    if arguments == ["doctor"]:
        sys.exit(_doctor.examine())
    if arguments == ["doctor", "--gpu"]:
        from opsc._gpu_doctor import examine  # which loads every operator

        sys.exit(examine())
    if arguments[:1] != ["run"]:
        _launcher.exit_with_usage(_USAGE, arguments[-1:] in (["-h"], ["--help"]))
    cuda_as_cpu = arguments[1:2] == ["--cuda-as-cpu"]
    os.environ["_OPSC_STAND_INS"] = "cuda-as-cpu" if cuda_as_cpu else "plain"
    _launcher.launch("opsc", _USAGE, arguments[1 + cuda_as_cpu :])


if __name__ == "__main__":
    _main(sys.argv[1:])
