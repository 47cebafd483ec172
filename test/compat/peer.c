/*
 * One of two peers that put every kind of transfer to each other, both at once, and check every byte.
 *
 *   peer ordered|unordered SIZE_LIMIT client|server
 *
 * Each stores its address in the working folder, as bytes and as text, and opens the other's from there.
 */
#include <inttypes.h>
#include <rdma/fi_atomic.h>

#include "../common/fabric.h"
#include "../common/pattern.h"
#include "../common/side.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

enum { LONGEST = (1 << 20) + 5, OFFSET = 13, BURST = 100, ATOMICS = 300, NAME_ROOM = 64, TEXT_ROOM = 256, FEP_CAP = 4 };
enum { REGION_KEY = 1, WORDS_KEY = 2 };
enum kind { UNTAGGED, TAGGED };

/* Empty, one packet, several, the longest that is sent whole without a receive, and two that are then deferred. */
static const size_t SIZES[] = { 0, 8, 1000, 20000, 128 << 10, (128 << 10) + 1, LONGEST };
static const uint64_t DATA = 0x8123456789abcdef;

static bool client, ordered;
static int side;
static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static fi_addr_t peer;

static uint8_t outgoing[LONGEST], incoming[LONGEST + 1], region[OFFSET + LONGEST + 1];
/* A sum, a word to swap, and a vector. */
static uint64_t words[2 + 16];

/* An operation's context is where its completion is kept. */
typedef struct {
	bool done;
	struct fi_cq_tagged_entry entry;
} operation;

/* The peer's write with data, which has no context. */
static operation remote_write;

static void progress(void)
{
	struct fi_cq_tagged_entry entry;

	if (read_completions(cq, &entry, 1)) {
		operation *op = entry.op_context ? entry.op_context : &remote_write;

		REQUIRE(!op->done, "an operation completed twice");
		*op = (operation){ true, entry };
	} else {
		/* The peer, or a daemon, may need this core. */
		usleep(20);
	}
}

static struct fi_cq_tagged_entry finish(operation *op)
{
	while (!op->done)
		progress();
	op->done = false;
	return op->entry;
}

static void barrier(void)
{
	side_barrier(side, progress);
}

/* Each direction has data of its own. */
static uint64_t seed_of(uint64_t number, bool from_client)
{
	return 2 * number + from_client;
}

static void open_endpoint(void)
{
	struct fi_info *hints = fi_allocinfo();

	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_ENDPOINT;
	hints->domain_attr->cq_data_size = sizeof(DATA);
	if (ordered)
		hints->tx_attr->msg_order = hints->rx_attr->msg_order =
			FI_ORDER_SAS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
	TRY(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	REQUIRE(ordered == !!(info->tx_attr->msg_order & FI_ORDER_SAS), "the order is not the one asked for");
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &av, NULL));
	TRY(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &cq, NULL));
	TRY(fi_endpoint(domain, info, &ep, NULL));
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ep));
}

struct stored_address {
	size_t size;
	char bytes[NAME_ROOM], text[TEXT_ROOM];
};

static void store_address(const char *path)
{
	struct stored_address own = { .size = NAME_ROOM };
	FILE *file = fopen(path, "w");

	TRY(fi_getname(&ep->fid, own.bytes, &own.size));
	fi_av_straddr(av, own.bytes, own.text, &(size_t){ TEXT_ROOM });
	REQUIRE(file && fwrite(&own, sizeof(own), 1, file) == 1 && !fclose(file), "cannot write %s", path);
}

/* The bytes must come back from the vector as they were, and the text must still name them. */
static void open_address(const char *path)
{
	struct stored_address stored, found = { .size = NAME_ROOM };
	struct fi_info *hints = fi_allocinfo(), *parsed;
	FILE *file = fopen(path, "r");

	REQUIRE(file && fread(&stored, sizeof(stored), 1, file) == 1 && !fclose(file), "cannot read %s", path);
	peer = insert_address(av, stored.bytes);
	TRY(fi_av_lookup(av, peer, found.bytes, &found.size));
	/* The release knows only the two AI profiles, and keeps no other bit of fep_cap. */
	if (getenv("IS_RELEASE"))
		stored.bytes[FEP_CAP] &= 0x03;
	/* The release knows only the two AI profiles, and keeps no other bit of fep_cap. */
	if (getenv("IS_RELEASE"))
		stored.bytes[FEP_CAP] &= 0x03;
	REQUIRE(found.size == stored.size && !memcmp(found.bytes, stored.bytes, stored.size), "%s changed", stored.text);

	hints->ep_attr->type = FI_EP_RDM;
	TRY(fi_getinfo(FI_VERSION(1, 17), stored.text, NULL, 0, hints, &parsed));
	REQUIRE(parsed->dest_addrlen == stored.size, "%s has another size", stored.text);
	fi_av_straddr(av, parsed->dest_addr, found.text, &(size_t){ TEXT_ROOM });
	REQUIRE(!strcmp(found.text, stored.text), "%s was read as %s", stored.text, found.text);
	printf("opened %s\n", stored.text);
	fi_freeinfo(parsed);
	fi_freeinfo(hints);
}

