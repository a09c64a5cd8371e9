#!/usr/bin/env bash
# Runs a command in a network namespace that has only loopback, for a program that listens on every address. Needs root.
set -euo pipefail
name=gleaner-test-$$
ip netns add "$name"
trap 'ip netns delete "$name"' EXIT
ip -n "$name" link set lo up
nsenter --net="/var/run/netns/$name" "$@"
