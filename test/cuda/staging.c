/* Moves checked data between two CUDA buffers, one of them from a pool, through one endpoint. */
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "../common/fabric.h"
#include "../common/pattern.h"
#include "cuda.h"

#define CUDA(call) \
	do { \
		int result_ = (call); \
		REQUIRE(result_ == 0, "%s returned %d", #call, result_); \
	} while (0)

enum { LARGEST = 3 << 20, OPT_CUDA_API_PERMITTED = 10 };

static struct context *context;
static struct stream *stream;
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
static void visit(uint64_t address, size_t size, uint64_t seed, bool fill)
{
	struct context *current;

	CUDA(cuCtxGetCurrent(&current));
	REQUIRE(!current, "the provider left a context current");
	CUDA(cuCtxPushCurrent_v2(context));
	pattern_fill(host, size, fill ? seed : ~seed);
	CUDA(fill ? cuMemcpyHtoDAsync_v2(address, host, size, stream) :
		    cuMemcpyDtoHAsync_v2(host, address, size, stream));
	CUDA(cuStreamSynchronize(stream));
	CUDA(cuCtxPopCurrent_v2(&current));
	pattern_require(host, size, seed, "a CUDA buffer");
}

static void complete(size_t count)
{
	struct fi_cq_entry entry;

	while (count)
		count -= read_completions(cq, &entry, 1);
}

static void transfer(const uint64_t buffer[2], struct fid_mr *mr[2], size_t size)
{
	void *first = (void *)buffer[0], *desc = fi_mr_desc(mr[0]);

	visit(buffer[0], size, size, true);
	TRY(fi_recv(ep, (void *)buffer[1], size, fi_mr_desc(mr[1]), FI_ADDR_UNSPEC, NULL));
	TRY(fi_send(ep, first, size, desc, self, NULL));
	complete(2);
	visit(buffer[1], size, size, false);

	visit(buffer[0], size, size + 1, true);
	TRY(fi_write(ep, first, size, desc, self, 0, fi_mr_key(mr[1]), NULL));
	/* The NIC's own thread has no context either. */
	usleep(20000);
	complete(1);
	visit(buffer[1], size, size + 1, false);

	visit(buffer[1], size, size + 2, true);
	TRY(fi_read(ep, first, size, desc, self, 0, fi_mr_key(mr[1]), NULL));
	complete(1);
	visit(buffer[0], size, size + 2, false);
}

int main(void)
{
	struct fid_mr *mr[2];
	uint64_t buffer[2];
	int device;

	CUDA(cuInit(0));
	CUDA(cuDeviceGet(&device, 0));
	CUDA(cuDevicePrimaryCtxRetain(&context, device));
	CUDA(cuCtxPushCurrent_v2(context));
	CUDA(cuStreamCreate(&stream, 1));
	CUDA(cuMemAlloc_v2(&buffer[0], LARGEST));
	CUDA(cuMemAllocAsync(&buffer[1], LARGEST, stream));
	CUDA(cuStreamSynchronize(stream));
	CUDA(cuCtxPopCurrent_v2(&context));

	open_endpoint();
	REQUIRE(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, OPT_CUDA_API_PERMITTED, &(bool){ false },
			  sizeof(bool)) == -FI_EOPNOTSUPP, "the provider promised to make no CUDA call");
	REQUIRE(register_buffer((uintptr_t)host, 9, mr) == -FI_EINVAL, "host memory passed for CUDA's");
	for (int i = 0; i < 2; i++)
		TRY(register_buffer(buffer[i], i, &mr[i]));
	transfer(buffer, mr, 1);
	transfer(buffer, mr, 20001);
	transfer(buffer, mr, LARGEST);

	struct fid *objects[] = { &mr[0]->fid, &mr[1]->fid, &ep->fid, &cq->fid, &av->fid, &domain->fid,
				  &fabric->fid };

	for (size_t i = 0; i < sizeof(objects) / sizeof(*objects); i++)
		TRY(fi_close(objects[i]));
	fi_freeinfo(info);
	CUDA(cuStreamDestroy_v2(stream));
	CUDA(cuDevicePrimaryCtxRelease_v2(device));
	return 0;
}
