/*
 * Point-to-point messages, collectives and windows among any number of ranks, with every byte checked.
 * Rank 0 ends by printing how many bytes must have passed between ranks, at the least.
 * An argument limits the size of the messages.
 */
#include <mpi.h>
#include <string.h>

#include "../common/pattern.h"

enum { BURST = 200, BURST_SIZE = 100, ELEMENTS = 30000, INCREMENTS = 50 };

/* Empty, inline, around one packet, and many packets. */
static const int SIZES[] = { 0, 1, 8, 255, 4096, 8193, 65537, (1 << 20) + 3 };
enum { SIZE_COUNT = sizeof(SIZES) / sizeof(*SIZES), LARGEST = (1 << 20) + 3 };

static int rank, ranks, left, right;
static uint8_t *outgoing, *incoming;
static long long bytes_received;

static uint64_t seed(int sender, int round)
{
	return (uint64_t)sender << 16 | round;
}

static void prepare(int size, int round)
{
	pattern_fill(outgoing, size, seed(rank, round));
	memset(incoming, 0, size);
}

static void accept_bytes(const uint8_t *data, int size, int sender, int round, const char *what)
{
	pattern_require(data, size, seed(sender, round), what);
	if (sender != rank)
		bytes_received += size;
}

static void require_status(MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	REQUIRE(status->MPI_SOURCE == source && status->MPI_TAG == tag && count == size,
		"got source %d, tag %d, %d bytes; expected %d, %d, %d", status->MPI_SOURCE, status->MPI_TAG,
		count, source, tag, size);
}

/* The receive is posted before the message is sent. */
static void expected_message(int size)
{
	MPI_Request request;
	MPI_Status status;

	prepare(size, 1);
	MPI_Irecv(incoming, LARGEST, MPI_BYTE, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &request);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Ssend(outgoing, size, MPI_BYTE, right, 1, MPI_COMM_WORLD);
	MPI_Wait(&request, &status);
	require_status(&status, left, 1, size);
	accept_bytes(incoming, size, left, 1, "expected message");
}

/* The message arrives first, and is found by probing. */
static void unexpected_message(int size)
{
	MPI_Request request;
	MPI_Message message;
	MPI_Status status;

	prepare(size, 2);
	MPI_Isend(outgoing, size, MPI_BYTE, right, 2, MPI_COMM_WORLD, &request);
	MPI_Probe(left, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
	require_status(&status, left, 2, size);
	MPI_Mprobe(left, 2, MPI_COMM_WORLD, &message, &status);
	MPI_Mrecv(incoming, size, MPI_BYTE, &message, &status);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	accept_bytes(incoming, size, left, 2, "unexpected message");
}

/* Messages with one tag must match in the order in which they were sent. */
static void ordered_burst(void)
{
	MPI_Request requests[BURST];

	for (int i = 0; i < BURST; i++) {
		pattern_fill(outgoing + i * BURST_SIZE, BURST_SIZE, seed(rank, 100 + i));
		MPI_Isend(outgoing + i * BURST_SIZE, BURST_SIZE, MPI_BYTE, right, 3, MPI_COMM_WORLD, &requests[i]);
	}
	for (int i = 0; i < BURST; i++) {
		MPI_Recv(incoming, BURST_SIZE, MPI_BYTE, left, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		accept_bytes(incoming, BURST_SIZE, left, 100 + i, "burst");
	}
	for (int i = 0; i < BURST; i++)
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

static void broadcast(int size)
{
	int root = size % ranks;

	prepare(size, 4);
	MPI_Bcast(rank == root ? outgoing : incoming, size, MPI_BYTE, root, MPI_COMM_WORLD);
	if (rank != root)
		accept_bytes(incoming, size, root, 4, "broadcast");
}

static void all_to_all(int size)
{
	int share = size / ranks;

	memset(incoming, 0, size);
	for (int peer = 0; peer < ranks; peer++)
		pattern_fill(outgoing + peer * share, share, seed(rank, 1000 + peer));
	MPI_Alltoall(outgoing, share, MPI_BYTE, incoming, share, MPI_BYTE, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		accept_bytes(incoming + peer * share, share, peer, 1000 + rank, "all-to-all");
}

static void all_reduce(void)
{
	static long values[ELEMENTS];

	for (long i = 0; i < ELEMENTS; i++)
		values[i] = i * (rank + 1);
	MPI_Allreduce(MPI_IN_PLACE, values, ELEMENTS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (long i = 0; i < ELEMENTS; i++)
		REQUIRE(values[i] == i * ranks * (ranks + 1) / 2, "all-reduce: element %ld is %ld", i, values[i]);
}

static void put_and_get(MPI_Win window, uint8_t *exposed, int size)
{
	prepare(size, 5);
	memset(exposed, 0, size);
	MPI_Win_fence(0, window);
	MPI_Put(outgoing, size, MPI_BYTE, right, 0, size, MPI_BYTE, window);
	MPI_Win_fence(0, window);
	accept_bytes(exposed, size, left, 5, "put");
	MPI_Get(incoming, size, MPI_BYTE, left, 0, size, MPI_BYTE, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	pattern_require(incoming, size, seed((left + ranks - 1) % ranks, 5), "get");
	bytes_received += size;
}

/* Every rank draws tickets from one counter: none may be drawn twice or left out. */
static void shared_counter(void)
{
	long counter = 0, one = 1, ticket, sum = 0, total = (long)ranks * INCREMENTS;
	MPI_Win window;

	MPI_Win_create(&counter, sizeof(counter), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		sum += ticket;
	}
	MPI_Win_unlock(0, window);
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	MPI_Win_free(&window);
	REQUIRE(sum == total * (total - 1) / 2, "the %ld tickets add up to %ld", total, sum);
	REQUIRE(rank != 0 || counter == total, "the counter is %ld, not %ld", counter, total);
}

static void windows(void)
{
	uint8_t *exposed = allocate(LARGEST);
	MPI_Win window;

	MPI_Win_create(exposed, LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	for (int i = 0; i < SIZE_COUNT; i++)
		put_and_get(window, exposed, SIZES[i]);
	MPI_Win_free(&window);
	free(exposed);
	shared_counter();
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	REQUIRE(ranks >= 2, "this program needs 2 ranks or more");
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	outgoing = allocate(LARGEST);
	incoming = allocate(LARGEST);

	for (int i = 0; i < SIZE_COUNT && (argc == 1 || SIZES[i] <= atoi(argv[1])); i++) {
		expected_message(SIZES[i]);
		unexpected_message(SIZES[i]);
		broadcast(SIZES[i]);
		all_to_all(SIZES[i]);
	}
	ordered_burst();
	all_reduce();
	windows();

	MPI_Allreduce(MPI_IN_PLACE, &bytes_received, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
	if (rank == 0)
		printf("verified %lld bytes\n", bytes_received);
	free(outgoing);
	free(incoming);
	return MPI_Finalize();
}
