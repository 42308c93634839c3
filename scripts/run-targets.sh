#!/usr/bin/env bash
# Runs make targets sequentially, continuing after a failure, and prints a summary.
#
#   run-targets.sh MAKE TARGET...
set -uo pipefail

make=$1 summary='' status=0
shift
for target; do
    echo "==> $target"
    started=$SECONDS outcome=ok
    "$make" "$target" || outcome=FAILED status=1
    summary+=$(printf '%-36s %-6s %4d s' "$target" "$outcome" $((SECONDS - started)))$'\n'
done
printf '\n%s' "$summary"
exit $status
