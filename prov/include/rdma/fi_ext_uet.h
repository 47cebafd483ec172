/* SPDX-License-Identifier: BSD-2-Clause */

/* Extensions of the uet provider. See fi_uet(7). */

#ifndef FI_EXT_UET_H
#define FI_EXT_UET_H

#include <stddef.h>
#include <stdint.h>

#include <rdma/fabric.h>

#ifdef __cplusplus
extern "C" {
#endif

/* libfabric has no numbers for UET yet, so these have the provider-specific bit set. */
#ifndef FI_ADDR_UET
#define FI_ADDR_UET 0x80554554u /* fi_info.addr_format: struct fi_uet_addr */
#endif
#ifndef FI_PROTO_UET
#define FI_PROTO_UET 0x80554554u /* fi_ep_attr.protocol */
#endif
/* The same protocol without that bit, for programs that need a positive int. */
#define FI_PROTO_UET_POSITIVE 0x00554554

/* Bits of fi_uet_addr.flags. */
#define FI_UET_ADDR_FLAG_FEP_CAP (1u << 0)   /* fep_cap is valid */
#define FI_UET_ADDR_FLAG_FA (1u << 1)        /* fa is valid */
#define FI_UET_ADDR_FLAG_PID (1u << 2)       /* pid_on_fep is valid */
#define FI_UET_ADDR_FLAG_INDEX (1u << 3)     /* start_index is valid */
#define FI_UET_ADDR_FLAG_INITIATOR (1u << 4) /* see below */
#define FI_UET_ADDR_FLAG_ABSOLUTE (1u << 5)  /* absolute addressing, not relative */
#define FI_UET_ADDR_FLAG_IPV6 (1u << 6)      /* fa is IPv6, not IPv4 */

/*
 * The 32-byte UET address. Numbers are little-endian; fa is in network order.
 *
 * The provider derives the initiator ID from pid_on_fep and start_index, and keeps the UDP port in
 * its place. An address with FI_UET_ADDR_FLAG_INITIATOR has that ID there, and is at port 4793.
 */
struct fi_uet_addr {
	uint8_t version; /* 0 */
	uint8_t spare;
	uint16_t flags;
	uint16_t fep_cap;
	uint16_t pid_on_fep;  /* 12 bits */
	uint8_t fa[16];       /* an IPv4 address takes the first four bytes */
	uint16_t start_index; /* 12 bits */
	uint16_t num_indices;
	uint16_t port; /* the fabric endpoint's UDP port */
	uint16_t reserved;
};

/* An auth_key is a job ID in this many bytes, big-endian. */
#define FI_UET_AUTH_KEY_SIZE 3

/* An int for fi_setopt (before fi_enable) and fi_getopt, at level FI_OPT_ENDPOINT. */
#define FI_OPT_UET_ADDRESSING (-0x554554)
enum {
	FI_UET_ADDR_RELATIVE = 0,
	FI_UET_ADDR_ABSOLUTE = 1,
};

/* A memory key is an RKEY of 48 bits, and may have these two bits set. */
#define FI_UET_KEY_IDEMPOTENT_SAFE (1ULL << 63) /* peers may repeat accesses; no counter */
#define FI_UET_KEY_OPTIMIZED (1ULL << 62)       /* the RKEY has 12 bits; shorter headers */

/* Stands for the memory of a region. Whoever knows it can import it, so pass it as a secret. */
struct fi_uet_token {
	uint8_t opaque[16];
};

/* fi_open_ops(&domain->fid, FI_UET_DOMAIN_OPS, 0, (void **) &ops, NULL) */
#define FI_UET_DOMAIN_OPS "uet_domain_ops"

struct fi_uet_ops_domain {
	size_t size;
	/* Reads one of the NIC's counts, such as "tx_packets". An unknown name is -FI_ENOENT. */
	int (*statistic)(struct fid_domain *domain, const char *name, uint64_t *value);

	/*
	 * Memory by token. Only a shared NIC has it; on any other these return -FI_EOPNOTSUPP.
	 * access is FI_SEND, FI_RECV, FI_READ, FI_WRITE, FI_REMOTE_READ and FI_REMOTE_WRITE, as for
	 * fi_mr_reg. Asking for more than the region or the token has is -FI_EACCES.
	 */

	/* Makes a new token. It ends when it is revoked, the region is closed or the process ends. */
	int (*mr_export)(struct fid_mr *mr, uint64_t access, struct fi_uet_token *token);
	/* Once this returns, no importer of the token reaches the memory. */
	int (*mr_revoke)(struct fid_mr *mr, const struct fi_uet_token *token);
	/*
	 * Registers a token's memory, as fi_mr_reg would. With the region's desc, a transfer's buffer
	 * is FI_UET_OFFSET(n). len may be NULL. A token that is unknown or has ended is -FI_ENOKEY.
	 */
	int (*mr_import)(struct fid_domain *domain, const struct fi_uet_token *token, uint64_t access,
			 uint64_t requested_key, struct fid_mr **mr, size_t *len, void *context);
};

/* The buffer that starts at byte n of an imported region. */
#define FI_UET_OFFSET(n) ((void *) (uintptr_t) (n))

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_UET_H */
