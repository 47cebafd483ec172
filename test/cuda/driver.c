/*
 * A stand-in for libcuda.so.1 that is strict about what a real one may forgive: the CPU cannot
 * touch its memory, calls need a current context, and a copy happens only when its stream is
 * synchronised.
 */
#include "cuda.h"

#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

#include "../common/require.h"

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, NON_BLOCKING = 1 };
enum { ATTRIBUTE_CONTEXT = 1, ATTRIBUTE_DEVICE_ORDINAL = 9 };

struct stream {
	void *to;
	const void *from;
	size_t size;
};

struct allocation {
	uint64_t address;
	size_t size;
	char *contents;
	bool pooled;
};

static struct context {
	int holds, streams;
} primary;
static struct allocation allocations[16];
static size_t allocation_count;
static __thread int depth;

__attribute__((destructor)) static void check_nothing_is_left(void)
{
	REQUIRE(!primary.holds && !primary.streams, "%d context holds and %d streams were left",
		primary.holds, primary.streams);
}

static const struct allocation *find(uint64_t address, size_t size)
{
	for (const struct allocation *a = allocations; a < allocations + allocation_count; a++)
		if (address >= a->address && address + size <= a->address + a->size)
			return a;
	return NULL;
}

static char *contents(uint64_t address, size_t size)
{
	const struct allocation *a = find(address, size);

	return a ? a->contents + (address - a->address) : NULL;
}

static int add_allocation(uint64_t *address, size_t size, bool pooled)
{
	*address = (uintptr_t)mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	allocations[allocation_count++] = (struct allocation){ *address, size, allocate(size), pooled };
	return 0;
}

static int enqueue(struct stream *stream, void *to, const void *from, size_t size)
{
	if (!depth)
		return INVALID_CONTEXT;
	REQUIRE(stream, "a copy on the default stream would wait for the application's kernels");
	if (!to || !from)
		return INVALID_VALUE;
	cuStreamSynchronize(stream);
	*stream = (struct stream){ to, from, size };
	return 0;
}

int cuInit(unsigned flags)
{
	return flags ? INVALID_VALUE : 0;
}

int cuDeviceGet(int *device, int ordinal)
{
	*device = 0;
	return ordinal ? INVALID_VALUE : 0;
}

int cuDevicePrimaryCtxRetain(struct context **context, int device)
{
	*context = &primary;
	primary.holds++;
	return device ? INVALID_VALUE : 0;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
	primary.holds--;
	return device ? INVALID_VALUE : 0;
}

int cuCtxPushCurrent_v2(struct context *context)
{
	if (context != &primary)
		return INVALID_CONTEXT;
	depth++;
	return 0;
}

int cuCtxPopCurrent_v2(struct context **context)
{
	REQUIRE(depth > 0, "a context was popped that had not been pushed");
	depth--;
	*context = &primary;
	return 0;
}

int cuCtxGetCurrent(struct context **context)
{
	*context = depth ? &primary : NULL;
	return 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t size)
{
	return add_allocation(address, size, false);
}

int cuMemAllocAsync(uint64_t *address, size_t size, struct stream *stream)
{
	return stream ? add_allocation(address, size, true) : INVALID_VALUE;
}

int cuPointerGetAttribute(void *value, int attribute, uint64_t address)
{
	const struct allocation *a = find(address, 1);

	if (a && attribute == ATTRIBUTE_CONTEXT)
		*(struct context **)value = a->pooled ? NULL : &primary;
	else if (a && attribute == ATTRIBUTE_DEVICE_ORDINAL)
		*(int *)value = 0;
	else
		return INVALID_VALUE;
	return 0;
}

int cuStreamCreate(struct stream **stream, unsigned flags)
{
	if (!depth)
		return INVALID_CONTEXT;
	REQUIRE(flags == NON_BLOCKING, "a blocking stream would wait for the application's kernels");
	*stream = allocate(sizeof(**stream));
	primary.streams++;
	return 0;
}

int cuStreamDestroy_v2(struct stream *stream)
{
	free(stream);
	primary.streams--;
	return 0;
}

int cuStreamSynchronize(struct stream *stream)
{
	if (stream->size)
		memcpy(stream->to, stream->from, stream->size);
	stream->size = 0;
	return 0;
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, struct stream *stream)
{
	return enqueue(stream, to, contents(from, size), size);
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, struct stream *stream)
{
	return enqueue(stream, contents(to, size), from, size);
}
