#!/usr/bin/env bash
# Starts a Ray head for `ray job submit` on this machine: on loopback, with token authentication.
# Run it with dancerec's environment active. Its arguments go to `ray start`; `ray stop` ends it.
set -euo pipefail

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
[ "$(uname)" != Linux ] || export GLOO_SOCKET_IFNAME=lo
ray get-auth-token --generate >/dev/null

# A head asks cloud metadata services who hosts it, unless its home folder has this file. It gets
# a home of its own, with links to the token, the weights and the AWS settings in yours.
head_home=$(mktemp -d)
echo '{}' >"$head_home/ray_bootstrap_config.yaml"
mkdir -p "$HOME/.cache"
for name in .aws .cache .local .ray; do
  [ ! -e "$HOME/$name" ] || ln -s "$HOME/$name" "$head_home/$name"
done
HOME=$head_home exec ray start --head --dashboard-host 127.0.0.1 "$@"
