/*
 * Traffic for the network suite. The processes of one run share a working folder, and sleep while they wait.
 *
 *   flow sink BYTES               opens a region of that size, and serves until standard input ends
 *   flow once BYTES               writes that much in one operation, then checks it at the sink
 *   flow mixed BYTES              also reads it back, and sends it as a message
 *   flow ordered BYTES            sends that much as one message, from an endpoint with FI_ORDER_SAS
 *   flow steady BYTES FROM UNTIL  repeats writes, and prints the bytes that completed between two Unix times
 */
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../common/fabric.h"
#include "../common/pattern.h"

enum { KEY = 1, SEED = 7, DEADLINE_SECONDS = 40, STEADY_DEPTH = 32, ADDRESS_ROOM = 64 };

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

/* The application makes no call while it waits, so the NIC's own thread does the work. */
static void sink(struct node *node, size_t size)
{
	uint8_t *region = allocate(size), *message = allocate(size);
	struct fid_mr *mr;

	TRY(fi_mr_reg(node->domain, region, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr, NULL));
	attach_region(node->info, mr, node->ep);
	TRY(fi_recv(node->ep, message, size, NULL, FI_ADDR_UNSPEC, NULL));
	publish_address(node);
	while (getchar() != EOF)
		;
	bool has_message = completes_within(node, 0);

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

static void steady(struct node *node, fi_addr_t peer, const uint8_t *data, size_t size, double from, double until)
{
	size_t counted = 0;
	int open = 0;

	for (double now = unix_time(); now < until || open > 0;) {
		while (now < until && open < STEADY_DEPTH) {
			ssize_t posted = fi_write(node->ep, data, size, NULL, peer, 0, KEY, NULL);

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

	TRY(fi_read(node->ep, copy, size, NULL, peer, 0, KEY, NULL));
	complete(node);
	pattern_require(copy, size, SEED, "what was read");
	TRY(fi_send(node->ep, copy, size, NULL, peer, NULL));
	complete(node);
}

static void source(struct node *node, size_t size, int argc, char **argv)
{
	fi_addr_t peer = find_sink(node);
	uint8_t *data = allocate(size);

	pattern_fill(data, size, SEED);
	if (!strcmp(argv[1], "steady")) {
		REQUIRE(argc == 5, "steady takes two times");
		steady(node, peer, data, size, atof(argv[3]), atof(argv[4]));
		return;
	}
	if (!strcmp(argv[1], "ordered")) {
		TRY(fi_send(node->ep, data, size, NULL, peer, NULL));
		complete(node);
		return;
	}
	REQUIRE(!strcmp(argv[1], "once") || !strcmp(argv[1], "mixed"), "'%s' is no role", argv[1]);
	double start = unix_time();

	TRY(fi_write(node->ep, data, size, NULL, peer, 0, KEY, NULL));
	complete(node);
	printf("the write took %.3f s\n", unix_time() - start);
	if (!strcmp(argv[1], "mixed"))
		read_and_send(node, peer, size);
}

int main(int argc, char **argv)
{
	REQUIRE(argc >= 3, "usage: flow sink|once|mixed|ordered|steady BYTES [FROM UNTIL]");
	alarm(DEADLINE_SECONDS);
	size_t size = strtoull(argv[2], NULL, 0);
	struct node node = open_node(strcmp(argv[1], "ordered") ? 0 : FI_ORDER_SAS);

	if (!strcmp(argv[1], "sink"))
		sink(&node, size);
	else
		source(&node, size, argc, argv);
	close_node(&node);
	return 0;
}
