/*
 * An all-reduce between two processes through NCCL itself, with every element checked.
 * NCCL is loaded at run time, so that this builds where it is not installed.
 */
#include <dlfcn.h>

#include "../common/side.h"
#include "../cuda/cuda.h"

enum { RANKS = 2, LARGEST = 4 << 20, NCCL_UINT32 = 3, NCCL_SUM = 0 };

struct communicator;
struct unique_id {
	char opaque[128];
};

static int (*get_unique_id)(struct unique_id *id);
static int (*init_rank)(struct communicator **world, int ranks, struct unique_id id, int rank);
static int (*all_reduce)(const void *from, void *to, size_t count, int type, int operation,
			 struct communicator *world, struct stream *stream);
static int (*destroy)(struct communicator *world);

static void *find(const char *name)
{
	void *nccl = dlopen("libnccl.so.2", RTLD_NOW), *function = nccl ? dlsym(nccl, name) : NULL;

	REQUIRE(function, "%s", dlerror());
	return function;
}

static uint32_t element(int rank, size_t count, size_t index)
{
	return (uint32_t)(index * 2654435761u + count) * (rank + 3);
}

static void reduce_and_check(struct communicator *world, struct stream *stream, uint64_t on_gpu, int rank, size_t count)
{
	size_t size = count * sizeof(uint32_t);
	uint32_t *values = allocate(size);

	for (size_t i = 0; i < count; i++)
		values[i] = element(rank, count, i);
	CUDA(cuMemcpyHtoDAsync_v2(on_gpu, values, size, stream));
	CUDA(all_reduce((void *)on_gpu, (void *)on_gpu, count, NCCL_UINT32, NCCL_SUM, world, stream));
	CUDA(cuMemcpyDtoHAsync_v2(values, on_gpu, size, stream));
	CUDA(cuStreamSynchronize(stream));
	for (size_t i = 0; i < count; i++)
		REQUIRE(values[i] == element(0, count, i) + element(1, count, i), "element %zu of %zu is wrong", i, count);
	free(values);
}

int main(int argc, char **argv)
{
	struct unique_id ids[RANKS] = { 0 };
	struct communicator *world;
	struct context *context;
	struct stream *stream;
	uint64_t on_gpu;
	size_t verified = 0;
	int rank, side, device;

	REQUIRE(argc == 2, "usage: %s client|server", argv[0]);
	rank = role_is_client(argv[1]);
	/* NCCL then takes the two for different hosts, so they can share a GPU and must use the network. */
	setenv("NCCL_HOSTID", argv[1], 1);
	get_unique_id = find("ncclGetUniqueId");
	init_rank = find("ncclCommInitRank");
	all_reduce = find("ncclAllReduce");
	destroy = find("ncclCommDestroy");

	CUDA(cuInit(0));
	CUDA(cuDeviceGet(&device, 0));
	CUDA(cuDevicePrimaryCtxRetain(&context, device));
	CUDA(cuCtxPushCurrent_v2(context));
	CUDA(cuStreamCreate(&stream, 0));
	CUDA(cuMemAlloc_v2(&on_gpu, LARGEST * sizeof(uint32_t)));

	side = side_open(rank);
	if (rank == 0)
		CUDA(get_unique_id(&ids[0]));
	side_swap(side, &ids[rank], &ids[!rank], sizeof(ids[0]), NULL);
	CUDA(init_rank(&world, RANKS, ids[0], rank));
	for (size_t count = 1; count <= LARGEST; count *= 4) {
		reduce_and_check(world, stream, on_gpu, rank, count);
		verified += count * sizeof(uint32_t);
	}
	side_barrier(side, NULL);
	CUDA(destroy(world));
	printf("verified %zu bytes\n", verified);
	return 0;
}
