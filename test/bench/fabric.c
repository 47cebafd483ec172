/* Moves the benchmark's bytes through a libfabric provider, at the newest API that the loaded library has. */
#include "../common/fabric.h"
#include "../common/side.h"
#include "operations.h"

/* The tags of the client's messages. */
enum { MORE_ROUNDS = 0, LAST_ROUND = 1 };

struct region {
	uint64_t base, key;
};

/* What each side tells the other. */
struct card {
	char name[FI_NAME_MAX];
	struct region outgoing, incoming;
};

static const struct bench *bench;
static struct fi_info *offers, *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static struct fid_mr *outgoing_mr, *incoming_mr;
static struct card peer_card;
static fi_addr_t peer;

static struct fi_context2 transmit_contexts[MAX_WINDOW], receive_contexts[MAX_WINDOW];
int transmits_pending, receives_pending;
static uint64_t received_tag;

void transport_idle(void)
{
	struct fi_cq_tagged_entry entries[MAX_WINDOW];
	size_t count = read_completions(cq, entries, MAX_WINDOW);

	for (size_t i = 0; i < count; i++) {
		if (entries[i].flags & FI_RECV) {
			received_tag = entries[i].tag;
			receives_pending--;
		} else {
			transmits_pending--;
		}
	}
}

void drain(void)
{
	while (transmits_pending || receives_pending)
		transport_idle();
}

void post_send(int slot, size_t size, uint64_t tag)
{
	void *data = bench->outgoing + slot * size;

	if (size <= info->tx_attr->inject_size) {
		POST(fi_tinject(ep, data, size, peer, tag), transport_idle);
		return;
	}
	transmits_pending++;
	POST(fi_tsend(ep, data, size, NULL, peer, tag, &transmit_contexts[slot]), transport_idle);
}

void post_acknowledged_send(int slot, size_t size, uint64_t tag)
{
	struct iovec data = { bench->outgoing + slot * size, size };
	struct fi_msg_tagged message = {
		.msg_iov = &data, .iov_count = 1, .addr = peer, .tag = tag, .context = &transmit_contexts[slot]
	};

	transmits_pending++;
	POST(fi_tsendmsg(ep, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE), transport_idle);
}

void post_receive(int slot, size_t size, uint64_t tag)
{
	receives_pending++;
	POST(fi_trecv(ep, bench->incoming + slot * size, size, NULL, FI_ADDR_UNSPEC, tag, LAST_ROUND,
		      &receive_contexts[slot]), transport_idle);
}

void post_rma(int slot, size_t size)
{
	size_t offset = slot * size;

	transmits_pending++;
	if (bench->test == WRITE)
		POST(fi_write(ep, bench->outgoing + offset, size, NULL, peer, peer_card.incoming.base + offset,
			      peer_card.incoming.key, &transmit_contexts[slot]), transport_idle);
	else
		POST(fi_read(ep, bench->incoming + offset, size, NULL, peer, peer_card.outgoing.base + offset,
			     peer_card.outgoing.key, &transmit_contexts[slot]), transport_idle);
}

/* The client sends some messages, and the server answers with one. */
static bool exchange(int messages, size_t size, size_t answer_size, bool last)
{
	if (bench->client) {
		for (int slot = 0; slot < messages; slot++)
			post_send(slot, size, last ? LAST_ROUND : MORE_ROUNDS);
		post_receive(0, answer_size, 0);
		drain();
		return last;
	}
	for (int slot = 0; slot < messages; slot++)
		post_receive(slot, size, 0);
	drain();
	post_send(0, answer_size, 0);
	while (transmits_pending)
		transport_idle();
	return received_tag == LAST_ROUND;
}

bool transport_round(size_t size, int window, bool last)
{
	if (bench->test == PINGPONG)
		return exchange(1, size, size, last);
	if (bench->test == STREAM)
		return exchange(window, size, 0, last);
	for (int slot = 0; slot < window; slot++)
		post_rma(slot, size);
	drain();
	return exchange(1, 0, 0, last);
}

static bool uses_rma(void)
{
	return bench->test == WRITE || bench->test == READ;
}

static void find_provider(void)
{
	struct fi_info *hints = fi_allocinfo();

	hints->caps = FI_TAGGED | (uses_rma() ? FI_RMA : 0);
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->mr_mode = FI_MR_ENDPOINT | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(bench->via);
	TRY(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &offers));
	fi_freeinfo(hints);
	/* Asking for a provider can also bring others layered over it. */
	for (info = offers; info && strcmp(info->fabric_attr->prov_name, bench->via);)
		info = info->next;
	REQUIRE(info, "no provider is called exactly %s", bench->via);
	printf("provider=%s api=%d.%d\n", bench->via, FI_MAJOR(info->fabric_attr->api_version),
	       FI_MINOR(info->fabric_attr->api_version));
}

static struct region expose(void *buffer, uint64_t access, uint64_t key, struct fid_mr **mr)
{
	TRY(fi_mr_reg(domain, buffer, bench->capacity, access, 0, key, 0, mr, NULL));
	attach_region(info, *mr, ep);
	return (struct region){ remote_base(info, buffer), fi_mr_key(*mr) };
}

void transport_open(const struct bench *settings)
{
	struct card card;
	size_t name_size = sizeof(card.name);

	bench = settings;
	find_provider();
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){ .count = 1 }, &av, NULL));
	TRY(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &cq, NULL));
	TRY(fi_endpoint(domain, info, &ep, NULL));
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ep));

	memset(&card, 0, sizeof(card));
	TRY(fi_getname(&ep->fid, card.name, &name_size));
	if (uses_rma()) {
		card.outgoing = expose(bench->outgoing, FI_REMOTE_READ, 1, &outgoing_mr);
		card.incoming = expose(bench->incoming, FI_REMOTE_WRITE, 2, &incoming_mr);
	}
	side_swap(bench->side, &card, &peer_card, sizeof(card), NULL);
	peer = insert_address(av, peer_card.name);
}

void transport_close(void)
{
	if (uses_rma()) {
		TRY(fi_close(&outgoing_mr->fid));
		TRY(fi_close(&incoming_mr->fid));
	}
	TRY(fi_close(&ep->fid));
	TRY(fi_close(&cq->fid));
	TRY(fi_close(&av->fid));
	TRY(fi_close(&domain->fid));
	TRY(fi_close(&fabric->fid));
	fi_freeinfo(offers);
}
