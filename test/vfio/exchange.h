/* What the guest's client and the server outside it have in common. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "../common/fabric.h"
#include "../common/pattern.h"

enum { REGION_SIZE = 1 << 20, NAME_SIZE = 64, DEADLINE_SECONDS = 190 };
enum { SOURCE_KEY = 1, SINK_KEY = 2 };

/* A request's tag is its seed times OPERATIONS, plus one of these. The reply has the same tag. */
enum operation {
	HELLO, /* Carries the client's name. */
	ECHO, /* Carries the seed's pattern, and is answered with that of the next seed. */
	COPY, /* The server reads the client's source region and writes the bytes to its sink region. */
	BYE,
	OPERATIONS
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *tx_cq, *rx_cq;
static struct fid_ep *ep;
static fi_addr_t peer;

static void open_endpoint(const char *node, const char *service, uint64_t flags)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = fi_allocinfo();

	alarm(DEADLINE_SECONDS);
	hints->caps = FI_TAGGED | FI_RMA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED;
	TRY(fi_getinfo(FI_VERSION(1, 17), node, service, flags, hints, &info));
	fi_freeinfo(hints);
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &av_attr, &av, NULL));
	TRY(fi_cq_open(domain, &cq_attr, &tx_cq, NULL));
	TRY(fi_cq_open(domain, &cq_attr, &rx_cq, NULL));
	TRY(fi_endpoint(domain, info, &ep, NULL));
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &tx_cq->fid, FI_TRANSMIT));
	TRY(fi_ep_bind(ep, &rx_cq->fid, FI_RECV));
	TRY(fi_enable(ep));
}

static void close_endpoint(void)
{
	struct fid *objects[] = { &ep->fid, &rx_cq->fid, &tx_cq->fid, &av->fid, &domain->fid, &fabric->fid };

	for (size_t i = 0; i < sizeof(objects) / sizeof(*objects); i++)
		TRY(fi_close(objects[i]));
	fi_freeinfo(info);
}

static struct fid_mr *expose(void *buffer, size_t size, uint64_t key)
{
	struct fid_mr *mr;

	TRY(fi_mr_reg(domain, buffer, size, FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &mr, NULL));
	attach_region(info, mr, ep);
	return mr;
}

/* Sleeps until the next completion, so on a PCI device each one comes by an interrupt. */
static struct fi_cq_tagged_entry await(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	while (fi_cq_sread(cq, &entry, 1, NULL, -1) != 1 && !read_completions(cq, &entry, 1))
		continue;
	return entry;
}

#define RUN(call) \
	do { \
		TRY(call); \
		await(tx_cq); \
	} while (0)
