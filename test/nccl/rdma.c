/*
 * The RDMA protocol. The receiver writes where it wants each message into the sender's mailbox, which the
 * sender polls; the sender then writes the data there, with CQ data. Small messages go as eager sends.
 */
#include "plugin.h"

enum {
	EAGER_MAX = 8192,
	/* Each step uses half, so receives are always posted, even at close. */
	EAGER_RECEIVES = 2 * IN_FLIGHT,
	OPT_INJECT_RMA_SIZE = 18,
};

static const uint64_t ACCESS = FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE | FI_READ | FI_REMOTE_READ;

/* A buffer is registered twice under one key, once for each endpoint. */
struct registration {
	struct fid_mr *data, *control;
};

struct invitation {
	uint64_t address, key;
	uint64_t step;
};

struct connection_message {
	char data[MAX_ADDRESS], control[MAX_ADDRESS];
	uint64_t mailbox_address, mailbox_key;
};

struct eager_message {
	uint64_t size;
	uint8_t payload[EAGER_MAX];
};

static struct endpoint data, control;
static struct connection_message peer;
static struct registration buffer_mrs[IN_FLIGHT], mailbox_mr, eager_mr;
static struct invitation mailbox[IN_FLIGHT];
static struct eager_message eager[EAGER_RECEIVES];
static struct request eager_requests[EAGER_RECEIVES], arrivals[IN_FLIGHT];
static int next_eager;
static uint64_t step;

static struct fi_info *rdma_hints(bool device_memory)
{
	struct fi_info *hints;

	if (!device_memory)
		return NULL;
	hints = common_hints();
	hints->caps |= FI_RMA | FI_HMEM;
	hints->domain_attr->mr_mode |= FI_MR_HMEM;
	hints->domain_attr->threading = FI_THREAD_COMPLETION;
	hints->domain_attr->cq_data_size = 4;
	return hints;
}

static struct registration register_twice(void *buffer, size_t size)
{
	uint64_t key = plugin.next_key++;

	return (struct registration){ register_buffer(&data, buffer, size, ACCESS, key),
				      register_buffer(&control, buffer, size, ACCESS, key) };
}

static void deregister(struct registration registration)
{
	TRY(fi_close(&registration.data->fid));
	TRY(fi_close(&registration.control->fid));
}

static void post_eager_receives(int first, int count)
{
	for (int i = first; i < first + count; i++) {
		void *desc = fi_mr_desc(eager_mr.data);
		struct iovec iov = { &eager[i], sizeof(eager[i]) };
		struct fi_msg message = { &iov, &desc, 1, FI_ADDR_UNSPEC, &eager_requests[i], 0 };

		eager_requests[i].done = false;
		POST(fi_recvmsg(data.ep, &message, i + 1 < first + count ? FI_MORE : 0), progress);
	}
}

static void on_remote_write(const struct fi_cq_data_entry *entry)
{
	REQUIRE(entry->flags & FI_REMOTE_CQ_DATA && entry->data < IN_FLIGHT && !arrivals[entry->data].done,
		"a remote write with the wrong CQ data");
	arrivals[entry->data] = (struct request){ .done = true, .entry = *entry };
}

static void rdma_open(uint8_t *buffers[IN_FLIGHT])
{
	struct connection_message mine;
	size_t inject_size;
	int result;

	REQUIRE(plugin.info->domain_attr->cq_data_size >= 4, "the plugin needs 4 bytes of CQ data");
	plugin.on_remote_write = on_remote_write;
	open_domain(FI_CQ_FORMAT_DATA);
	open_endpoint(&control, FI_TC_LOW_LATENCY);
	open_endpoint(&data, FI_TC_UNSPEC);
	result = fi_getopt(&data.ep->fid, FI_OPT_ENDPOINT, OPT_INJECT_RMA_SIZE, &inject_size, &(size_t){ sizeof(size_t) });
	REQUIRE(result == 0 || result == -FI_ENOPROTOOPT, "FI_OPT_INJECT_RMA_SIZE: %s", fi_strerror(-result));

	eager_mr = register_twice(eager, sizeof(eager));
	mailbox_mr = register_twice(mailbox, sizeof(mailbox));
	post_eager_receives(0, EAGER_RECEIVES);
	memcpy(mine.data, data.name, MAX_ADDRESS);
	memcpy(mine.control, control.name, MAX_ADDRESS);
	mine.mailbox_address = remote_base(plugin.info, mailbox);
	mine.mailbox_key = fi_mr_key(mailbox_mr.control);
	connect_peers(&mine, &peer, sizeof(mine));
	data.peer = insert_address(data.av, peer.data);
	control.peer = insert_address(control.av, peer.control);
	for (int i = 0; i < IN_FLIGHT; i++)
		buffer_mrs[i] = register_twice(buffers[i], LARGEST);
}

