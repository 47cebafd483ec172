#!/usr/bin/env bash
# Stands in for ssh, so that mpirun can start ranks on a test host: remote-shell.sh [OPTION...] HOST COMMAND...
while [[ $1 == -* ]]; do
    shift
done
host=$1
shift
# Like ssh, pass on none of the provider's settings: the launch line has to carry them.
unset "${!FI_@}"
exec ip netns exec "$host" unshare --uts bash -c "hostname $host; $*"
