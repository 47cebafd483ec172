/* mpi-pingpong BYTES SECONDS: two ranks exchange messages for a second and then for that long, and one prints the MB/s. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GO_ON, STOP, WARM_UP_SECONDS = 1 };

/* Returns the bytes a second that went one way or the other. */
static double lead(char *buffer, int size, double seconds)
{
	double start = MPI_Wtime();
	long rounds = 0;

	for (; MPI_Wtime() - start < seconds; rounds++) {
		MPI_Send(buffer, size, MPI_BYTE, 1, GO_ON, MPI_COMM_WORLD);
		MPI_Recv(buffer, size, MPI_BYTE, 1, GO_ON, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	return 2.0 * size * rounds / (MPI_Wtime() - start);
}

static void follow(char *buffer, int size)
{
	for (MPI_Status status;;) {
		MPI_Recv(buffer, size, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		if (status.MPI_TAG == STOP)
			return;
		MPI_Send(buffer, size, MPI_BYTE, 0, GO_ON, MPI_COMM_WORLD);
	}
}

int main(int argc, char **argv)
{
	int rank, size = argc == 3 ? atoi(argv[1]) : 0;
	char *buffer = size > 0 ? malloc(size) : NULL;

	if (!buffer) {
		fputs("usage: mpi-pingpong BYTES SECONDS\n", stderr);
		return 2;
	}
	memset(buffer, 1, size);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank == 0) {
		lead(buffer, size, WARM_UP_SECONDS);
		printf("%.1f\n", lead(buffer, size, atof(argv[2])) / 1e6);
		MPI_Send(buffer, 0, MPI_BYTE, 1, STOP, MPI_COMM_WORLD);
	} else {
		follow(buffer, size);
	}
	return MPI_Finalize();
}
