/* Test data in which every byte depends on a seed and on its position, so a misplaced packet shows. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "require.h"

static inline uint8_t pattern_byte(uint64_t seed, size_t offset)
{
	uint64_t mixed = ((seed << 32) + offset + 1) * 0x9e3779b97f4a7c15u;

	return ((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9u) >> 56;
}

static inline void pattern_fill(uint8_t *buffer, size_t size, uint64_t seed)
{
	for (size_t i = 0; i < size; i++)
		buffer[i] = pattern_byte(seed, i);
}

static inline void pattern_require(const uint8_t *buffer, size_t size, uint64_t seed, const char *what)
{
	for (size_t i = 0; i < size; i++)
		REQUIRE(buffer[i] == pattern_byte(seed, i), "%s: byte %zu of %zu is wrong", what, i, size);
}
