/* Single operations on the endpoint that fabric.c opens. A slot names a context, and a place in the buffers. */
#pragma once

#include "bench.h"

/* How many completions are still to come. transport_idle reads them. */
extern int transmits_pending, receives_pending;

/* Injects the message if it is short enough. */
void post_send(int slot, size_t size, uint64_t tag);

/* Completes when the peer has acknowledged the message. */
void post_acknowledged_send(int slot, size_t size, uint64_t tag);

/* The tag's lowest bit is ignored. */
void post_receive(int slot, size_t size, uint64_t tag);

void post_rma(int slot, size_t size);

/* Waits for every completion. */
void drain(void);
