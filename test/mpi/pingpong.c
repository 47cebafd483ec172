/* Two ranks bounce messages of several sizes, check their bytes, and print latency and bandwidth. */
#include <mpi.h>
#include <string.h>

#include "../common/pattern.h"

enum { LARGEST = 4 << 20, CHECKED_ROUNDS = 4 };
static const double SECONDS_PER_SIZE = 0.2;

static int rank;
static uint8_t *buffer;

static void round_trip(int size)
{
	if (rank == 0)
		MPI_Send(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(buffer, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		MPI_Send(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

/* Sends new bytes each way, into a cleared buffer. */
static void check(int size, int seed)
{
	for (int sender = 0; sender < 2; sender++) {
		if (rank == sender) {
			pattern_fill(buffer, size, 2 * seed + sender);
			MPI_Send(buffer, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
		} else {
			memset(buffer, 0, size);
			MPI_Recv(buffer, size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
			pattern_require(buffer, size, 2 * seed + sender, "ping-pong");
		}
	}
}

/* Returns the one-way time in seconds, doubling the rounds until they last long enough. */
static double measure(int size)
{
	for (int rounds = 1;; rounds *= 2) {
		double elapsed = -MPI_Wtime();

		for (int i = 0; i < rounds; i++)
			round_trip(size);
		elapsed += MPI_Wtime();
		MPI_Bcast(&elapsed, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
		if (elapsed > SECONDS_PER_SIZE / 2)
			return elapsed / rounds / 2;
	}
}

int main(int argc, char **argv)
{
	static const int sizes[] = { 8, 1 << 10, 64 << 10, 1 << 20, LARGEST };
	int ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	REQUIRE(ranks == 2, "this program needs 2 ranks, not %d", ranks);
	buffer = allocate(LARGEST);

	if (rank == 0)
		printf("%10s %14s %16s  %s\n", "bytes", "latency (us)", "bandwidth (MB/s)", "data");
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		for (int seed = 0; seed < CHECKED_ROUNDS; seed++)
			check(sizes[i], seed);
		double seconds = measure(sizes[i]);

		/* The timed rounds passed the last checked message to and fro. */
		pattern_require(buffer, sizes[i], 2 * CHECKED_ROUNDS - 1, "timed ping-pong");
		MPI_Barrier(MPI_COMM_WORLD);
		if (rank == 0)
			printf("%10d %14.1f %16.1f  correct\n", sizes[i], seconds * 1e6, sizes[i] / seconds / 1e6);
	}
	free(buffer);
	return MPI_Finalize();
}
