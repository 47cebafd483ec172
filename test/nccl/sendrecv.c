/* The SENDRECV protocol: tagged messages, with one tag for the whole connection, matched in order. */
#include "plugin.h"

enum { TAG = 1 };

static struct endpoint data;
static struct fid_mr *mrs[IN_FLIGHT];

static struct fi_info *sendrecv_hints(bool device_memory)
{
	struct fi_info *hints = common_hints();

	hints->caps |= FI_TAGGED;
	hints->domain_attr->threading = FI_THREAD_SAFE;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	if (device_memory) {
		hints->caps |= FI_HMEM | FI_RMA | FI_READ;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	return hints;
}

static void sendrecv_open(uint8_t *buffers[IN_FLIGHT])
{
	char peer[MAX_ADDRESS];

	open_domain(FI_CQ_FORMAT_TAGGED);
	open_endpoint(&data, FI_TC_UNSPEC);
	connect_peers(data.name, peer, MAX_ADDRESS);
	data.peer = insert_address(data.av, peer);
	for (int i = 0; i < IN_FLIGHT; i++)
		mrs[i] = register_buffer(&data, buffers[i], LARGEST,
					 FI_SEND | FI_RECV | (plugin.info->caps & FI_RMA ? FI_REMOTE_READ : 0),
					 plugin.next_key++);
}

static void sendrecv_transfer(uint8_t *buffers[IN_FLIGHT], size_t size)
{
	struct request requests[IN_FLIGHT] = { 0 };

	for (int i = 0; i < IN_FLIGHT; i++) {
		void *desc = fi_mr_desc(mrs[i]);

		/* NCCL posts a whole buffer, and learns the size from the completion. */
		if (plugin.sender)
			POST(fi_tsend(data.ep, buffers[i], size, desc, data.peer, TAG, &requests[i]), progress);
		else
			POST(fi_trecv(data.ep, buffers[i], LARGEST, desc, FI_ADDR_UNSPEC, TAG, 0, &requests[i]), progress);
	}
	for (int i = 0; i < IN_FLIGHT; i++) {
		await(&requests[i]);
		REQUIRE(plugin.sender || requests[i].entry.len == size, "received %zu bytes, not %zu",
			requests[i].entry.len, size);
	}
	if (!plugin.sender && plugin.info->caps & FI_RMA)
		flush(&data, mrs[0], buffers[0]);
}

static void sendrecv_close(void)
{
	for (int i = 0; i < IN_FLIGHT; i++)
		TRY(fi_close(&mrs[i]->fid));
	close_endpoint(&data);
	close_domain();
}

const struct protocol SENDRECV = { "SENDRECV", sendrecv_hints, sendrecv_open, sendrecv_transfer, sendrecv_close };
