/* client NODE SERVICE: runs in the guest against the server, and prints the name of each test that passes. */
#include <sys/mman.h>
#include <sys/wait.h>

#include "exchange.h"

enum { NOBODY = 65534 };

static uint8_t *map_pages(void *address)
{
	void *pages = mmap(address, REGION_SIZE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	REQUIRE(pages != MAP_FAILED, "mmap failed");
	return pages;
}

static void request(enum operation operation, uint64_t seed, const void *out, void *desc, void *in, size_t size)
{
	uint64_t tag = seed * OPERATIONS + operation;

	TRY(fi_trecv(ep, in, in ? size : 0, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	RUN(fi_tsend(ep, out, size, desc, peer, tag, NULL));
	await(rx_cq);
}

/* Sends the seed's pattern from `out`, which the server checks, and checks the reply. */
static void echo(uint8_t *out, void *desc, size_t size, uint64_t seed)
{
	uint8_t *in = allocate(size);

	pattern_fill(out, size, seed);
	request(ECHO, seed, out, desc, in, size);
	pattern_require(in, size, seed + 1, "a reply");
	free(in);
}

static void messages(void)
{
	static const size_t sizes[] = { 0, 1, 4095, 8193, 70001, REGION_SIZE - 3 };
	uint8_t *out = map_pages(NULL);

	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++)
		echo(out + 3, NULL, sizes[i], 10 + i);

	uint8_t *in = map_pages(NULL);

	pattern_fill(out, REGION_SIZE, 20);
	REQUIRE(!mprotect(out, REGION_SIZE, PROT_READ), "mprotect failed");
	request(ECHO, 20, out, NULL, in, REGION_SIZE);
	pattern_require(in, REGION_SIZE, 21, "the reply to a read-only buffer");
}

static void rma_from_guest(void)
{
	uint8_t *out = map_pages(NULL), *in = map_pages(NULL);

	pattern_fill(out, REGION_SIZE, 30);
	RUN(fi_write(ep, out, REGION_SIZE, NULL, peer, 0, SINK_KEY, NULL));
	RUN(fi_read(ep, in, REGION_SIZE, NULL, peer, 0, SINK_KEY, NULL));
	pattern_require(in, REGION_SIZE, 30, "the server's region");
}

/* The regions are registered before their pages have been touched. `meanwhile` may be null. */
static void copy_between_regions(uint64_t seed, void (*meanwhile)(uint8_t *, uint8_t *))
{
	uint8_t *source = map_pages(NULL), *sink = map_pages(NULL);
	struct fid_mr *source_mr = expose(source, REGION_SIZE, SOURCE_KEY), *sink_mr = expose(sink, REGION_SIZE, SINK_KEY);

	if (meanwhile)
		meanwhile(source, sink);
	pattern_fill(source, REGION_SIZE, seed);
	request(COPY, seed, NULL, NULL, NULL, 0);
	pattern_require(sink, REGION_SIZE, seed, "the region that the server wrote");
	TRY(fi_close(&source_mr->fid));
	TRY(fi_close(&sink_mr->fid));
}

static void rma_to_guest(void)
{
	copy_between_regions(40, NULL);
}

static void free_and_reallocate(void)
{
	uint8_t *buffer = map_pages(NULL);
	struct fid_mr *mr = expose(buffer, REGION_SIZE, SOURCE_KEY);

	echo(buffer, fi_mr_desc(mr), REGION_SIZE, 50);
	REQUIRE(!munmap(buffer, REGION_SIZE), "munmap failed");
	echo(map_pages(buffer), fi_mr_desc(mr), REGION_SIZE, 52);
	REQUIRE(!madvise(buffer, REGION_SIZE, MADV_DONTNEED), "madvise failed");
	echo(buffer, fi_mr_desc(mr), REGION_SIZE, 54);
	TRY(fi_close(&mr->fid));
}

static void refresh(void)
{
	const uint64_t seed = 56;
	uint8_t *source = map_pages(NULL), *sink = map_pages(NULL);
	struct fid_mr *source_mr = expose(source, REGION_SIZE, SOURCE_KEY), *sink_mr = expose(sink, REGION_SIZE, SINK_KEY);

	REQUIRE(info->domain_attr->mr_mode & FI_MR_ALLOCATED, "regions are pinned, and mr_mode does not say so");
	REQUIRE(!munmap(sink, REGION_SIZE), "munmap failed");
	REQUIRE(fi_mr_refresh(sink_mr, NULL, 0, 0) < 0, "memory that is not mapped was pinned");
	map_pages(sink);
	pattern_fill(map_pages(source), REGION_SIZE, seed);
	TRY(fi_mr_refresh(source_mr, &(struct iovec){ source, REGION_SIZE }, 1, 0));
	TRY(fi_mr_refresh(sink_mr, NULL, 0, 0));
	request(COPY, seed, NULL, NULL, NULL, 0);
	pattern_require(sink, REGION_SIZE, seed, "the new pages of a region");
	TRY(fi_close(&source_mr->fid));
	TRY(fi_close(&sink_mr->fid));
}

static fi_addr_t insert_own(struct fid_av *vector, struct fid_ep *endpoint)
{
	char name[NAME_SIZE];
	size_t size = sizeof(name);

	TRY(fi_getname(&endpoint->fid, name, &size));
	return insert_address(vector, name);
}

static void pass(struct fid_ep *from, fi_addr_t address, struct fid_ep *to, uint64_t seed)
{
	uint8_t out[5000], in[sizeof(out)];

	pattern_fill(out, sizeof(out), seed);
	TRY(fi_trecv(to, in, sizeof(in), NULL, FI_ADDR_UNSPEC, seed, 0, NULL));
	RUN(fi_tsend(from, out, sizeof(out), NULL, address, seed, NULL));
	await(rx_cq);
	pattern_require(in, sizeof(in), seed, "a message between contexts");
}

static struct fi_info *with_contexts(size_t transmit, size_t receive)
{
	struct fi_info *hints = fi_allocinfo(), *found;

	hints->caps = FI_TAGGED | FI_NAMED_RX_CTX;
	hints->domain_attr->domain = domain;
	hints->domain_attr->mr_mode = info->domain_attr->mr_mode;
	*hints->ep_attr = (struct fi_ep_attr){ .type = FI_EP_RDM, .tx_ctx_cnt = transmit, .rx_ctx_cnt = receive };
	hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
	TRY(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &found));
	fi_freeinfo(hints);
	return found;
}

/* A scalable endpoint, and an endpoint on a shared receive context, send to each other. */
static void contexts(void)
{
	enum { RX_CTX_BITS = 2 };
	struct fi_info *scalable_info = with_contexts(1, 2), *sharing_info = with_contexts(1, FI_SHARED_CONTEXT);
	struct fid_ep *scalable, *tx, *rx[2], *shared, *sharing;
	struct fid_av *vector;

	TRY(fi_av_open(domain, &(struct fi_av_attr){ .rx_ctx_bits = RX_CTX_BITS }, &vector, NULL));
	TRY(fi_scalable_ep(domain, scalable_info, &scalable, NULL));
	TRY(fi_scalable_ep_bind(scalable, &vector->fid, 0));
	TRY(fi_tx_context(scalable, 0, NULL, &tx, NULL));
	TRY(fi_ep_bind(tx, &tx_cq->fid, FI_TRANSMIT));
	TRY(fi_enable(tx));
	for (int i = 0; i < 2; i++) {
		TRY(fi_rx_context(scalable, i, NULL, &rx[i], NULL));
		TRY(fi_ep_bind(rx[i], &rx_cq->fid, FI_RECV));
		TRY(fi_enable(rx[i]));
	}
	TRY(fi_srx_context(domain, sharing_info->rx_attr, &shared, NULL));
	TRY(fi_endpoint(domain, sharing_info, &sharing, NULL));
	TRY(fi_ep_bind(sharing, &vector->fid, 0));
	TRY(fi_ep_bind(sharing, &shared->fid, 0));
	TRY(fi_ep_bind(sharing, &tx_cq->fid, FI_TRANSMIT));
	TRY(fi_ep_bind(sharing, &rx_cq->fid, FI_RECV));
	TRY(fi_enable(sharing));

	fi_addr_t named = insert_own(vector, scalable);

	pass(sharing, fi_rx_addr(named, 1, RX_CTX_BITS), rx[1], 70);
	pass(sharing, fi_rx_addr(named, 0, RX_CTX_BITS), rx[0], 71);
	pass(tx, insert_own(vector, sharing), shared, 72);

	struct fid *objects[] = { &sharing->fid, &shared->fid, &rx[0]->fid, &rx[1]->fid, &tx->fid, &scalable->fid, &vector->fid };

	for (size_t i = 0; i < sizeof(objects) / sizeof(*objects); i++)
		TRY(fi_close(objects[i]));
	fi_freeinfo(scalable_info);
	fi_freeinfo(sharing_info);
}

/* A shell inherits what its parent holds, so it looks at the parent. */
static bool holds_device(void)
{
	return system("ls -l /proc/$PPID/fd | cat - /proc/$PPID/maps | grep -q vfio") == 0;
}

/* Forks with a receive posted and both regions open. Parent and child then write to all the pages. */
static void fork_with(uint8_t *source, uint8_t *sink)
{
	const uint64_t seed = 60, tag = seed * OPERATIONS + ECHO;
	uint8_t *in = map_pages(NULL);
	int status;

	REQUIRE(holds_device(), "the parent has no VFIO device");
	pattern_fill(source, REGION_SIZE, seed);
	TRY(fi_trecv(ep, in, REGION_SIZE, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	TRY(fi_tsend(ep, source, REGION_SIZE, NULL, peer, tag, NULL));
	if (fork() == 0) {
		pattern_require(source, REGION_SIZE, seed, "the child's copy");
		memset(source, 1, REGION_SIZE);
		memset(sink, 2, REGION_SIZE);
		memset(in, 3, REGION_SIZE);
		REQUIRE(fi_tinject(ep, source, 8, peer, tag) < 0, "the child could send");
		REQUIRE(!holds_device(), "the child holds the device");
		fi_close(&ep->fid);
		exit(0);
	}
	memset(sink, 4, REGION_SIZE);
	await(tx_cq);
	await(rx_cq);
	REQUIRE(wait(&status) > 0 && status == 0, "the child failed");
	pattern_require(in, REGION_SIZE, seed + 1, "a reply that was posted before the fork");
}

static void forked(void)
{
	copy_between_regions(62, fork_with);
}

static void after_setuid(void)
{
	REQUIRE(!setuid(NOBODY), "setuid failed");
	messages();
	rma_to_guest();
}

static long pinned_kilobytes(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	long pinned = -1;

	while (status && fgets(line, sizeof(line), status))
		sscanf(line, "VmLck: %ld", &pinned);
	REQUIRE(pinned >= 0 && !fclose(status), "cannot read VmLck");
	return pinned;
}

/* Each test must leave no more pinned than it found. */
static void run(const char *name, void (*test)(void))
{
	long pinned = pinned_kilobytes();

	test();
	REQUIRE(pinned > 0 && pinned_kilobytes() == pinned, "%s: %ld KiB pinned, not %ld", name, pinned_kilobytes(), pinned);
	printf("passed: %s\n", name);
	fflush(stdout);
}

int main(int argc, char **argv)
{
	char name[NAME_SIZE] = { 0 };
	size_t size = sizeof(name);

	REQUIRE(argc == 3, "usage: client NODE SERVICE");
	open_endpoint(argv[1], argv[2], 0);
	peer = insert_address(av, info->dest_addr);
	TRY(fi_getname(&ep->fid, name, &size));
	request(HELLO, 0, name, NULL, NULL, sizeof(name));

	run("messages", messages);
	run("RMA from the guest", rma_from_guest);
	run("RMA to the guest", rma_to_guest);
	run("free and reallocate", free_and_reallocate);
	run("refresh", refresh);
	run("contexts", contexts);
	run("fork", forked);
	run("setuid", after_setuid);

	request(BYE, 0, NULL, NULL, NULL, 0);
	close_endpoint();
	REQUIRE(pinned_kilobytes() == 0, "memory is still pinned");
	return 0;
}