static void send_eager(uint8_t *buffer, size_t size, int slot, struct request *request)
{
	void *descs[] = { fi_mr_desc(eager_mr.data), fi_mr_desc(buffer_mrs[slot].data) };
	struct iovec iov[] = { { &eager[slot].size, sizeof(eager[slot].size) }, { buffer, size } };
	struct fi_msg message = { iov, descs, 2, data.peer, request, slot };

	eager[slot].size = size;
	POST(fi_sendmsg(data.ep, &message, FI_REMOTE_CQ_DATA), progress);
}

/* No order was asked for, so the CQ data says which message this is. */
static void receive_eager(uint8_t *buffers[IN_FLIGHT])
{
	for (int i = next_eager; i < next_eager + IN_FLIGHT; i++) {
		struct fi_cq_data_entry *entry = &eager_requests[i].entry;

		await(&eager_requests[i]);
		REQUIRE(entry->flags & FI_REMOTE_CQ_DATA && entry->data < IN_FLIGHT, "a message with the wrong CQ data");
		REQUIRE(entry->len == sizeof(eager[i].size) + eager[i].size, "a message of %zu bytes", entry->len);
		memcpy(buffers[entry->data], eager[i].payload, eager[i].size);
	}
	post_eager_receives(next_eager, IN_FLIGHT);
	next_eager = (next_eager + IN_FLIGHT) % EAGER_RECEIVES;
}

static void invite(uint8_t *buffer, int slot, struct request *request)
{
	arrivals[slot].done = false;
	mailbox[slot] = (struct invitation){ remote_base(plugin.info, buffer), fi_mr_key(buffer_mrs[slot].data), step };
	POST(fi_write(control.ep, &mailbox[slot], sizeof(*mailbox), fi_mr_desc(mailbox_mr.control), control.peer,
		      peer.mailbox_address + slot * sizeof(*mailbox), peer.mailbox_key, request), progress);
}

static void write_when_invited(uint8_t *buffer, size_t size, int slot, struct request *request)
{
	while (__atomic_load_n(&mailbox[slot].step, __ATOMIC_ACQUIRE) != step)
		progress();
	POST(fi_writedata(data.ep, buffer, size, fi_mr_desc(buffer_mrs[slot].data), slot, data.peer,
			  mailbox[slot].address, mailbox[slot].key, request), progress);
}

static void move_by_writes(uint8_t *buffers[IN_FLIGHT], size_t size)
{
	struct request requests[IN_FLIGHT] = { 0 };

	step++;
	for (int i = 0; i < IN_FLIGHT; i++) {
		if (plugin.sender)
			write_when_invited(buffers[i], size, i, &requests[i]);
		else
			invite(buffers[i], i, &requests[i]);
	}
	for (int i = 0; i < IN_FLIGHT; i++) {
		await(&requests[i]);
		if (plugin.sender)
			continue;
		await(&arrivals[i]);
		/* This is how the plugin learns the size of a message. */
		REQUIRE(arrivals[i].entry.len == size, "a write of %zu bytes was reported as %zu", size,
			arrivals[i].entry.len);
	}
}

static void move_eagerly(uint8_t *buffers[IN_FLIGHT], size_t size)
{
	struct request requests[IN_FLIGHT] = { 0 };

	if (!plugin.sender) {
		receive_eager(buffers);
		return;
	}
	for (int i = 0; i < IN_FLIGHT; i++)
		send_eager(buffers[i], size, i, &requests[i]);
	for (int i = 0; i < IN_FLIGHT; i++)
		await(&requests[i]);
}

static void rdma_transfer(uint8_t *buffers[IN_FLIGHT], size_t size)
{
	/* The plugin sends a small message eagerly only if no invitation has come yet, so both ways must work. */
	static bool invited;

	invited = !invited;
	if (size <= EAGER_MAX && !invited)
		move_eagerly(buffers, size);
	else
		move_by_writes(buffers, size);
	if (!plugin.sender)
		flush(&data, buffer_mrs[0].data, buffers[0]);
}

static void rdma_close(void)
{
	for (int i = 0; i < IN_FLIGHT; i++)
		deregister(buffer_mrs[i]);
	deregister(mailbox_mr);
	deregister(eager_mr);
	close_endpoint(&control);
	close_endpoint(&data);
	close_domain();
}

const struct protocol RDMA = { "RDMA", rdma_hints, rdma_open, rdma_transfer, rdma_close };
