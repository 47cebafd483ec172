# shellcheck shell=bash
# A launch line for each MPI. Each one forbids every other transport, so it either uses $FI_PROVIDER or fails.
#
# All are called as LAUNCHER RANKS [LAUNCHER_OPTION...] PROGRAM [ARGUMENT...], and stop after MPI_SECONDS.

MPI_SECONDS=120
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

# The distribution's Open MPI, on the distribution's libfabric.
system_openmpi() {
    if system_openmpi_is_4; then
        within $MPI_SECONDS mpirun.openmpi --oversubscribe --bind-to none --mca pml cm --mca mtl ofi \
            --mca mtl_ofi_provider_include "$FI_PROVIDER" --mca btl self --mca osc pt2pt -np "$@"
    else
        launch_openmpi5 mpirun.openmpi --mca pml cm --mca mtl ofi -np "$@"
    fi
}

launch_openmpi5() {
    within $MPI_SECONDS "$1" --oversubscribe --bind-to none --mca btl self,ofi --mca osc rdma \
        --mca opal_common_ofi_provider_include "$FI_PROVIDER" "${@:2}"
}

# Tagged messages, with native RMA and atomics through btl/ofi.
openmpi5() {
    launch_openmpi5 "$OPENMPI5/bin/mpirun" --mca pml cm --mca mtl ofi -np "$@"
}

# Untagged messages and RMA, all through btl/ofi.
openmpi5_btl() {
    launch_openmpi5 "$OPENMPI5/bin/mpirun" --mca pml ob1 --mca btl_ofi_mode 2 -np "$@"
}

mpich() {
    MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 within $MPI_SECONDS "$MPICH/bin/mpiexec" -n "$@"
}

intelmpi() {
    I_MPI_ROOT=$INTELMPI I_MPI_FABRICS=ofi I_MPI_OFI_PROVIDER=$FI_PROVIDER I_MPI_HYDRA_BOOTSTRAP=fork \
        I_MPI_OFI_LIBRARY_INTERNAL=0 I_MPI_OFI_LIBRARY=$UET_TEST_LIBFABRIC2 PATH=$INTELMPI/bin:$PATH \
        within $MPI_SECONDS mpiexec -n "$@"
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
