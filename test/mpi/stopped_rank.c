/*
 * Rank 1 stops itself, as if in a debugger. Once a file "stopped" exists, rank 0 sends it a short and a long message.
 * Both ranks sleep while they wait.
 */
#include <mpi.h>
#include <signal.h>
#include <unistd.h>

#include "../common/pattern.h"

enum { MESSAGES = 2, PAUSE_US = 10000 };
static const int SIZES[MESSAGES] = { 8, 1 << 20 };

int main(int argc, char **argv)
{
	MPI_Request requests[MESSAGES];
	uint8_t *buffers[MESSAGES];
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 1) {
		printf("rank 1 is process %d\n", getpid());
		fflush(stdout);
		raise(SIGSTOP);
	}
	while (access("stopped", F_OK) != 0)
		usleep(PAUSE_US);
	for (int i = 0; i < MESSAGES; i++) {
		buffers[i] = allocate(SIZES[i]);
		if (rank == 0) {
			pattern_fill(buffers[i], SIZES[i], i);
			MPI_Isend(buffers[i], SIZES[i], MPI_BYTE, 1, i, MPI_COMM_WORLD, &requests[i]);
		} else {
			MPI_Irecv(buffers[i], SIZES[i], MPI_BYTE, 0, i, MPI_COMM_WORLD, &requests[i]);
		}
	}
	for (int is_done = 0; !is_done; usleep(PAUSE_US))
		MPI_Testall(MESSAGES, requests, &is_done, MPI_STATUSES_IGNORE);
	for (int i = 0; i < MESSAGES; i++)
		pattern_require(buffers[i], SIZES[i], i, "a message");
	MPI_Finalize();
	return 0;
}
