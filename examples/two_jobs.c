/* SPDX-License-Identifier: BSD-2-Clause */

/*
 * A service keeps one region for each of two jobs, on one endpoint with absolute addressing. A
 * client of each job then tries both keys, and reaches only its own region.
 */

#include "example.h"

enum { JOBS = 2, FIRST_KEY = 1, SIZE = 32 };

/* Job IDs 1001 and 1002, big-endian. */
static uint8_t jobs[JOBS][FI_UET_AUTH_KEY_SIZE] = { { 0x00, 0x03, 0xE9 }, { 0x00, 0x03, 0xEA } };
static char secrets[JOBS][SIZE] = { "the data of job 1001", "the data of job 1002" };

/* Returns how many reads had the wrong result. */
static int run_client(int job, const struct fi_uet_addr *service)
{
	struct node client;
	fi_addr_t peer;
	int wrong = 0;

	open_node(&client, jobs[job], FI_UET_ADDR_RELATIVE);
	CHECK(fi_av_insert(client.av, service, 1, &peer, 0, NULL));
	for (int owner = 0; owner < JOBS; owner++) {
		char text[SIZE] = "";
		const char *failure;

		CHECK(fi_read(client.ep, text, SIZE, NULL, peer, 0, FIRST_KEY + owner, NULL));
		failure = finish(&client);
		printf("job %d reads key %d: %s\n", 1001 + job, FIRST_KEY + owner, failure ? failure : text);
		wrong += strcmp(text, owner == job ? secrets[owner] : "") != 0;
	}
	close_node(&client);
	return wrong;
}

int main(void)
{
	struct node service;
	struct fid_mr *regions[JOBS];
	int wrong = 0;

	open_node(&service, NULL, FI_UET_ADDR_ABSOLUTE);
	for (int job = 0; job < JOBS; job++)
		regions[job] = expose(&service, secrets[job], SIZE, FIRST_KEY + job, jobs[job]);

	/* The NIC answers for the service, which does not have to poll. */
	for (int job = 0; job < JOBS; job++)
		wrong += run_client(job, &service.name);

	for (int job = 0; job < JOBS; job++)
		CHECK(fi_close(&regions[job]->fid));
	close_node(&service);
	return wrong != 0;
}
