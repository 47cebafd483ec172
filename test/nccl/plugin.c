#include "plugin.h"

enum {
	CQ_SIZE = 12288,
	CONNECTION_RECEIVES = 4,
	CONNECTION_MESSAGE = 512,
	/* Endpoint options that are newer than the oldest headers that this builds with. */
	OPT_CUDA_API_PERMITTED = 10,
	OPT_SHARED_MEMORY_PERMITTED = 11,
};

struct plugin plugin;

static struct endpoint manager;
static struct fid_mr *manager_mr;

struct fi_info *common_hints(void)
{
	struct fi_info *hints = fi_allocinfo();

	hints->caps = FI_MSG | FI_LOCAL_COMM | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->domain_attr->mr_key_size = 2;
	return hints;
}

void open_domain(enum fi_cq_format format)
{
	struct fid_nic *nic = plugin.info->nic;

	REQUIRE(!nic || (nic->device_attr && nic->bus_attr && nic->link_attr),
		"the plugin would crash on a fid_nic with a part missing");
	REQUIRE(plugin.info->ep_attr->max_msg_size >= LARGEST, "max_msg_size is too small");
	TRY(fi_fabric(plugin.info->fabric_attr, &plugin.fabric, NULL));
	TRY(fi_domain(plugin.fabric, plugin.info, &plugin.domain, NULL));
	TRY(fi_cq_open(plugin.domain, &(struct fi_cq_attr){ .format = format, .size = CQ_SIZE }, &plugin.cq, NULL));
}

void close_domain(void)
{
	/* The plugin closes this region while receives into it are still posted. */
	TRY(fi_close(&manager_mr->fid));
	close_endpoint(&manager);
	TRY(fi_close(&plugin.cq->fid));
	TRY(fi_close(&plugin.domain->fid));
	TRY(fi_close(&plugin.fabric->fid));
}

static void set_options(struct fid_ep *ep)
{
	bool no = false;
	int result = fi_setopt(&ep->fid, FI_OPT_ENDPOINT, OPT_SHARED_MEMORY_PERMITTED, &no, sizeof(no));

	REQUIRE(result == 0 || result == -FI_ENOPROTOOPT || result == -FI_EOPNOTSUPP,
		"FI_OPT_SHARED_MEMORY_PERMITTED: %s", fi_strerror(-result));
	if (!(plugin.info->caps & FI_HMEM))
		return;
	/* A refusal makes the plugin fall back to host buffers; any other error is fatal. */
	result = fi_setopt(&ep->fid, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED, &no, sizeof(no));
	REQUIRE(result == 0 || result == -FI_ENOPROTOOPT || result == -FI_EOPNOTSUPP,
		"FI_OPT_CUDA_API_PERMITTED: %s", fi_strerror(-result));
}

void open_endpoint(struct endpoint *endpoint, uint32_t traffic_class)
{
	struct fi_info *info = fi_dupinfo(plugin.info);

	info->tx_attr->tclass = traffic_class;
	TRY(fi_av_open(plugin.domain, &(struct fi_av_attr){ 0 }, &endpoint->av, NULL));
	TRY(fi_endpoint(plugin.domain, info, &endpoint->ep, NULL));
	fi_freeinfo(info);
	TRY(fi_ep_bind(endpoint->ep, &plugin.cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_ep_bind(endpoint->ep, &endpoint->av->fid, 0));
	set_options(endpoint->ep);
	TRY(fi_enable(endpoint->ep));
	TRY(fi_getname(&endpoint->ep->fid, endpoint->name, &(size_t){ MAX_ADDRESS }));
	endpoint->self = insert_address(endpoint->av, endpoint->name);
}

void close_endpoint(struct endpoint *endpoint)
{
	TRY(fi_close(&endpoint->ep->fid));
	TRY(fi_close(&endpoint->av->fid));
}

struct fid_mr *register_buffer(struct endpoint *endpoint, void *buffer, size_t size, uint64_t access, uint64_t key)
{
	WITH_NEWER_FIELDS(struct fi_mr_attr) attr = { 0 };
	struct iovec iov = { buffer, size };
	struct fid_mr *mr;

	attr.known = (struct fi_mr_attr){ .mr_iov = &iov, .iov_count = 1, .access = access, .requested_key = key };
	TRY(fi_mr_regattr(plugin.domain, &attr.known, 0, &mr));
	/* Regions for local use are bound and enabled too. */
	attach_region(plugin.info, mr, endpoint->ep);
	return mr;
}

void progress(void)
{
	/* One at a time, into an entry that is large enough for either format. */
	struct fi_cq_tagged_entry entry;
	struct request *request;

	if (!read_completions(plugin.cq, &entry, 1))
		return;
	struct fi_cq_data_entry data = { entry.op_context, entry.flags, entry.len, entry.buf, entry.data };

	if (entry.flags & FI_REMOTE_WRITE) {
		REQUIRE(plugin.on_remote_write, "a completion for a remote write that nobody made");
		plugin.on_remote_write(&data);
		return;
	}
	request = entry.op_context;
	REQUIRE(request && !request->done, "a completion with no request, or a second one");
	request->entry = data;
	request->done = true;
}

void await(struct request *request)
{
	while (!request->done)
		progress();
}

/* The plugin gives connection messages to FI_MSG, and only the listener's address travels out of band. */
void connect_peers(const void *mine, void *theirs, size_t size)
{
	static struct {
		char name[MAX_ADDRESS], body[CONNECTION_MESSAGE];
	} messages[1 + CONNECTION_RECEIVES], *outgoing = messages, *incoming = messages + 1;
	static struct request receives[CONNECTION_RECEIVES], send;
	char handle[MAX_ADDRESS];
	void *desc;

	open_endpoint(&manager, FI_TC_UNSPEC);
	manager_mr = register_buffer(&manager, messages, sizeof(messages), FI_SEND | FI_RECV, plugin.next_key++);
	desc = fi_mr_desc(manager_mr);
	for (int i = 0; i < CONNECTION_RECEIVES; i++)
		POST(fi_recv(manager.ep, &incoming[i], sizeof(*incoming), desc, FI_ADDR_UNSPEC, &receives[i]), progress);
	side_swap(plugin.side, manager.name, handle, MAX_ADDRESS, progress);

	if (!plugin.sender)
		await(&receives[0]);
	manager.peer = insert_address(manager.av, plugin.sender ? handle : incoming->name);
	memcpy(outgoing->name, manager.name, MAX_ADDRESS);
	memcpy(outgoing->body, mine, size);
	POST(fi_send(manager.ep, outgoing, sizeof(*outgoing), desc, manager.peer, &send), progress);
	await(&send);
	await(&receives[0]);
	memcpy(theirs, incoming->body, size);
}

void flush(struct endpoint *endpoint, struct fid_mr *mr, const uint8_t *buffer)
{
	uint8_t copy[FLUSH_SIZE] = { 0 };
	struct fid_mr *copy_mr = register_buffer(endpoint, copy, sizeof(copy), FI_READ, plugin.next_key++);
	struct request request = { 0 };

	POST(fi_read(endpoint->ep, copy, sizeof(copy), fi_mr_desc(copy_mr), endpoint->self,
		     remote_base(plugin.info, buffer), fi_mr_key(mr), &request), progress);
	await(&request);
	REQUIRE(!memcmp(copy, buffer, sizeof(copy)), "the flush read the wrong bytes");
	TRY(fi_close(&copy_mr->fid));
}
