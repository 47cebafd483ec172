# shellcheck shell=bash
# A launch line for each MPI. Each goes through `uetctl run`, so it either uses $FI_PROVIDER or fails.
#
# All are called as LAUNCHER RANKS [LAUNCHER_OPTION...] PROGRAM [ARGUMENT...], and stop after MPI_SECONDS.

MPI_SECONDS=120
UETCTL=$TARGET/release/uetctl
MPICH=$UET_TEST_CACHE/mpich
OPENMPI5=$UET_TEST_CACHE/openmpi5
INTELMPI=$UET_TEST_CACHE/intelmpi
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

need_system_openmpi() {
    need_apt openmpi-bin libopenmpi-dev
}

system_openmpi_is_4() {
    [[ $(mpirun.openmpi --version) == *") 4."* ]]
}

# launch COMMAND...
launch() {
    local other=()
    [[ $FI_PROVIDER == uet ]] ||
        other=(env {FI_PROVIDER,I_MPI_OFI_PROVIDER,OMPI_MCA_opal_common_ofi_provider_include}"=$FI_PROVIDER")
    within $MPI_SECONDS "$UETCTL" run -- "${other[@]}" "$@"
}

# The distribution's Open MPI, on the distribution's libfabric.
system_openmpi() {
    launch mpirun.openmpi --oversubscribe --bind-to none -np "$@"
}

# Tagged messages, with native RMA and atomics through btl/ofi.
openmpi5() {
    launch "$OPENMPI5/bin/mpirun" --oversubscribe --bind-to none -np "$@"
}

# Untagged messages and RMA, all through btl/ofi.
openmpi5_btl() {
    openmpi5 "$1" --mca pml ob1 --mca btl_ofi_mode 2 "${@:2}"
}

mpich() {
    launch "$MPICH/bin/mpiexec" -n "$@"
}

# On its own libfabric, whose providers are in the search path, as Intel's set-up script leaves it.
intelmpi() {
    I_MPI_ROOT=$INTELMPI PATH=$INTELMPI/bin:$PATH FI_PROVIDER_PATH=$INTELMPI/lib:${FI_PROVIDER_PATH:-} \
        I_MPI_HYDRA_BOOTSTRAP=${I_MPI_HYDRA_BOOTSTRAP:-fork} launch mpiexec -n "$@"
}

# compile_mpi NAME SOURCE [PREFIX]: builds $PROGRAMS/NAME for the MPI under PREFIX, or the distribution's Open MPI.
compile_mpi() {
    if (($# == 2)); then
        CC=mpicc.openmpi compile "$1" "$2"
    else
        # conda-forge's libraries refer to newer runtime libraries than the system's linker finds.
        compile "$1" "$2" -isystem "$3/include" -L"$3/lib" -Wl,-rpath,"$3/lib" -Wl,--allow-shlib-undefined -lmpi
    fi
}
