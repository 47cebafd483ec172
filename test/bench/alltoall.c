/* Times MPI_Alltoall among ranks that outnumber the cores, and checks what it moved. */
#include <mpi.h>

#include "../common/pattern.h"

enum { LARGEST = 64 << 10 };

static int rank, ranks;
static uint8_t *outgoing, *incoming;

/* Prints the time of one exchange, as the slowest rank saw it. */
static void measure(const char *name, int size, int rounds)
{
	double seconds;

	for (int peer = 0; peer < ranks; peer++)
		pattern_fill(outgoing + peer * size, size, rank * ranks + peer);
	MPI_Barrier(MPI_COMM_WORLD);
	seconds = -MPI_Wtime();
	for (int round = 0; round < rounds; round++)
		MPI_Alltoall(outgoing, size, MPI_BYTE, incoming, size, MPI_BYTE, MPI_COMM_WORLD);
	seconds += MPI_Wtime();
	MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		pattern_require(incoming + peer * size, size, peer * ranks + rank, name);
	if (rank == 0)
		printf("%s: %.9f\n", name, seconds / rounds);
}

int main(int argc, char **argv)
{
	double start;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	outgoing = allocate((size_t)ranks * LARGEST);
	incoming = allocate((size_t)ranks * LARGEST);

	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	measure("1 KiB, the first", 1 << 10, 1);
	measure("8 B", 8, 10);
	measure("1 KiB", 1 << 10, 10);
	measure("64 KiB, the first", LARGEST, 1);
	measure("64 KiB", LARGEST, 10);
	if (rank == 0)
		printf("all of these: %.9f\n", MPI_Wtime() - start);
	free(outgoing);
	free(incoming);
	return MPI_Finalize();
}
