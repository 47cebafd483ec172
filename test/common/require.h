/* Checks that end a test program with a message. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition, ...) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "%s:%d: ", __FILE__, __LINE__); \
			fprintf(stderr, __VA_ARGS__); \
			fputc('\n', stderr); \
			exit(1); \
		} \
	} while (0)

/* Zeroed memory. */
static inline void *allocate(size_t size)
{
	void *memory = calloc(1, size ? size : 1);

	REQUIRE(memory, "no memory for %zu bytes", size);
	return memory;
}
