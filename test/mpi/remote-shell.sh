#!/usr/bin/env bash
# Stands in for ssh, so that mpirun can start ranks on a test host: remote-shell.sh [OPTION...] HOST COMMAND...
while [[ $1 == -* ]]; do
    shift
done
host=$1
shift
# Like ssh, pass on none of the job's settings: the launcher has to carry them.
unset "${!FI_@}" "${!OMPI_MCA_@}" "${!PMIX_MCA_@}" "${!MPIR_CVAR_@}" I_MPI_FABRICS I_MPI_OFI_PROVIDER OF_THE_USER
exec ip netns exec "$host" unshare --uts bash -c "hostname $host; $*"
