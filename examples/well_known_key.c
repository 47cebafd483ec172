/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * The ranks of one job write into each other's tables. Every table has the same RKEY and starts at
 * remote address 0, so the ranks exchange endpoint names and nothing else.
 */

#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "example.h"

enum { RANKS = 4, TABLE_KEY = 42 };

/* What a launcher would provide. */
struct launcher {
	pthread_barrier_t barrier;
	struct fi_uet_addr names[RANKS];
};

static int run_rank(int rank, struct launcher *launcher)
{
	int table[RANKS] = { 0 }, mine = 100 + rank, wrong = 0;
	struct node node;
	struct fid_mr *mr;

	open_node(&node, NULL, FI_UET_ADDR_RELATIVE);
	mr = expose(&node, table, sizeof table, TABLE_KEY, NULL);
	launcher->names[rank] = node.name;
	pthread_barrier_wait(&launcher->barrier);
	CHECK(fi_av_insert(node.av, launcher->names, RANKS, NULL, 0, NULL));

	for (fi_addr_t peer = 0; peer < RANKS; peer++) {
		CHECK(fi_write(node.ep, &mine, sizeof mine, NULL, peer, rank * sizeof mine, TABLE_KEY, NULL));
		wrong += finish(&node) != NULL;
	}
	pthread_barrier_wait(&launcher->barrier);

	printf("rank %d has %d %d %d %d\n", rank, table[0], table[1], table[2], table[3]);
	for (int peer = 0; peer < RANKS; peer++)
		wrong += table[peer] != 100 + peer;
	CHECK(fi_close(&mr->fid));
	close_node(&node);
	return wrong != 0;
}

int main(void)
{
	struct launcher *launcher =
		mmap(NULL, sizeof *launcher, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_barrierattr_t shared;
	int status, failed = 0;

	if (launcher == MAP_FAILED)
		return 1;
	pthread_barrierattr_init(&shared);
	pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&launcher->barrier, &shared, RANKS);
	for (int rank = 0; rank < RANKS; rank++) {
		if (fork() == 0) {
			alarm(20); /* A rank that fails would leave the others at the barrier. */
			return run_rank(rank, launcher);
		}
	}
	for (int rank = 0; rank < RANKS; rank++)
		failed |= wait(&status) < 0 || status != 0;
	return failed;
}
