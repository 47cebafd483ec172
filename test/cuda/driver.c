/*
 * A stand-in for libcuda.so.1 that is strict about what a real one may forgive: the CPU cannot
 * touch its memory, a copy needs the context of its memory and of its stream to be current, and it
 * happens only when that stream is synchronised. A copy on no stream never ends unless SYNC_MEMOPS
 * is set, and a context keeps its handle when it is reset.
 */
#define _GNU_SOURCE
#include "cuda.h"

#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../common/require.h"

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };
enum { NON_BLOCKING = 1, CONTEXT_SYNC_MEMOPS = 0x80 };
enum { ATTRIBUTE_CONTEXT = 1, ATTRIBUTE_SYNC_MEMOPS = 6, ATTRIBUTE_DEVICE_ORDINAL = 9 };

struct stream {
	struct context *context;
	unsigned long long context_id;
	void *to;
	const void *from;
	size_t size;
};

struct allocation {
	uint64_t address;
	size_t size;
	char *contents;
	int file;
	/* NULL for memory from a pool, which any context can use. */
	struct context *context;
	bool is_synchronous;
};

/* What an IPC handle holds. */
struct export {
	pid_t process;
	int file;
	size_t size;
};

static struct context {
	int holds, streams;
	unsigned flags;
	unsigned long long id;
} primary;
static unsigned long long last_id;
static struct allocation allocations[16];
static size_t allocation_count;
/* Entry 0 stands for no context. */
static __thread struct context *stack[8];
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

	if (!a || (a->context && a->context != stack[depth]))
		return NULL;
	return a->contents + (address - a->address);
}

static int map_file(uint64_t *address, size_t size, int file, struct context *context)
{
	char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	REQUIRE(bytes != MAP_FAILED, "cannot map %zu bytes of device memory", size);
	*address = (uintptr_t)mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	allocations[allocation_count++] = (struct allocation){ *address, size, bytes, file, context, false };
	return 0;
}

static int add_allocation(uint64_t *address, size_t size, struct context *context)
{
	int file = memfd_create("device", MFD_CLOEXEC);

	return ftruncate(file, size) ? INVALID_VALUE : map_file(address, size, file, context);
}

static void require_alive(const struct stream *stream)
{
	REQUIRE(stream->context_id == stream->context->id, "a stream was used after its context was reset");
}

static int enqueue(struct stream *stream, void *to, const void *from, size_t size)
{
	REQUIRE(stream, "a copy on the default stream would wait for the application's kernels");
	require_alive(stream);
	if (stream->context != stack[depth])
		return INVALID_CONTEXT;
	if (!to || !from)
		return INVALID_VALUE;
	cuStreamSynchronize(stream);
	*stream = (struct stream){ stream->context, stream->context_id, to, from, size };
	return 0;
}

int stand_in_inits;

