"""The compiler and linker that setup.py uses on Windows: the clang and lld in PyPI's ziglang.

MSVC has no GNU vectors, and MinGW's gcc misaligns AVX spills and has an inexact sine. The
documented `zig cc` links its own memcpy and libm, and its cache needs file locks that Wine lacks,
so it could not be tested. `zig clang` and `zig lld-link` are those tools unchanged, but are not in
zig's help: hence the pinned version in pyproject.toml.
"""

import subprocess
import sysconfig
import tempfile
from importlib.resources import files
from pathlib import Path

ZIG = Path(str(files("ziglang")), "zig.exe")
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

# All that the module takes from Windows. The linker names any that is missing.
IMPORTS = {
    "ucrtbase": """_beginthread free malloc memcpy memmove memset qsort strlen
        ceil ceilf cos exp floor log log1p pow sin""",
    "kernel32": """AcquireSRWLockExclusive InitializeSRWLock ReleaseSRWLockExclusive
        InitializeConditionVariable SleepConditionVariableSRW WakeAllConditionVariable
        WakeConditionVariable QueryPerformanceCounter QueryPerformanceFrequency SwitchToThread
        GetProcAddress LoadLibraryExA TlsAlloc TlsGetValue TlsSetValue""",
    "ntdll": "__chkstk",
}


def compiler() -> list[str]:
    if sysconfig.get_platform() != "win-amd64":
        raise SystemExit("On Windows, opsc needs an x86-64 Python. Windows on Arm can run one.")
    headers = [ZIG.parent / "lib/include", ZIG.parent / "lib/libc/include/any-windows-any"]
    return [
        *[str(ZIG), "clang", "--target=x86_64-windows-gnu", "-nostdinc"],
        *[f"-isystem{folder}" for folder in headers],
        *["-DNDEBUG", "-D_UCRT", "-D_WIN32_WINNT=0x0a00"],
        "-DMS_WIN64=",  # older Pythons' headers find this out for MSVC alone
        *["-DPy_GIL_DISABLED=1"] * FREE_THREADED,
    ]


def _import_library(name: str, folder: str) -> Path:
    definition, library = Path(folder, f"{name}.def"), Path(folder, f"{name}.lib")
    lines = [f"LIBRARY {name}.dll", "EXPORTS", *IMPORTS[name].split()]
    definition.write_text("\n".join(lines), "ascii")
    subprocess.run(
        [ZIG, "dlltool", "-m", "i386:x86-64", "-d", definition, "-l", library], check=True
    )
    return library


def link(objects: list[str], library_folders: list[str], module: Path) -> None:
    """With no start-up code, so no constructor runs, and no runtime but the system's own."""
    version = f"{sysconfig.get_config_var('py_version_nodot')}t" if FREE_THREADED else "3"
    module.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "objects.rsp")  # a command line holds only 32 K characters
        listing.write_text("\n".join(f'"{path}"' for path in objects), "utf-8")
        command = [
            *[ZIG, "lld-link", "-lldmingw", "-dll", "-noentry", "-nodefaultlib", "-noimplib"],
            "-alternatename:___chkstk_ms=__chkstk",  # MinGW's name for the stack probe
            *[f"-libpath:{path}" for path in library_folders],
            *[f"-out:{module}", f"@{listing}", f"python{version}.lib"],
            *[_import_library(name, folder) for name in IMPORTS],
        ]
        subprocess.run(command, check=True)
