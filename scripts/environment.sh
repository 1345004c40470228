# Sourced by the other scripts: goes to the root, and sets up and enters `.venv`.
set -euo pipefail
cd "$(dirname "$0")/.."

step() {
    echo "==> $*" >&2
    "$@"
}

[[ -x .venv/bin/pip ]] || step python3 -m venv .venv
export VIRTUAL_ENV=$PWD/.venv PATH=$PWD/.venv/bin:$PATH ORT_DISABLE_TELEMETRY=1
step pip install --quiet --disable-pip-version-check --requirement scripts/requirements.txt