int cuInit(unsigned flags)
{
	stand_in_inits++;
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

int cuDevicePrimaryCtxReset_v2(int device)
{
	primary = (struct context){ .holds = primary.holds, .id = ++last_id };
	return device ? INVALID_VALUE : 0;
}

int cuCtxCreate_v2(struct context **context, unsigned flags, int device)
{
	*context = allocate(sizeof(**context));
	(*context)->id = ++last_id;
	return flags || device ? INVALID_VALUE : cuCtxPushCurrent_v2(*context);
}

int cuCtxDestroy_v2(struct context *context)
{
	REQUIRE(!context->streams, "%d streams were left in a context", context->streams);
	free(context);
	return 0;
}

int cuCtxPushCurrent_v2(struct context *context)
{
	if (!context)
		return INVALID_CONTEXT;
	REQUIRE(depth + 1 < (int)(sizeof(stack) / sizeof(*stack)), "contexts are pushed and not popped");
	stack[++depth] = context;
	return 0;
}

int cuCtxPopCurrent_v2(struct context **context)
{
	REQUIRE(depth > 0, "a context was popped that had not been pushed");
	*context = stack[depth--];
	return 0;
}

int cuCtxGetCurrent(struct context **context)
{
	*context = stack[depth];
	return 0;
}

int cuCtxGetId(struct context *context, unsigned long long *id)
{
	*id = context->id;
	return 0;
}

int cuCtxGetFlags(unsigned *flags)
{
	if (depth)
		*flags = stack[depth]->flags;
	return depth ? 0 : INVALID_CONTEXT;
}

int cuCtxSetFlags(unsigned flags)
{
	if (depth)
		stack[depth]->flags = flags;
	return depth ? 0 : INVALID_CONTEXT;
}

int cuMemAlloc_v2(uint64_t *address, size_t size)
{
	return depth ? add_allocation(address, size, stack[depth]) : INVALID_CONTEXT;
}

int cuMemAllocAsync(uint64_t *address, size_t size, struct stream *stream)
{
	return stream ? add_allocation(address, size, NULL) : INVALID_VALUE;
}

int cuIpcGetMemHandle(struct ipc_handle *handle, uint64_t address)
{
	const struct allocation *a = find(address, 1);

	if (!a || !a->context)
		return INVALID_VALUE;
	memcpy(handle, &(struct export){ getpid(), a->file, a->size }, sizeof(struct export));
	return 0;
}

int cuIpcOpenMemHandle_v2(uint64_t *address, struct ipc_handle handle, unsigned flags)
{
	struct export export;
	char path[64];

	memcpy(&export, &handle, sizeof(export));
	if (!depth || export.process == getpid())
		return INVALID_CONTEXT;
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", export.process, export.file);
	return flags > 1 ? INVALID_VALUE : map_file(address, export.size, open(path, O_RDWR), stack[depth]);
}

int cuIpcCloseMemHandle(uint64_t address)
{
	const struct allocation *a = find(address, 1);

	if (!a || a->context != stack[depth])
		return INVALID_VALUE;
	allocations[a - allocations].size = 0;
	return 0;
}

int cuPointerGetAttribute(void *value, int attribute, uint64_t address)
{
	const struct allocation *a = find(address, 1);

	if (a && attribute == ATTRIBUTE_CONTEXT)
		*(struct context **)value = a->context;
	else if (a && attribute == ATTRIBUTE_DEVICE_ORDINAL)
		*(int *)value = 0;
	else
		return INVALID_VALUE;
	return 0;
}

int cuPointerSetAttribute(const void *value, int attribute, uint64_t address)
{
	const struct allocation *a = find(address, 1);

	if (!a || attribute != ATTRIBUTE_SYNC_MEMOPS)
		return INVALID_VALUE;
	if (!a->context)
		return NOT_SUPPORTED;
	allocations[a - allocations].is_synchronous = *(const unsigned *)value;
	return 0;
}

int cuStreamCreate(struct stream **stream, unsigned flags)
{
	if (!depth)
		return INVALID_CONTEXT;
	REQUIRE(flags == NON_BLOCKING, "a blocking stream would wait for the application's kernels");
	*stream = allocate(sizeof(**stream));
	(*stream)->context = stack[depth];
	(*stream)->context_id = stack[depth]->id;
	stack[depth]->streams++;
	return 0;
}

int cuStreamDestroy_v2(struct stream *stream)
{
	require_alive(stream);
	stream->context->streams--;
	free(stream);
	return 0;
}

int cuStreamSynchronize(struct stream *stream)
{
	if (stream->size)
		memcpy(stream->to, stream->from, stream->size);
	stream->size = 0;
	return 0;
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size)
{
	char *bytes = depth ? contents(to, size) : NULL;

	if (bytes && (find(to, size)->is_synchronous || stack[depth]->flags & CONTEXT_SYNC_MEMOPS))
		memcpy(bytes, from, size);
	return bytes ? 0 : INVALID_VALUE;
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, struct stream *stream)
{
	return enqueue(stream, to, contents(from, size), size);
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, struct stream *stream)
{
	return enqueue(stream, contents(to, size), from, size);
}
