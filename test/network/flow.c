/*
 * Traffic for the network suite. The processes of one run share a working folder, and sleep while they wait.
 *
 *   flow sink BYTES               opens a region of that size, and serves until standard input ends
 *   flow once BYTES               writes that much in one operation, then checks it at the sink
 *   flow mixed BYTES              also reads it back, and sends it as a message
 *   flow ordered BYTES            sends that much as one message, from an endpoint with FI_ORDER_SAS
 *   flow steady BYTES FROM UNTIL  repeats writes, and prints the bytes that completed between two Unix times
 *   flow reads|sends ...          the same with reads, or with messages to a "flow drain"
 *   flow burst BYTES              posts writes with FI_MORE, more at a time than one send can carry
 *   flow ping BYTES               times 500 reads, one after the other
 *   flow drain BYTES              a sink that keeps posting receives
 *   flow checked BYTES [ROUNDS]   writes new bytes and reads them back, by default until a file "enough" exists
 *
 * With UET_TEST_USER, it takes that user ID as soon as its domain is open.
 */
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "../common/fabric.h"
#include "../common/pattern.h"

enum { KEY = 1, SEED = 7, DEADLINE_SECONDS = 60, STEADY_DEPTH = 32, BURST_WRITES = 200, PINGS = 500, ADDRESS_ROOM = 64 };

struct node {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};

static struct node open_node(uint64_t order)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_av_attr av = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC };
	struct node node;

	REQUIRE(hints, "no memory");
	hints->ep_attr->type = FI_EP_RDM;
	hints->caps = FI_MSG | FI_RMA;
	hints->tx_attr->msg_order = order;
	TRY(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &node.info));
	fi_freeinfo(hints);
	REQUIRE(!(node.info->tx_attr->msg_order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW)), "writes are ordered");
	TRY(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
	TRY(fi_domain(node.fabric, node.info, &node.domain, NULL));
	if (getenv("UET_TEST_USER"))
		REQUIRE(!setuid(atoi(getenv("UET_TEST_USER"))), "cannot change the user");
	TRY(fi_av_open(node.domain, &av, &node.av, NULL));
	TRY(fi_cq_open(node.domain, &cq, &node.cq, NULL));
	TRY(fi_endpoint(node.domain, node.info, &node.ep, NULL));
	TRY(fi_ep_bind(node.ep, &node.av->fid, 0));
	TRY(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(node.ep));
	return node;
}

static void close_node(struct node *node)
{
	TRY(fi_close(&node->ep->fid));
	TRY(fi_close(&node->cq->fid));
	TRY(fi_close(&node->av->fid));
	TRY(fi_close(&node->domain->fid));
	TRY(fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
}

static bool completes_within(struct node *node, int milliseconds)
{
	struct fi_cq_entry entry;
	ssize_t got = fi_cq_sread(node->cq, &entry, 1, NULL, milliseconds);

	return got == 1 || (got != -FI_EAGAIN && read_completions(node->cq, &entry, 1));
}

static void complete(struct node *node)
{
	while (!completes_within(node, 1000))
		;
}

static void publish_address(struct node *node)
{
	char name[ADDRESS_ROOM] = { 0 };
	size_t size = sizeof(name);
	FILE *file = fopen("address.new", "w");

	TRY(fi_getname(&node->ep->fid, name, &size));
	REQUIRE(file && fwrite(name, sizeof(name), 1, file) == 1 && !fclose(file) && !rename("address.new", "address"),
		"cannot write the address");
}

static fi_addr_t find_sink(struct node *node)
{
	char name[ADDRESS_ROOM];
	FILE *file = fopen("address", "r");

	REQUIRE(file && fread(name, sizeof(name), 1, file) == 1, "cannot read the sink's address");
	fclose(file);
	return insert_address(node->av, name);
}

static bool is_blank(const uint8_t *bytes, size_t size)
{
	return !bytes[0] && !memcmp(bytes, bytes + 1, size - 1);
}

static void drain(struct node *node, uint8_t *message, size_t size)
{
	for (int posted = 1; !poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 0);) {
		for (; posted < STEADY_DEPTH; posted++)
			TRY(fi_recv(node->ep, message, size, NULL, FI_ADDR_UNSPEC, NULL));
		posted -= completes_within(node, 100);
	}
}

