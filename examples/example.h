/* SPDX-License-Identifier: BSD-2-Clause */

/* What the examples need: an endpoint, a region and a wait. */

#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext_uet.h>
#include <rdma/fi_rma.h>

#define CHECK(call) check(#call, (call))

static inline void check(const char *call, long result)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
		exit(1);
	}
}

struct node {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fi_uet_addr name;
};

/* `job` is an auth_key, or NULL for the job that the process was given. */
static inline void open_node(struct node *node, const uint8_t *job, int addressing)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC };
	size_t name_size = sizeof node->name;

	hints->fabric_attr->prov_name = strdup("uet");
	hints->caps = FI_RMA;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_ENDPOINT;
	if (job) {
		hints->domain_attr->auth_key = memcpy(malloc(FI_UET_AUTH_KEY_SIZE), job, FI_UET_AUTH_KEY_SIZE);
		hints->domain_attr->auth_key_size = FI_UET_AUTH_KEY_SIZE;
	}
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &node->fabric, NULL));
	CHECK(fi_domain(node->fabric, info, &node->domain, NULL));
	CHECK(fi_av_open(node->domain, &av_attr, &node->av, NULL));
	CHECK(fi_cq_open(node->domain, &cq_attr, &node->cq, NULL));
	CHECK(fi_endpoint(node->domain, info, &node->ep, NULL));
	CHECK(fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_UET_ADDRESSING, &addressing, sizeof addressing));
	CHECK(fi_ep_bind(node->ep, &node->av->fid, 0));
	CHECK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(node->ep));
	CHECK(fi_getname(&node->ep->fid, &node->name, &name_size));
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

static inline void close_node(struct node *node)
{
	CHECK(fi_close(&node->ep->fid));
	CHECK(fi_close(&node->cq->fid));
	CHECK(fi_close(&node->av->fid));
	CHECK(fi_close(&node->domain->fid));
	CHECK(fi_close(&node->fabric->fid));
}

/* Opens memory to peers under `key`: to one job, or with NULL to all that reach the endpoint. */
static inline struct fid_mr *expose(struct node *node, void *memory, size_t size, uint64_t key, uint8_t *job)
{
	struct iovec iov = { memory, size };
	struct fi_mr_attr attr = {
		.mr_iov = &iov,
		.iov_count = 1,
		.access = FI_REMOTE_READ | FI_REMOTE_WRITE,
		.requested_key = key,
		.auth_key = job,
		.auth_key_size = job ? FI_UET_AUTH_KEY_SIZE : 0,
	};
	struct fid_mr *mr;

	CHECK(fi_mr_regattr(node->domain, &attr, 0, &mr));
	CHECK(fi_mr_bind(mr, &node->ep->fid, 0));
	CHECK(fi_mr_enable(mr));
	return mr;
}

/* Waits for one operation. Returns NULL, or why it failed. */
static inline const char *finish(struct node *node)
{
	struct fi_cq_entry entry;
	struct fi_cq_err_entry error = { 0 };
	ssize_t result = fi_cq_sread(node->cq, &entry, 1, NULL, 60000);

	if (result != -FI_EAVAIL) {
		check("fi_cq_sread", result);
		return NULL;
	}
	CHECK(fi_cq_readerr(node->cq, &error, 0));
	return fi_cq_strerror(node->cq, error.prov_errno, error.err_data, NULL, 0);
}

#endif
