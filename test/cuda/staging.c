/*
 * Moves checked data between CUDA buffers through one endpoint: a plain one, one from a pool, and
 * another process's, opened from its IPC handle in a context that is not the primary one. Then
 * resets the primary context, and does so again with new buffers.
 */
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../common/fabric.h"
#include "../common/pattern.h"
#include "../common/side.h"
#include "cuda.h"

enum { LARGEST = 3 << 20, OPT_CUDA_API_PERMITTED = 10, IPC_LAZY_PEER_ACCESS = 1 };

struct buffer {
	struct context *context;
	struct stream *stream;
	uint64_t address;
	struct fid_mr *mr;
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static fi_addr_t self;
static uint8_t host[LARGEST];

static void open_endpoint(void)
{
	struct fi_info *hints = fi_allocinfo();
	char name[64];
	size_t size = sizeof(name);

	hints->caps = FI_MSG | FI_RMA | FI_HMEM;
	hints->domain_attr->mr_mode = FI_MR_HMEM;
	TRY(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	TRY(fi_cq_open(domain, &(struct fi_cq_attr){ 0 }, &cq, NULL));
	TRY(fi_endpoint(domain, info, &ep, NULL));
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ep));
	TRY(fi_getname(&ep->fid, name, &size));
	self = insert_address(av, name);
}

static int register_buffer(uint64_t address, uint64_t key, struct fid_mr **mr)
{
	struct fi_mr_attr attr = {
		.mr_iov = &(struct iovec){ (void *)address, LARGEST },
		.iov_count = 1,
		.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
		.requested_key = key,
		.iface = FI_HMEM_CUDA,
	};

	return fi_mr_regattr(domain, &attr, 0, mr);
}

/* Fills a buffer with a pattern, or checks that it has it. */
static void visit(const struct buffer *buffer, size_t size, uint64_t seed, bool fill)
{
	struct context *current;

	CUDA(cuCtxGetCurrent(&current));
	REQUIRE(!current, "the provider left a context current");
	CUDA(cuCtxPushCurrent_v2(buffer->context));
	pattern_fill(host, size, fill ? seed : ~seed);
	CUDA(fill ? cuMemcpyHtoDAsync_v2(buffer->address, host, size, buffer->stream) :
		    cuMemcpyDtoHAsync_v2(host, buffer->address, size, buffer->stream));
	CUDA(cuStreamSynchronize(buffer->stream));
	CUDA(cuCtxPopCurrent_v2(&current));
	pattern_require(host, size, seed, "a CUDA buffer");
}

static void complete(size_t count)
{
	struct fi_cq_entry entry;

	while (count)
		count -= read_completions(cq, &entry, 1);
}

static void send_across(const struct buffer *near, const struct buffer *far, size_t size)
{
	TRY(fi_recv(ep, (void *)far->address, size, fi_mr_desc(far->mr), FI_ADDR_UNSPEC, NULL));
	TRY(fi_send(ep, (void *)near->address, size, fi_mr_desc(near->mr), self, NULL));
	complete(2);
}

/* As after cudaMemcpy, nothing is synchronised. */
static void send_after_plain_copy(const struct buffer *near, const struct buffer *far, uint64_t seed)
{
	const size_t size = 20000;
	struct context *current;

	pattern_fill(host, size, seed);
	CUDA(cuCtxPushCurrent_v2(near->context));
	CUDA(cuMemcpyHtoD_v2(near->address, host, size));
	CUDA(cuCtxPopCurrent_v2(&current));
	send_across(near, far, size);
	visit(far, size, seed, false);
}

/* Leaves both buffers with the pattern of size + 2. */
static void transfer(const struct buffer *near, const struct buffer *far, size_t size)
{
	void *local = (void *)near->address, *desc = fi_mr_desc(near->mr);

	visit(near, size, size, true);
	send_across(near, far, size);
	visit(far, size, size, false);

	visit(near, size, size + 1, true);
	TRY(fi_write(ep, local, size, desc, self, 0, fi_mr_key(far->mr), NULL));
	/* The NIC's own thread has no context either. */
	usleep(20000);
	complete(1);
	visit(far, size, size + 1, false);

	visit(far, size, size + 2, true);
	TRY(fi_read(ep, local, size, desc, self, 0, fi_mr_key(far->mr), NULL));
	complete(1);
	visit(near, size, size + 2, false);
}

static int first_device(void)
{
	int device;

	CUDA(cuInit(0));
	CUDA(cuDeviceGet(&device, 0));
	return device;
}

static struct buffer in_primary_context(bool pooled)
{
	struct buffer buffer = { 0 };

	CUDA(cuDevicePrimaryCtxRetain(&buffer.context, first_device()));
	CUDA(cuCtxPushCurrent_v2(buffer.context));
	CUDA(cuStreamCreate(&buffer.stream, 1));
	CUDA(pooled ? cuMemAllocAsync(&buffer.address, LARGEST, buffer.stream) :
		      cuMemAlloc_v2(&buffer.address, LARGEST));
	CUDA(cuStreamSynchronize(buffer.stream));
	CUDA(cuCtxPopCurrent_v2(&buffer.context));
	return buffer;
}

