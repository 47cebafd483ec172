/* Times one test at several sizes, checks the bytes that arrived, and prints a line for each size. */
#include <getopt.h>
#include <inttypes.h>
#include <sys/param.h>

#include "../common/pattern.h"
#include "../common/side.h"
#include "bench.h"

static const char USAGE[] =
	"usage: [-s SECONDS | -r ROUNDS] [-w WINDOW] VIA pingpong|stream|write|read SIZE... client|server";

/* Larger messages get a smaller window, to stay within this. */
enum { WINDOW_BYTES = 64 << 20 };

static struct bench bench;
static double seconds = 0.1;
static long fixed_rounds;
static int max_window = MAX_WINDOW;

struct phase {
	long rounds;
	double seconds;
};

static int window_for(size_t size)
{
	return bench.test == PINGPONG ? 1 : MAX(1, MIN((size_t)max_window, WINDOW_BYTES / MAX(size, 1)));
}

/* Runs for a time, or for the fixed count. round_seconds is a guess, which spares a slow transport a round. */
static struct phase run_phase(size_t size, double duration, double round_seconds)
{
	struct phase phase = { 0 };
	double start = now();
	bool last;

	do {
		phase.rounds++;
		last = fixed_rounds ? phase.rounds == fixed_rounds : phase.seconds + round_seconds >= duration;
		last = transport_round(size, window_for(size), last);
		phase.seconds = now() - start;
	} while (!last);
	return phase;
}

static uint64_t allocations(void)
{
	return heap_allocations ? heap_allocations() : 0;
}

/* The messages of a stream may overtake each other, so all are alike. */
static uint64_t seed_of(size_t size, size_t offset, bool from_client)
{
	return size + (bench.test == STREAM ? 0 : offset) + from_client;
}

static void measure(size_t size)
{
	/* Checking the first and last slots is enough to show that a figure is for real transfers. */
	int window = window_for(size);
	const size_t checked[] = { 0, (window - 1) * size };
	struct phase warm_up, timed;
	uint64_t allocated;

	for (int i = 0; i < 2; i++)
		pattern_fill(bench.outgoing + checked[i], size, seed_of(size, checked[i], bench.client));
	for (int slot = 1; bench.test == STREAM && slot < window - 1; slot++)
		memcpy(bench.outgoing + slot * size, bench.outgoing, size);
	side_barrier(bench.side, transport_idle);
	/* A guess in proportion to the bytes makes one round of large messages the whole warm-up. */
	warm_up = run_phase(size, seconds / 4, seconds * size * window / WINDOW_BYTES);
	for (int i = 0; i < 2; i++)
		memset(bench.incoming + checked[i], 0, size);
	side_barrier(bench.side, transport_idle);

	allocated = allocations();
	timed = run_phase(size, seconds, MIN(warm_up.seconds / warm_up.rounds, size * window / 1e8));
	allocated = allocations() - allocated;

	side_barrier(bench.side, transport_idle);
	for (int i = 0; i < 2 && !(bench.test == STREAM && bench.client); i++)
		pattern_require(bench.incoming + checked[i], size, seed_of(size, checked[i], !bench.client), bench.via);
	printf("size=%zu messages=%ld seconds=%.9f", size, timed.rounds * (bench.test == PINGPONG ? 2 : window),
	       timed.seconds);
	if (heap_allocations)
		printf(" allocations=%" PRIu64, allocated);
	putchar('\n');
}

static enum test parse_test(const char *name)
{
	static const char *const names[] = { "pingpong", "stream", "write", "read" };
	enum test test = PINGPONG;

	while (strcmp(name, names[test]))
		REQUIRE(test++ < READ, "%s", USAGE);
	return test;
}

static void parse_options(int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, "s:r:w:")) != -1;) {
		REQUIRE(option != '?', "%s", USAGE);
		if (option == 's')
			seconds = atof(optarg);
		else if (option == 'r')
			fixed_rounds = atol(optarg);
		else
			max_window = atoi(optarg);
	}
	REQUIRE(argc - optind >= 4 && seconds > 0 && fixed_rounds >= 0, "%s", USAGE);
	REQUIRE(max_window >= 1 && max_window <= MAX_WINDOW, "the window must be from 1 to %d", MAX_WINDOW);
	bench.via = argv[optind++];
	bench.test = parse_test(argv[optind++]);
	bench.client = role_is_client(argv[argc - 1]);
}

int main(int argc, char **argv)
{
	parse_options(argc, argv);
	bench.capacity = 1;
	for (int i = optind; i < argc - 1; i++)
		bench.capacity = MAX(bench.capacity, (size_t)atol(argv[i]) * window_for(atol(argv[i])));
	bench.outgoing = resident(bench.capacity);
	bench.incoming = resident(bench.capacity);
	bench.side = side_open(bench.client);

	transport_open(&bench);
	for (int i = optind; i < argc - 1; i++) {
		alarm(DEADLINE_SECONDS + seconds);
		measure(atol(argv[i]));
	}
	side_barrier(bench.side, transport_idle);
	transport_close();
	free(bench.outgoing);
	free(bench.incoming);
	return 0;
}
