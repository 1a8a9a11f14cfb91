#!/usr/bin/env bash
# usage: tools/wine_python.sh FOLDER [PACKAGE...]
# Makes FOLDER/python, which runs Windows' CPython under Wine, and gives it pip and these packages.
# Needs root on Debian, micromamba and uv. Call it again to add packages.
set -euo pipefail
mkdir -p "${1:?which folder?}"
folder=$(realpath "$1")

if [ ! -e "$folder/python" ]; then
    # The preloader reserves Windows' fixed addresses. Without it, Linux now and then puts a new
    # process's heap on one, and the start fails with WinError 1359.
    apt-get install -y -qq --no-install-recommends wine wine64 wine64-preloader >/dev/null
    # Later versions call functions that Wine 8 lacks.
    micromamba create -q -y -p "$folder/root" -c conda-forge --platform win-64 python=3.11 >/dev/null
    rm -rf "$folder"/root/{bin,lib} # laid out for Linux, and lib would hide Lib
    cat >"$folder/python" <<'END'
#!/usr/bin/env bash
set -o pipefail
folder=$(dirname "$(realpath "$0")")
root=Z:${folder//\//\\}\\root
export WINEPREFIX=$folder/wine WINEDEBUG=-all WINEPATH="$root;$root\\Library\\bin;$root\\Scripts"
# NumPy 2 needs Microsoft's C runtime, and PyTorch corrupts the heap on Wine's own for C++.
export WINEDLLOVERRIDES="ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b"
WINEDLLOVERRIDES+=";mscoree,mshtml,winedbg.exe,winemenubuilder.exe=" # these would open windows
export KMP_AFFINITY=disabled # PyTorch's OpenMP asks for a topology that Wine cannot give
# Started apart, so that its services do not hold our caller's pipes open.
mkdir -p "$WINEPREFIX"
(wineserver -p10 && wine wineboot) </dev/null &>/dev/null
# Python cannot use a file that Linux opened as its output, but it can use a pipe.
{ wine "$folder/root/python.exe" "$@" 2>&1 >&3 | cat >&2; } 3>&1 | cat
END
    chmod +x "$folder/python"
fi

# From outside, as Wine opens files slowly.
uv pip install -q --python python3 --link-mode copy --only-binary :all: --python-version 3.11 \
    --python-platform x86_64-pc-windows-msvc --target "$folder/root/Lib/site-packages" pip "${@:2}"