/* Unless it drains, the application makes no call while it waits, so the NIC's own thread does the work. */
static void sink(struct node *node, size_t size, bool drains)
{
	uint8_t *region = allocate(size), *message = allocate(size);
	struct fid_mr *mr;

	TRY(fi_mr_reg(node->domain, region, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	attach_region(node->info, mr, node->ep);
	TRY(fi_recv(node->ep, message, size, NULL, FI_ADDR_UNSPEC, NULL));
	publish_address(node);
	if (drains)
		drain(node, message, size);
	while (getchar() != EOF)
		;
	bool has_message = drains || completes_within(node, 0);

	if (has_message) {
		pattern_require(message, size, SEED, "the message");
		puts("the message is intact");
	}
	if (!has_message || !is_blank(region, size)) {
		pattern_require(region, size, SEED, "the region");
		puts("the region is intact");
	}
	TRY(fi_close(&mr->fid));
}

static double unix_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

static ssize_t post(struct node *node, const char *role, fi_addr_t peer, uint8_t *data, size_t size)
{
	if (!strcmp(role, "reads"))
		return fi_read(node->ep, data, size, NULL, peer, 0, KEY, NULL);
	if (!strcmp(role, "sends"))
		return fi_send(node->ep, data, size, NULL, peer, NULL);
	return fi_write(node->ep, data, size, NULL, peer, 0, KEY, NULL);
}

static void transfer(struct node *node, const char *role, fi_addr_t peer, uint8_t *data, size_t size)
{
	TRY(post(node, role, peer, data, size));
	complete(node);
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void ping(struct node *node, fi_addr_t peer, uint8_t *data, size_t size)
{
	double times[PINGS];

	for (int i = 0; i < PINGS; i++) {
		double start = unix_time();

		transfer(node, "reads", peer, data, size);
		times[i] = 1e3 * (unix_time() - start);
	}
	qsort(times, PINGS, sizeof(*times), compare);
	printf("a round trip takes %.2f ms, and one in a hundred %.2f\n", times[PINGS / 2], times[PINGS * 99 / 100]);
}

static void burst(struct node *node, fi_addr_t peer, uint8_t *data, size_t size)
{
	struct iovec part = { data, size };
	struct fi_rma_iov target = { 0, size, KEY };
	struct fi_msg_rma write = { .msg_iov = &part, .iov_count = 1, .addr = peer, .rma_iov = &target, .rma_iov_count = 1 };

	for (int round = 0; round < 20; round++) {
		for (int i = 1; i <= BURST_WRITES; i++)
			TRY(fi_writemsg(node->ep, &write, FI_COMPLETION | (i < BURST_WRITES ? FI_MORE : 0)));
		for (int i = 0; i < BURST_WRITES; i++)
			complete(node);
	}
}

static void checked(struct node *node, fi_addr_t peer, uint8_t *data, size_t size, long rounds)
{
	uint8_t *copy = allocate(size);
	double longest = 0;

	for (long round = 0; rounds ? round < rounds : access("enough", F_OK) != 0; round++) {
		double start = unix_time();

		pattern_fill(data, size, round);
		transfer(node, "writes", peer, data, size);
		transfer(node, "reads", peer, copy, size);
		pattern_require(copy, size, round, "what was read");
		longest = MAX(longest, unix_time() - start);
	}
	printf("the longest round took %.3f s\n", longest);
	pattern_fill(data, size, SEED);
	transfer(node, "writes", peer, data, size);
}

static void steady(struct node *node, const char *role, fi_addr_t peer, uint8_t *data, size_t size, double from,
		   double until)
{
	size_t counted = 0;
	int open = 0;

	for (double now = unix_time(); now < until || open > 0;) {
		while (now < until && open < STEADY_DEPTH) {
			ssize_t posted = post(node, role, peer, data, size);

			if (posted == -FI_EAGAIN)
				break;
			TRY(posted);
			open++;
		}
		bool completed = completes_within(node, 100);

		now = unix_time();
		open -= completed;
		counted += completed && from <= now && now < until ? size : 0;
	}
	printf("%zu\n", counted);
}

static void read_and_send(struct node *node, fi_addr_t peer, size_t size)
{
	uint8_t *copy = allocate(size);

	transfer(node, "reads", peer, copy, size);
	pattern_require(copy, size, SEED, "what was read");
	transfer(node, "sends", peer, copy, size);
}

static void source(struct node *node, size_t size, int argc, char **argv)
{
	fi_addr_t peer = find_sink(node);
	uint8_t *data = allocate(size);

	pattern_fill(data, size, SEED);
	if (!strcmp(argv[1], "steady") || !strcmp(argv[1], "reads") || !strcmp(argv[1], "sends")) {
		REQUIRE(argc == 5, "%s takes two times", argv[1]);
		if (!strcmp(argv[1], "reads"))
			transfer(node, "writes", peer, data, size);
		steady(node, argv[1], peer, data, size, atof(argv[3]), atof(argv[4]));
		return;
	}
	if (!strcmp(argv[1], "checked")) {
		checked(node, peer, data, size, argc > 3 ? atol(argv[3]) : 0);
		return;
	}
	if (!strcmp(argv[1], "ping")) {
		ping(node, peer, data, size);
		return;
	}
	if (!strcmp(argv[1], "burst")) {
		burst(node, peer, data, size);
		return;
	}
	if (!strcmp(argv[1], "ordered")) {
		transfer(node, "sends", peer, data, size);
		return;
	}
	REQUIRE(!strcmp(argv[1], "once") || !strcmp(argv[1], "mixed"), "'%s' is no role", argv[1]);
	double start = unix_time();

	transfer(node, "writes", peer, data, size);
	printf("the write took %.3f s\n", unix_time() - start);
	if (!strcmp(argv[1], "mixed"))
		read_and_send(node, peer, size);
}

int main(int argc, char **argv)
{
	REQUIRE(argc >= 3, "usage: flow ROLE BYTES [ARGUMENT...]");
	const char *stop = getenv("UET_TEST_STOP_SECONDS");

	alarm(DEADLINE_SECONDS + (stop ? atoi(stop) : 0));
	size_t size = strtoull(argv[2], NULL, 0);
	struct node node = open_node(strcmp(argv[1], "ordered") ? 0 : FI_ORDER_SAS);

	if (!strcmp(argv[1], "sink") || !strcmp(argv[1], "drain"))
		sink(&node, size, !strcmp(argv[1], "drain"));
	else
		source(&node, size, argc, argv);
	close_node(&node);
	return 0;
}