static struct fid_mr *expose(void *buffer, size_t size, uint64_t key)
{
	struct fid_mr *mr;

	TRY(fi_mr_reg(domain, buffer, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &mr, NULL));
	attach_region(info, mr, ep);
	return mr;
}

static void post_receive(enum kind kind, void *buffer, size_t size, uint64_t tag, operation *op)
{
	POST(kind == TAGGED ? fi_trecv(ep, buffer, size, NULL, FI_ADDR_UNSPEC, tag, 0, op) :
			      fi_recv(ep, buffer, size, NULL, FI_ADDR_UNSPEC, op), progress);
}

static void message(enum kind kind, size_t size, bool expected)
{
	static uint64_t serial;
	operation sent = { 0 }, received = { 0 }, marker = { 0 };
	struct fi_cq_tagged_entry entry;
	uint64_t tag = ++serial << 40;

	pattern_fill(outgoing, size, seed_of(serial, client));
	memset(incoming, 0, size + 1);
	if (expected)
		post_receive(kind, incoming, size + 1, tag, &received);
	barrier();
	POST(kind == TAGGED ? fi_tsenddata(ep, outgoing, size, NULL, DATA + serial, peer, tag, &sent) :
			      fi_senddata(ep, outgoing, size, NULL, DATA + serial, peer, &sent), progress);
	if (!expected) {
		/* Unless the network has reordered them, the message is there when its follower is. */
		POST(fi_tinject(ep, NULL, 0, peer, tag + 1), progress);
		post_receive(TAGGED, NULL, 0, tag + 1, &marker);
		finish(&marker);
		post_receive(kind, incoming, size + 1, tag, &received);
	}
	entry = finish(&received);
	finish(&sent);
	REQUIRE(entry.len == size && !incoming[size], "%zu bytes came as %zu", size, entry.len);
	REQUIRE(entry.flags & FI_REMOTE_CQ_DATA && entry.data == DATA + serial, "a message's data is wrong");
	REQUIRE(kind == UNTAGGED || entry.tag == tag, "a message's tag is wrong");
	pattern_require(incoming, size, seed_of(serial, !client), "a message");
}

/* Messages that can share a send. Ordered ones have one tag, so only their order tells them apart. */
static void burst(size_t size)
{
	operation received[BURST] = { 0 };

	for (int i = 0; i < BURST; i++)
		post_receive(TAGGED, incoming + i * size, size, ordered ? 0 : i, &received[i]);
	for (int i = 0; i < BURST; i++)
		pattern_fill(outgoing + i * size, size, seed_of(size + i, client));
	barrier();
	for (int i = 0; i < BURST; i++)
		POST(fi_tinject(ep, outgoing + i * size, size, peer, ordered ? 0 : i), progress);
	for (int i = 0; i < BURST; i++) {
		REQUIRE(finish(&received[i]).len == size, "a message of a burst has the wrong length");
		pattern_require(incoming + i * size, size, seed_of(size + i, !client), "a message of a burst");
	}
}

