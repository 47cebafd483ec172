/* The libfabric objects that NCCL's plugin (aws-ofi-nccl) keeps, made in the way that it makes them. */
#pragma once

#include "../common/fabric.h"
#include "../common/side.h"

enum {
	/* The plugin's connection handle has room for an address of this size. */
	MAX_ADDRESS = 56,
	IN_FLIGHT = 8,
	LARGEST = 4 << 20,
	FLUSH_SIZE = 4,
};

struct endpoint {
	struct fid_ep *ep;
	struct fid_av *av;
	char name[MAX_ADDRESS];
	fi_addr_t peer, self;
};

/* The context of one operation. */
struct request {
	struct fi_context2 context;
	bool done;
	struct fi_cq_data_entry entry;
};

struct plugin {
	bool sender;
	int side;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	/* Keys count up from 0. */
	uint64_t next_key;
	/* Called for a peer's write with CQ data, which has no request. */
	void (*on_remote_write)(const struct fi_cq_data_entry *entry);
};

extern struct plugin plugin;

struct fi_info *common_hints(void);
void open_domain(enum fi_cq_format format);
void close_domain(void);

void open_endpoint(struct endpoint *endpoint, uint32_t traffic_class);
void close_endpoint(struct endpoint *endpoint);
struct fid_mr *register_buffer(struct endpoint *endpoint, void *buffer, size_t size, uint64_t access, uint64_t key);

/* Trades connection messages of equal size, through an endpoint of their own that stays open. */
void connect_peers(const void *mine, void *theirs, size_t size);

void progress(void);
void await(struct request *request);

/* Reads from a buffer of this same process, as the plugin does to flush writes into GPU memory. */
void flush(struct endpoint *endpoint, struct fid_mr *mr, const uint8_t *buffer);

/* Each protocol gives its hints, sets up, moves IN_FLIGHT messages of one size per step, and closes. */
struct protocol {
	const char *name;
	struct fi_info *(*hints)(bool device_memory);
	void (*open)(uint8_t *buffers[IN_FLIGHT]);
	void (*transfer)(uint8_t *buffers[IN_FLIGHT], size_t size);
	void (*close)(void);
};

extern const struct protocol SENDRECV, RDMA;
