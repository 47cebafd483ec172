/*
 * Rank 0 sends to each other rank in turn, until a send fails. It then stays, to be looked at.
 * The job never ends by itself.
 */
#include <mpi.h>
#include <unistd.h>

#include "../common/require.h"

/* Too long to be injected, so that a failure has a request to be reported on. */
enum { SIZE = 65536, PAUSE_US = 20000 };

int main(int argc, char **argv)
{
	char *buffer = allocate(SIZE);
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	setlinebuf(stdout);
	while (rank != 0) {
		MPI_Recv(buffer, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		usleep(PAUSE_US);
	}
	for (int round = 0;; round++) {
		for (int peer = 1; peer < ranks; peer++) {
			if (MPI_Send(buffer, SIZE, MPI_BYTE, peer, 0, MPI_COMM_WORLD) != MPI_SUCCESS) {
				printf("rank %d has failed\n", peer);
				for (;;)
					pause();
			}
		}
		if (round == 0)
			printf("rank 0 is process %d\n", getpid());
		usleep(PAUSE_US);
	}
}