static void leave_primary_context(const struct buffer *buffer)
{
	CUDA(cuStreamDestroy_v2(buffer->stream));
	CUDA(cuDevicePrimaryCtxRelease_v2(first_device()));
}

/* The other process. It lends a buffer, and checks that the last transfer reached it. */
static int lend(int side)
{
	struct buffer buffer = in_primary_context(false);
	struct ipc_handle handle = { 0 };

	CUDA(cuCtxPushCurrent_v2(buffer.context));
	CUDA(cuIpcGetMemHandle(&handle, buffer.address));
	CUDA(cuCtxPopCurrent_v2(&buffer.context));
	side_swap(side, &handle, &handle, sizeof(handle), NULL);
	side_barrier(side, NULL);
	visit(&buffer, LARGEST, LARGEST + 2, false);
	leave_primary_context(&buffer);
	return 0;
}

static struct buffer borrow(int side)
{
	struct buffer buffer = { 0 };
	struct ipc_handle handle = { 0 };

	side_swap(side, &handle, &handle, sizeof(handle), NULL);
	CUDA(cuCtxCreate_v2(&buffer.context, 0, first_device()));
	CUDA(cuStreamCreate(&buffer.stream, 1));
	CUDA(cuIpcOpenMemHandle_v2(&buffer.address, handle, IPC_LAZY_PEER_ACCESS));
	CUDA(cuCtxPopCurrent_v2(&buffer.context));
	return buffer;
}

static void give_back(struct buffer *buffer, int side)
{
	int status;

	CUDA(cuCtxPushCurrent_v2(buffer->context));
	CUDA(cuIpcCloseMemHandle(buffer->address));
	CUDA(cuStreamDestroy_v2(buffer->stream));
	CUDA(cuCtxPopCurrent_v2(&buffer->context));
	CUDA(cuCtxDestroy_v2(buffer->context));
	side_barrier(side, NULL);
	REQUIRE(wait(&status) > 0 && status == 0, "the buffer's owner failed");
}

static void forbid_cuda_calls(void)
{
	int inits = &stand_in_inits ? stand_in_inits : 0;

	REQUIRE(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED, &(bool){ false },
			  sizeof(bool)) == -FI_EOPNOTSUPP, "the provider promised to make no CUDA call");
	REQUIRE(!&stand_in_inits || stand_in_inits == inits, "the provider called CUDA when told not to");
}

/* Resets the primary context, and replaces the buffers that were in it. */
static void start_afresh(struct buffer *plain, struct buffer *pooled)
{
	const struct buffer old[] = { *plain, *pooled };

	for (size_t i = 0; i < 2; i++) {
		TRY(fi_close(&old[i].mr->fid));
		leave_primary_context(&old[i]);
	}
	CUDA(cuDevicePrimaryCtxReset_v2(first_device()));
	*plain = in_primary_context(false);
	*pooled = in_primary_context(true);
	TRY(register_buffer(plain->address, 0, &plain->mr));
	TRY(register_buffer(pooled->address, 1, &pooled->mr));
}

static void use_endpoint(struct buffer *plain, struct buffer *pooled, struct buffer *borrowed)
{
	const size_t sizes[] = { 1, 20001, LARGEST };

	open_endpoint();
	forbid_cuda_calls();
	REQUIRE(register_buffer((uintptr_t)host, 9, &plain->mr) == -FI_EINVAL, "host memory passed for CUDA's");
	TRY(register_buffer(plain->address, 0, &plain->mr));
	TRY(register_buffer(borrowed->address, 2, &borrowed->mr));
	/* This comes first, since a buffer from a pool changes its whole context. */
	send_after_plain_copy(plain, borrowed, 7);
	TRY(register_buffer(pooled->address, 1, &pooled->mr));
	send_after_plain_copy(pooled, plain, 8);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		transfer(plain, pooled, sizes[i]);
		transfer(plain, borrowed, sizes[i]);
		transfer(borrowed, pooled, sizes[i]);
	}

	start_afresh(plain, pooled);
	transfer(plain, pooled, sizes[1]);
	send_after_plain_copy(pooled, plain, 9);

	struct fid *objects[] = { &plain->mr->fid, &pooled->mr->fid, &borrowed->mr->fid, &ep->fid,
				  &cq->fid, &av->fid, &domain->fid, &fabric->fid };

	for (size_t i = 0; i < sizeof(objects) / sizeof(*objects); i++)
		TRY(fi_close(objects[i]));
	fi_freeinfo(info);
}

int main(void)
{
	int sides[2];
	pid_t child;

	/* A child can use CUDA only if its parent had not begun to. */
	REQUIRE(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sides) && (child = fork()) >= 0, "cannot fork");
	close(sides[!child]);
	if (!child)
		return lend(sides[0]);

	struct buffer plain = in_primary_context(false), pooled = in_primary_context(true);
	struct buffer borrowed = borrow(sides[1]);

	use_endpoint(&plain, &pooled, &borrowed);
	give_back(&borrowed, sides[1]);
	leave_primary_context(&pooled);
	leave_primary_context(&plain);
	return 0;
}
