#!/usr/bin/env bash
# On a node of `ray up`: install what infotune needs to run, and put it on the PATH of its commands.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
make -C "$root" setup-runtime

# Without the URL, a head sends one report even with usage statistics off.
line="export PATH=\"$root/.venv/bin:\$PATH\" RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/"
grep -qsxF "$line" ~/.bashrc || echo "$line" >>~/.bashrc
