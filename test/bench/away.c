/*
 * Times what the NIC does while the application computes, which here means spinning without calling libfabric.
 * Both processes read CLOCK_MONOTONIC, so they must run on one kernel. The client prints a line for each figure.
 *
 *   long    after a stream of small messages, the client posts 8 B + 8 B + 1 MiB, and computes
 *   short   the same, with four messages of 8 B
 *   ack     after a ping-pong, the client computes as soon as it has the last answer, whose ACK it owes
 *   target  the client writes 8 MB to a server that computes, and polls now and then or never
 */
#include <math.h>
#include <sys/param.h>

#include "../common/pattern.h"
#include "../common/side.h"
#include "operations.h"

static const char USAGE[] = "usage: STEPS PROVIDER long|short|ack|target client|server";

enum { SMALL = 8, LARGE = 1 << 20, WRITTEN = 8000000, SHORT_RUN = 4, MAX_STEPS = 1000 };

static const double BUSY_SECONDS = 0.02, COMPUTE_SECONDS = 0.02;
/* Writes that take longer than this are repeated fewer times. */
static const double MEAN_WRITE_LIMIT = 0.1;

static struct bench bench;
static int steps;

static void compute(double seconds)
{
	for (double until = now() + seconds; now() < until;)
		;
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *name, double *seconds, int count)
{
	if (!bench.client)
		return;
	qsort(seconds, count, sizeof(*seconds), ascending);
	printf("%s, median: %.9f\n%s, worst: %.9f\n", name, seconds[count / 2], name, seconds[count - 1]);
}

/* Trades times: the client's is when it left, and the server's when something came. Returns what lies between. */
static double delay(double mine)
{
	double theirs;

	side_swap(bench.side, &mine, &theirs, sizeof(mine), transport_idle);
	/* An ACK that was not held back can come before the client has left. */
	return MAX(theirs - mine, 1e-6);
}

static void busy_phase(int window)
{
	double until = now() + BUSY_SECONDS;

	while (!transport_round(SMALL, window, now() >= until))
		;
}

/* Each message has a tag of its own, since they may overtake each other. */
static uint64_t tag_of(int slot)
{
	return 2 * (slot + 1);
}

static void time_posts(int small_messages, bool with_large)
{
	static double small[MAX_STEPS], all[MAX_STEPS];
	uint8_t *large = (bench.client ? bench.outgoing : bench.incoming) + small_messages * LARGE;

	for (int step = 0; step < steps; step++) {
		double first, last;

		if (with_large && bench.client)
			pattern_fill(large, LARGE, step);
		side_barrier(bench.side, transport_idle);
		busy_phase(MAX_WINDOW);
		if (bench.client) {
			first = last = now();
			for (int slot = 0; slot < small_messages + with_large; slot++)
				post_send(slot, slot < small_messages ? SMALL : LARGE, tag_of(slot));
			compute(COMPUTE_SECONDS);
			drain();
		} else {
			for (int slot = 0; slot < small_messages + with_large; slot++)
				post_receive(slot, slot < small_messages ? SMALL : LARGE, tag_of(slot));
			while (receives_pending > with_large)
				transport_idle();
			first = now();
			drain();
			last = now();
		}
		small[step] = delay(first);
		all[step] = delay(last);
		if (with_large && !bench.client)
			pattern_require(large, LARGE, step, "the large message");
	}
	if (with_large)
		report("first two", small, steps);
	report("all", all, steps);
}

static void time_ack(void)
{
	static double acks[MAX_STEPS];

	for (int step = 0; step < steps; step++) {
		double time;

		busy_phase(1);
		if (bench.client)
			post_send(0, SMALL, tag_of(0));
		post_receive(0, SMALL, tag_of(0));
		drain();
		if (!bench.client) {
			post_acknowledged_send(0, SMALL, tag_of(0));
			drain();
		}
		time = now();
		if (bench.client)
			compute(COMPUTE_SECONDS);
		acks[step] = delay(time);
	}
	report("ACK", acks, steps);
}

static double poll_period, next_poll;

static void compute_and_poll(void)
{
	compute(MIN(next_poll - now(), 0.001));
	if (now() >= next_poll) {
		transport_idle();
		next_poll = now() + poll_period;
	}
}

static void time_writes(const char *name, double period)
{
	static double writes[MAX_STEPS];
	int done = 0;

	memset(bench.incoming, 0, WRITTEN);
	side_barrier(bench.side, transport_idle);
	poll_period = period;
	next_poll = now() + period;
	if (bench.client) {
		/* The server's NIC is given time to notice how its application behaves. */
		compute(COMPUTE_SECONDS);
		for (double until = now() + steps * MEAN_WRITE_LIMIT; done < steps && (done < 3 || now() < until);) {
			double start = now();

			post_rma(0, WRITTEN);
			drain();
			writes[done++] = now() - start;
		}
	}
	side_barrier(bench.side, bench.client ? transport_idle : compute_and_poll);
	if (!bench.client)
		pattern_require(bench.incoming, WRITTEN, 0, "the region");
	report(name, writes, done);
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 5, "%s", USAGE);
	const char *test = argv[3];

	steps = atoi(argv[1]);
	REQUIRE(steps >= 1 && steps <= MAX_STEPS, "STEPS must be from 1 to %d", MAX_STEPS);
	bench = (struct bench){
		.test = !strcmp(test, "target") ? WRITE : !strcmp(test, "ack") ? PINGPONG : STREAM,
		.client = role_is_client(argv[4]),
		.via = argv[2],
		.outgoing = resident(WRITTEN),
		.incoming = resident(WRITTEN),
		.capacity = WRITTEN,
	};
	pattern_fill(bench.outgoing, WRITTEN, 0);
	bench.side = side_open(bench.client);
	transport_open(&bench);

	if (!strcmp(test, "long")) {
		time_posts(2, true);
	} else if (!strcmp(test, "short")) {
		time_posts(SHORT_RUN, false);
	} else if (!strcmp(test, "ack")) {
		time_ack();
	} else {
		REQUIRE(!strcmp(test, "target"), "%s", USAGE);
		time_writes("never polls", INFINITY);
		time_writes("every 3 ms", 0.003);
		time_writes("every 300 us", 0.0003);
	}
	side_barrier(bench.side, transport_idle);
	transport_close();
	free(bench.outgoing);
	free(bench.incoming);
	return 0;
}
