#!/bin/sh
# Fails unless the chart's version is above that of the given commit, the last release.
set -eu

release=$1
chart=manifests/chart/Chart.yaml
version() { sed -n 's/^appVersion: //p'; }

if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
	echo "The version is not checked, because this copy lacks the commit $release."
	exit 0
fi
last=$(git show "$release:$chart" | version)
current=$(version <"$chart")
newest=$(printf '%s\n' "$last" "$current" | sort -V | tail -n 1)
if [ "$newest" = "$last" ]; then
	echo "The last release, $release, was $last. Give $chart a higher version than that, and CHANGELOG.md a section for it." >&2
	exit 1
fi
