/*
 * failures RUNS|each: fails the provider's allocations, by standing in front of glibc. Each run is a process with a mixed
 * workload, in which one allocation fails, or all from that one on, or which has a real limit on its address space. An
 * object may then refuse to open, with FI_ENOMEM. Nothing else may fail, and every byte must arrive.
 * RUNS takes a seeded sample of the allocations, and "each" takes them all in turn.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <rdma/fi_atomic.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/fabric.h"
#include "../common/pattern.h"

enum { KEY = 7, DEADLINE_SECONDS = 60, SEED = 4793, REFUSED = 3, MESSAGES = 12 };
static const size_t SIZES[MESSAGES] = { 8, 0, 1000, 16384, 8, 20000, 100000, 64, 300000, 8, 600000, 5000 };
enum { LARGEST = 600000, MOST_ROOM = 32 << 20 };

/* The workload itself allocates nothing. */
static uint8_t sources[MESSAGES][LARGEST], sinks[MESSAGES][LARGEST];
static _Alignas(uint64_t) uint8_t region[LARGEST];

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

/* In memory that the runs share with their parent. Allocations are numbered from 0, once the provider has loaded. */
static struct {
	atomic_long count, failures;
	long first_failure, last_failure;
	/* The address space that the workload may take, or 0 for any. */
	size_t room;
	/* The count when the transfers began. */
	long opened;
} *plan;

static bool fails(void *caller)
{
	static void *provider;
	struct dl_find_object found;
	Dl_info library;

	if (!provider && !plan && dladdr(caller, &library) && strstr(library.dli_fname, "libuet"))
		provider = library.dli_fbase;
	if (!plan || _dl_find_object(caller, &found) || found.dlfo_map_start != provider)
		return false;
	long number = plan->count++;

	if (number < plan->first_failure || number > plan->last_failure)
		return false;
	plan->failures++;
	errno = ENOMEM;
	return true;
}

#define UNLESS_FAILING(call) (fails(__builtin_return_address(0)) ? NULL : (call))

void *malloc(size_t size)
{
	return UNLESS_FAILING(__libc_malloc(size));
}

void *calloc(size_t count, size_t size)
{
	return UNLESS_FAILING(__libc_calloc(count, size));
}

void *realloc(void *memory, size_t size)
{
	return UNLESS_FAILING(__libc_realloc(memory, size));
}

int posix_memalign(void **memory, size_t alignment, size_t size)
{
	*memory = UNLESS_FAILING(__libc_memalign(alignment, size));
	return *memory ? 0 : ENOMEM;
}

static struct node {
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_av *av;
	struct fid_ep *ep;
	fi_addr_t peer;
} nodes[2];
static size_t completions;