static void write_and_read(size_t size, bool with_data)
{
	operation op = { 0 };
	uint64_t number = size + with_data;

	memset(region, 0, OFFSET + size + 1);
	memset(incoming, 0, size + 1);
	pattern_fill(outgoing, size, seed_of(number, client));
	barrier();
	POST(with_data ? fi_writedata(ep, outgoing, size, NULL, DATA, peer, OFFSET, REGION_KEY, &op) :
			 fi_write(ep, outgoing, size, NULL, peer, OFFSET, REGION_KEY, &op), progress);
	finish(&op);
	if (with_data)
		REQUIRE(finish(&remote_write).data == DATA, "a write's data is wrong");
	POST(fi_read(ep, incoming, size, NULL, peer, OFFSET, REGION_KEY, &op), progress);
	finish(&op);
	pattern_require(incoming, size, seed_of(number, client), "what was read");
	barrier();
	pattern_require(region + OFFSET, size, seed_of(number, !client), "what was written");
	REQUIRE(!region[OFFSET - 1] && !region[OFFSET + size] && !incoming[size], "a byte outside the range changed");
}

/* Fetching and plain additions, all in flight together. Each must run once. */
static void mixed_additions(void)
{
	static const uint64_t one = 1;
	operation ops[ATOMICS] = { 0 };
	uint64_t fetched[ATOMICS];
	bool seen[ATOMICS] = { 0 };

	for (int i = 0; i < ATOMICS; i++)
		POST(i % 3 ? fi_fetch_atomic(ep, &one, 1, NULL, &fetched[i], NULL, peer, 0, WORDS_KEY, FI_UINT64,
					     FI_SUM, &ops[i]) :
			     fi_atomic(ep, &one, 1, NULL, peer, 0, WORDS_KEY, FI_UINT64, FI_SUM, &ops[i]), progress);
	for (unsigned i = 0; i < ATOMICS; i++) {
		finish(&ops[i]);
		if (i % 3 == 0)
			continue;
		REQUIRE(ordered ? fetched[i] == i : fetched[i] < ATOMICS && !seen[fetched[i]],
			"addition %u fetched %" PRIu64, i, fetched[i]);
		seen[fetched[i]] = true;
	}
	barrier();
	REQUIRE(words[0] == ATOMICS, "%d additions made %" PRIu64, ATOMICS, words[0]);
}

static void swaps_and_vectors(void)
{
	const size_t length = COUNT(words) - 2;
	const uint64_t zero = 0, other = 5;
	operation op = { 0 };
	uint64_t old;

	/* The second swap finds the first one's value, and changes nothing. */
	for (int i = 0; i < 2; i++) {
		POST(fi_compare_atomic(ep, i ? &other : &DATA, 1, NULL, &zero, NULL, &old, NULL, peer, sizeof(old),
				       WORDS_KEY, FI_UINT64, FI_CSWAP, &op), progress);
		finish(&op);
		REQUIRE(old == (i ? DATA : 0), "swap %d fetched %" PRIx64, i, old);
	}
	pattern_fill(outgoing, length * sizeof(old), seed_of(0, client));
	POST(fi_atomic(ep, outgoing, length, NULL, peer, 2 * sizeof(old), WORDS_KEY, FI_UINT64, FI_BXOR, &op), progress);
	finish(&op);
	barrier();
	REQUIRE(words[1] == DATA, "the swaps left %" PRIx64, words[1]);
	pattern_require((uint8_t *)&words[2], length * sizeof(old), seed_of(0, !client), "the vector");
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 4, "usage: peer ordered|unordered SIZE_LIMIT client|server");
	ordered = !strcmp(argv[1], "ordered");
	client = role_is_client(argv[3]);
	side = side_open(client);
	open_endpoint();
	struct fid_mr *regions[] = { expose(region, sizeof(region), REGION_KEY), expose(words, sizeof(words), WORDS_KEY) };

	store_address(client ? "client.address" : "server.address");
	barrier();
	open_address(client ? "server.address" : "client.address");

	for (size_t i = 0; i < COUNT(SIZES) && SIZES[i] <= strtoul(argv[2], NULL, 0); i++) {
		for (int flag = 0; flag < 2; flag++) {
			message(UNTAGGED, SIZES[i], flag);
			message(TAGGED, SIZES[i], flag);
			write_and_read(SIZES[i], flag);
		}
	}
	burst(8);
	burst(3000);
	mixed_additions();
	swaps_and_vectors();
	barrier();

	struct fid *objects[] = { &regions[0]->fid, &regions[1]->fid, &ep->fid, &cq->fid, &av->fid, &domain->fid,
				  &fabric->fid };

	for (size_t i = 0; i < COUNT(objects); i++)
		TRY(fi_close(objects[i]));
	fi_freeinfo(info);
	puts("every byte is right");
	return 0;
}
