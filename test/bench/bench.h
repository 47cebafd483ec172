/* Between the timing loop (main.c or away.c) and a way of moving bytes (fabric.c or socket.c). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include "../common/require.h"

enum test {
	PINGPONG, /* One message each way per round. */
	STREAM, /* A window of messages from the client, then an empty answer. */
	WRITE, /* A window of RMA operations from both sides at once, then an empty ping-pong. */
	READ,
};

enum { MAX_WINDOW = 64 };

struct bench {
	enum test test;
	bool client;
	int side;
	/* A provider's name, or for the bare socket this host's address. */
	const char *via;
	/* Each holds one slot for every message of a window. */
	uint8_t *outgoing, *incoming;
	size_t capacity;
};

void transport_open(const struct bench *bench);

/* The client says whether a round is the last; both sides return what it said. */
bool transport_round(size_t size, int window, bool last);

/* Keeps the transport going while this side waits for the other. */
void transport_idle(void);

void transport_close(void);

static inline double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Page-aligned and already touched, so that no timed round takes a page fault. */
static inline uint8_t *resident(size_t size)
{
	void *memory;

	REQUIRE(!posix_memalign(&memory, 4096, size), "no memory for %zu bytes", size);
	return memset(memory, 1, size);
}

/* Present only where heap.c is linked in. */
uint64_t heap_allocations(void) __attribute__((weak));
