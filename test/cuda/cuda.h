/* The part of the CUDA driver's interface that the provider and its test use. 0 means success. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "../common/require.h"

#define CUDA(call) \
	do { \
		int result_ = (call); \
		REQUIRE(result_ == 0, "%s returned %d", #call, result_); \
	} while (0)

struct context;
struct stream;
struct ipc_handle {
	char opaque[64];
};

int cuInit(unsigned flags);
int cuDeviceGet(int *device, int ordinal);
int cuDevicePrimaryCtxRetain(struct context **context, int device);
int cuDevicePrimaryCtxRelease_v2(int device);
int cuDevicePrimaryCtxReset_v2(int device);
int cuCtxCreate_v2(struct context **context, unsigned flags, int device);
int cuCtxDestroy_v2(struct context *context);
int cuCtxPushCurrent_v2(struct context *context);
int cuCtxPopCurrent_v2(struct context **context);
int cuCtxGetCurrent(struct context **context);
int cuCtxGetId(struct context *context, unsigned long long *id);
int cuCtxGetFlags(unsigned *flags);
int cuCtxSetFlags(unsigned flags);
int cuMemAlloc_v2(uint64_t *address, size_t size);
int cuMemAllocAsync(uint64_t *address, size_t size, struct stream *stream);
int cuIpcGetMemHandle(struct ipc_handle *handle, uint64_t address);
int cuIpcOpenMemHandle_v2(uint64_t *address, struct ipc_handle handle, unsigned flags);
int cuIpcCloseMemHandle(uint64_t address);
int cuPointerGetAttribute(void *value, int attribute, uint64_t address);
int cuPointerSetAttribute(const void *value, int attribute, uint64_t address);
int cuStreamCreate(struct stream **stream, unsigned flags);
int cuStreamDestroy_v2(struct stream *stream);
int cuStreamSynchronize(struct stream *stream);
int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size);
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, struct stream *stream);
int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, struct stream *stream);

/* Only the stand-in has this. */
__attribute__((weak)) extern int stand_in_inits;
