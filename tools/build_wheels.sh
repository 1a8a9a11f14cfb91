#!/usr/bin/env bash
# usage: tools/build_wheels.sh FOLDER [linux_x86_64 linux_aarch64 windows macos_arm64 macos_x86_64]
# Writes the sdist into FOLDER, then builds from it and checks these wheels, or else all five.
# Needs root on Debian x86-64, and micromamba. CFLAGS reaches every compiler.
set -euo pipefail
mkdir -p "${1:?which folder?}"
folder=$(realpath "$1") root=$(realpath "$(dirname "$0")/..") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
shift
[ $# -gt 0 ] || set -- linux_x86_64 linux_aarch64 windows macos_arm64 macos_x86_64
ZIGLANG=$(grep -o -m1 'ziglang==[0-9.]*' "$root/pyproject.toml")

conda() { micromamba create -q -y -c conda-forge -p "$PWD/$1" "${@:2}" >/dev/null; }

# Builds into dist/ with the headers of Python and NumPy for a platform, as conda, uv and
# setuptools name it.
cross_build() {
    conda target --platform "$1" --no-deps python=3.11
    uv pip install -q --python python --target target --only-binary :all: --python-version 3.11 \
        --python-platform "$2" numpy
    CFLAGS="-Itarget/include/python3.11 -isystem target/numpy/_core/include ${CFLAGS:-}" \
        _PYTHON_HOST_PLATFORM=$3 python -m build -q -w -n >/dev/null
}

# An old sysroot reaches glibc 2.17 with gcc's code, and with glibc's own memcpy and libm.
for_linux() {
    conda gcc "gcc_impl_$2=14" "sysroot_$2=2.17"
    rm gcc/lib/gcc/*/*/specs # which writes this folder into the module as an RPATH
    export CC=$PWD/gcc/bin/$1-conda-linux-gnu-gcc
    LDSHARED="$CC -shared -s" cross_build "$2" "$1-manylinux_2_28" "linux-$1"
    mv dist untagged
    auditwheel repair -w dist untagged/*.whl 2>/dev/null
    ls dist/*manylinux_2_17_"$1"*.whl >/dev/null
}

# Under Wine, so that the wheel comes from the very steps of a source install there.
for_windows() {
    "$root/tools/wine_python.sh" ../wine numpy setuptools "$ZIGLANG"
    ../wine/python -m pip wheel -q --no-build-isolation --no-deps --no-index -w dist .
    WINEPREFIX=$(realpath ../wine/wine) wineserver -k || true
}

# zig has the headers and the list of symbols of macOS's own library, so Apple's SDK is not needed.
for_macos() {
    local cpu=${1/arm64/aarch64}
    export CC="python-zig cc -target $cpu-macos.11.0" ZIG_GLOBAL_CACHE_DIR=$work/zig
    LDSHARED="$CC -shared -s -undefined dynamic_lookup -Wl,-install_name,_opsc.abi3.so" \
        cross_build "$2" "$cpu-apple-darwin" "macosx-11.0-$1"
    check_mach_o "$1"
}

# All that can be known without running it.
check_mach_o() {
    apt-get install -y -qq --no-install-recommends llvm >/dev/null
    wheel unpack dist/*.whl -d unpacked >/dev/null
    llvm-objdump --macho --private-headers --exports-trie unpacked/*/opsc/*.so >headers
    grep -qi "MH_MAGIC_64 *$1 " headers
    grep -q "minos 11.0$" headers
    [ "$1" != arm64 ] || grep -q LC_CODE_SIGNATURE headers
    grep -q " _PyInit__opsc$" headers
    llvm-objdump --macho --bind --lazy-bind unpacked/*/opsc/*.so |
        awk '/^__DATA/ { print $(NF - 1), $NF }' >imports
    grep -q "^libSystem _memcpy$" imports
    grep -q "^libSystem _exp$" imports
    (! grep -vE '^(libSystem |flat-namespace __?Py)' imports)
}

check() {
    abi3audit --strict "$1"
    wheel unpack "$1" -d checked >/dev/null
    ls checked/*/opsc/{py.typed,_opsc.pyi,_stubs/torch.pyi,_startup/sitecustomize.py} >/dev/null
    python -c 'import sys; print(sys.base_prefix + "/include")' >paths
    printf '%s\n' "$root/" "$(basename "$work")" >>paths
    (! grep -rlFf paths checked)
    [ "$(stat -c %s "$1")" -lt 4000000 ]
}

apt-get update -qq
apt-get install -y -qq python3-venv >/dev/null
python3 -m venv "$work/tools"
source "$work/tools/bin/activate"
pip install -q -U abi3audit auditwheel build numpy patchelf setuptools uv wheel "$ZIGLANG"
python -m build -q -s -n -o "$work" "$root" >/dev/null
cp "$work"/opsc-*.tar.gz "$folder"

for target in "$@"; do (
    mkdir -p "$work/$target/source" && cd "$work/$target/source"
    tar -xf "$work"/opsc-*.tar.gz --strip-components 1
    case $target in
    linux_x86_64) for_linux x86_64 linux-64 ;;
    linux_aarch64) for_linux aarch64 linux-aarch64 ;;
    windows) for_windows ;;
    macos_arm64) for_macos arm64 osx-arm64 ;;
    macos_x86_64) for_macos x86_64 osx-64 ;;
    *) echo "no such target: $target" >&2 && exit 2 ;;
    esac
    check dist/*.whl
    cp dist/*.whl "$folder"
    cd dist && stat -c "%n: %s bytes, after $SECONDS s" *.whl
) done