/* The run ends by exit(), so that the provider's handler closes what is open. */
#define OPEN(call) \
	do { \
		int opened_ = (call); \
		if (opened_ == -FI_ENOMEM && (plan->failures > 0 || plan->room > 0)) \
			exit(REFUSED); \
		REQUIRE(opened_ == 0, "%s: %s", #call, fi_strerror(-opened_)); \
	} while (0)

static void progress(void)
{
	struct fi_cq_tagged_entry entries[8];

	for (int i = 0; i < 2; i++)
		completions += read_completions(nodes[i].cq, entries, 8);
}

static void await(size_t count)
{
	while (completions < count)
		progress();
	completions -= count;
}

static void open_node(struct node *node, struct fid_fabric *fabric, struct fi_info *info)
{
	OPEN(fi_domain(fabric, info, &node->domain, NULL));
	OPEN(fi_cq_open(node->domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &node->cq, NULL));
	OPEN(fi_av_open(node->domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &node->av, NULL));
	OPEN(fi_endpoint(node->domain, info, &node->ep, NULL));
	OPEN(fi_ep_bind(node->ep, &node->av->fid, 0));
	OPEN(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	OPEN(fi_enable(node->ep));
}

static void learn(struct node *node, struct node *other)
{
	char name[64];
	size_t size = sizeof(name);
	int error = 0;

	TRY(fi_getname(&other->ep->fid, name, &size));
	fi_av_insert(node->av, name, 1, &node->peer, FI_SYNC_ERR, &error);
	OPEN(-abs(error));
}

static void messages(bool are_expected)
{
	for (int i = 0; i < MESSAGES; i++) {
		memset(sinks[i], 0, SIZES[i]);
		pattern_fill(sources[i], SIZES[i], i);
	}
	for (int turn = 0; turn < 2; turn++) {
		for (int i = 0; i < MESSAGES; i++) {
			if (are_expected == (turn == 0))
				POST(fi_trecv(nodes[1].ep, sinks[i], SIZES[i], NULL, nodes[1].peer, i, 0, sinks[i]), progress);
			else
				POST(fi_tsend(nodes[0].ep, sources[i], SIZES[i], NULL, nodes[0].peer, i, sources[i]), progress);
			progress();
		}
	}
	await(2 * MESSAGES);
	for (int i = 0; i < MESSAGES; i++)
		pattern_require(sinks[i], SIZES[i], i, "a message");
}

static void accesses(void)
{
	uint8_t *source = sources[0], *sink = sinks[0];
	uint64_t one = 1, before, fetched;

	pattern_fill(source, LARGEST, SEED);
	POST(fi_write(nodes[0].ep, source, LARGEST, NULL, nodes[0].peer, 0, KEY, source), progress);
	await(1);
	POST(fi_read(nodes[0].ep, sink, LARGEST, NULL, nodes[0].peer, 0, KEY, sink), progress);
	await(1);
	pattern_require(sink, LARGEST, SEED, "a write that was read back");
	memcpy(&before, sink, sizeof(before));
	POST(fi_fetch_atomic(nodes[0].ep, &one, 1, NULL, &fetched, NULL, nodes[0].peer, 0, KEY, FI_UINT64, FI_SUM, &one),
	     progress);
	await(1);
	REQUIRE(fetched == before && *(uint64_t *)region == before + 1, "the atomic did not run once");
}

/* The last message is injected, and arrives although its sender has closed. */
static void close_with_an_inject(void)
{
	uint64_t sent = SEED, received = 0;

	POST(fi_tinject(nodes[0].ep, &sent, sizeof(sent), nodes[0].peer, 0), progress);
	TRY(fi_close(&nodes[0].ep->fid));
	POST(fi_trecv(nodes[1].ep, &received, sizeof(received), NULL, nodes[1].peer, 0, 0, &received), progress);
	await(1);
	REQUIRE(received == sent, "the last message is wrong");
}

static void limit_address_space(size_t room)
{
	FILE *file = fopen("/proc/self/statm", "r");
	size_t pages;

	REQUIRE(file && fscanf(file, "%zu", &pages) == 1 && !fclose(file), "cannot read the size of the process");
	rlim_t limit = pages * getpagesize() + room;

	REQUIRE(!setrlimit(RLIMIT_AS, &(struct rlimit){ limit, limit }), "cannot set the limit");
}

static void workload(struct fi_info *info)
{
	struct fid_fabric *fabric;
	struct fid_mr *mr;

	OPEN(fi_fabric(info->fabric_attr, &fabric, NULL));
	for (int i = 0; i < 2; i++)
		open_node(&nodes[i], fabric, info);
	for (int i = 0; i < 2; i++)
		learn(&nodes[i], &nodes[!i]);
	OPEN(fi_mr_reg(nodes[1].domain, region, LARGEST, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	plan->opened = plan->count;
	messages(false);
	messages(true);
	accesses();
	close_with_an_inject();
	TRY(fi_close(&mr->fid));
	TRY(fi_close(&nodes[1].ep->fid));
	for (int i = 0; i < 2; i++) {
		TRY(fi_close(&nodes[i].av->fid));
		TRY(fi_close(&nodes[i].cq->fid));
		TRY(fi_close(&nodes[i].domain->fid));
	}
	TRY(fi_close(&fabric->fid));
}

/* Says whether the workload ran to its end. */
static bool run(struct fi_info *info, long first_failure, long last_failure, size_t room)
{
	int status;

	plan->count = plan->failures = 0;
	plan->first_failure = first_failure;
	plan->last_failure = last_failure;
	plan->room = room;
	if (fork() == 0) {
		alarm(DEADLINE_SECONDS);
		if (room > 0)
			limit_address_space(room);
		workload(info);
		exit(0);
	}
	REQUIRE(wait(&status) > 0, "there is no child");
	REQUIRE(WIFEXITED(status) && (WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == REFUSED),
		"status %#x when allocations %ld to %ld fail, with room for %zu bytes", status, first_failure, last_failure,
		room);
	return WEXITSTATUS(status) == 0;
}

int main(int argc, char **argv)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	int survived[2] = { 0 }, within_limit = 0;

	REQUIRE(argc == 2 && hints, "usage: failures RUNS|each");
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	TRY(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	plan = mmap(NULL, sizeof(*plan), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	REQUIRE(plan != MAP_FAILED && run(info, LONG_MAX, LONG_MAX, 0), "the workload fails by itself");
	long opened = plan->opened, total = plan->count;
	bool takes_each = !strcmp(argv[1], "each");

	srand48(SEED);
	for (long i = 0; i < (takes_each ? 2 * total : atol(argv[1])); i++) {
		bool lasts = i % 2;
		/* Half of the runs get as far as the transfers, where an allocation has no call to fail. */
		long sample = i % 4 < 2 ? lrand48() % opened : opened + lrand48() % (total - opened);
		long first = takes_each ? i / 2 : sample;

		survived[lasts] += run(info, first, lasts ? LONG_MAX : first, 0) && plan->failures > 0;
		within_limit += run(info, LONG_MAX, LONG_MAX, 1 + lrand48() % MOST_ROOM);
	}
	printf("of %ld allocations, %ld open objects\n", total, opened);
	printf("finished: %d runs with one failure, %d with no memory left, %d within a limit\n", survived[0],
	       survived[1], within_limit);
	return 0;
}
