/* What the test programs that call libfabric have in common. */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "require.h"

#define TRY(call) \
	do { \
		ssize_t result_ = (call); \
		REQUIRE(result_ == 0, "%s: %s", #call, fi_strerror(-result_)); \
	} while (0)

/* Repeats a call for as long as it finds a queue full. */
#define POST(call, progress) \
	do { \
		ssize_t posted_; \
		while ((posted_ = (call)) == -FI_EAGAIN) \
			progress(); \
		REQUIRE(posted_ == 0, "%s: %s", #call, fi_strerror(-posted_)); \
	} while (0)

/* Zeroed room after a struct, for the fields that an API newer than these headers adds to it. */
#define WITH_NEWER_FIELDS(type) \
	struct { \
		type known; \
		uint64_t newer[8]; \
	}

/* Returns how many completions were read. An error completion ends the program. */
static inline size_t read_completions(struct fid_cq *cq, void *entries, size_t count)
{
	ssize_t got = fi_cq_read(cq, entries, count);

	if (got == -FI_EAVAIL) {
		WITH_NEWER_FIELDS(struct fi_cq_err_entry) error = { 0 };

		fi_cq_readerr(cq, &error.known, 0);
		REQUIRE(0, "an operation failed: %s (%s)", fi_strerror(error.known.err),
			fi_cq_strerror(cq, error.known.prov_errno, error.known.err_data, NULL, 0));
	}
	REQUIRE(got >= 0 || got == -FI_EAGAIN, "fi_cq_read: %s", fi_strerror(-got));
	return got > 0 ? got : 0;
}

static inline fi_addr_t insert_address(struct fid_av *av, const void *name)
{
	fi_addr_t address;

	REQUIRE(fi_av_insert(av, name, 1, &address, 0, NULL) == 1, "fi_av_insert refused an address");
	return address;
}

/* Makes a region usable through an endpoint, where the provider asks for that. */
static inline void attach_region(const struct fi_info *info, struct fid_mr *mr, struct fid_ep *ep)
{
	if (info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
		TRY(fi_mr_bind(mr, &ep->fid, 0));
		TRY(fi_mr_enable(mr));
	}
}

/* The address by which a peer names the first byte of a region. */
static inline uint64_t remote_base(const struct fi_info *info, const void *buffer)
{
	return info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buffer : 0;
}
