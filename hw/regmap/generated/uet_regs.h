/* The UET device ABI. Generated from hw/regmap by `make regmap`. Do not edit. */
/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef UET_REGS_H
#define UET_REGS_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

/* ---- Overview ---- */

#define UET_IDENTITY 0x31544555u /* The `IDENTITY` register of every UET device: "UET1" in ASCII. */
#define UET_ABI_MAJOR 0x1u /* A driver refuses a device whose major version differs from its own. */
#define UET_ABI_MINOR 0x1u /* Minor versions only add to the ABI. */
#define UET_PAGE_SIZE 0x1000u /* The size of the register page and of each doorbell page. */

/* ---- Registers ---- */

#define UET_CONTEXT_LIMIT 0x3fu /* The most contexts that the register page has room for. */
#define UET_CONTEXT_STATUS_BASE 0x100u /* The offset of the array of context status registers, indexed by context ID. */
#define UET_REG_IDENTITY 0x000u /* "UET1" in ASCII. */
#define UET_REG_ABI_VERSION 0x004u /* The ABI's major version in the high half and minor version in the low half. */
#define UET_REG_CAPABILITIES 0x008u /* Optional features. */
#define UET_REG_STATUS 0x00cu /* The state of the function. */
#define UET_REG_SCRATCH 0x010u /* Any value; the device copies it to SCRATCH_ECHO. */
#define UET_REG_SCRATCH_ECHO 0x014u /* The last value that the device saw in SCRATCH. */
#define UET_REG_RESET_REQUEST 0x018u /* Increment to reset the function. The device destroys every context, sets ADMIN_DOORBELL and ADMIN_DONE to 0, and starts the admin queue at ADMIN_BASE, unless that is 0. */
#define UET_REG_RESET_DONE 0x01cu /* The last RESET_REQUEST that is done. */
#define UET_REG_ADMIN_BASE_LOW 0x020u /* The low half of the admin queue's device address, read at reset. */
#define UET_REG_ADMIN_BASE_HIGH 0x024u /* The high half of the admin queue's device address. */
#define UET_REG_ADMIN_DOORBELL 0x028u /* The running count of admin commands posted. */
#define UET_REG_ADMIN_DONE 0x02cu /* The running count of admin commands answered. */
#define UET_REG_DOORBELL_NOTICE 0x030u /* Names a doorbell in host memory that has just been written: its context in the high half and its number in the low half. A device that polls that memory ignores this. From ABI 1.1. */
#define UET_REG_MAX_CONTEXTS 0x040u /* The most contexts of this function. */
#define UET_REG_MAX_ENDPOINTS 0x044u /* The most endpoints of one context. */
#define UET_REG_MAX_CQS 0x048u /* The most completion queues of one context. */
#define UET_REG_MAX_COUNTERS 0x04cu /* The most counters of one context. */
#define UET_REG_MAX_REGIONS 0x050u /* The most regions of one context. */
#define UET_REG_MAX_JOBS 0x054u /* The most jobs of one endpoint. */
#define UET_REG_DEFAULT_JOB 0x058u /* The job that this function holds without asking. */
#define UET_REG_LINK_MTU 0x060u /* The link's IP MTU in bytes. */
#define UET_REG_LINK_SPEED 0x064u /* The link's speed in Mb/s, or 0 if unknown. */
#define UET_REG_LINK_PAYLOAD 0x068u /* The largest packet payload on this link, which is also the largest datagram. */
#define UET_REG_LINK_IP_0 0x070u /* Bytes 0 to 3 of the IP address (IPv6, or IPv4 mapped into it), byte 0 lowest. */
#define UET_REG_LINK_IP_1 0x074u /* Bytes 4 to 7 of the IP address. */
#define UET_REG_LINK_IP_2 0x078u /* Bytes 8 to 11 of the IP address. */
#define UET_REG_LINK_IP_3 0x07cu /* Bytes 12 to 15 of the IP address. */

/* Optional features of a device. */
#define UET_CAPABILITIES_ENDPOINT_PORTS 0x1u /* An endpoint can have a UDP port of its own. */
#define UET_CAPABILITIES_ACCELERATOR_MEMORY 0x2u /* Segments may lie in accelerator memory. */
#define UET_CAPABILITIES_CRC 0x4u /* Packets carry the CRC trailer. */
#define UET_CAPABILITIES_TSS 0x8u /* Every packet is encrypted and authenticated with TSS, under the key of its job. */
#define UET_CAPABILITIES_SEGMENTATION_OFFLOAD 0x10u /* Sends use UDP segmentation offload. */
#define UET_CAPABILITIES_RECEIVE_OFFLOAD 0x20u /* Receives use UDP receive offload. */
#define UET_CAPABILITIES_MEMORY_TOKENS 0x40u /* Memory can be exported and imported by token. */
#define UET_CAPABILITIES_SHARED_MEMORY 0x80u /* Packets to other NICs of the host may go through shared memory. From ABI 1.1. */
#define UET_CAPABILITIES_ENDPOINT_ROLES 0x100u /* Scalable endpoints and shared receives. From ABI 1.1. */
#define UET_CAPABILITIES_TRAFFIC_CLASSES 0x200u /* Each endpoint has a traffic class of its own. From ABI 1.1. */
#define UET_CAPABILITIES_FREE_NAMES 0x400u /* The placement FREE_NAME. From ABI 1.1. */
#define UET_CAPABILITIES_KEY_COMMANDS 0x800u /* The commands SET_KEY and DELETE_KEY. Without it, any keys are the operator's. From ABI 1.1. */
#define UET_CAPABILITIES_HPC 0x1000u /* UET's HPC profile, with small headers, tagged atomics and single-use regions. From ABI 1.1. */

/* The state of a function. */
#define UET_DEVICE_STATUS_READY 0x1u /* The admin queue is running. */
#define UET_DEVICE_STATUS_FAILED 0x2u /* The function has stopped, and no longer touches host memory. Only a reset revives it. */
#define UET_DEVICE_STATUS_LINK_UP 0x4u /* The link is up. */

/* ---- Statistics ---- */

#define UET_STATISTICS_BASE 0x400u /* The offset of the first count in the register page. */

/* Totals since the device started. */
struct uet_statistics {
	uint64_t tx_packets; /* Packets sent, of every kind. */
	uint64_t tx_bytes; /* Bytes sent on all links, without IP and UDP headers. */
	uint64_t rx_packets; /* Packets received, of every kind. */
	uint64_t rx_bytes; /* Bytes received on all links, without IP and UDP headers. */
	uint64_t tx_batches; /* Sends on a socket or to a ring; one can carry many packets. */
	uint64_t rx_batches; /* Reads from a socket or a ring that returned packets. */
	uint64_t tx_acks; /* Acknowledgements sent. */
	uint64_t tx_nacks; /* Negative acknowledgements sent. */
	uint64_t rx_nacks; /* Negative acknowledgements received. */
	uint64_t resends; /* Packets sent again. */
	uint64_t probes; /* Probes sent. */
	uint64_t timeouts; /* Resend timeouts. */
	uint64_t drop_duplicate; /* Packets dropped because they had arrived before. */
	uint64_t drop_malformed; /* Packets dropped because they could not be parsed or contradict themselves. */
	uint64_t drop_stale; /* Packets dropped because they belong to no open PDC or lie outside its window. */
	uint64_t drop_no_resource; /* Packets dropped or turned back for lack of room. */
	uint64_t drop_crc; /* Packets dropped for a wrong CRC. */
	uint64_t drop_tx; /* Packets that the host would not send. */
	uint64_t refusals; /* Requests refused: wrong job, endpoint, key, range or right, or unmapped memory. */
	uint64_t unexpected; /* Messages that arrived before their receive. */
	uint64_t deferred; /* Unexpected messages of which only the header was kept. */
	uint64_t pdc_failures; /* Packet delivery contexts that failed. */
	uint64_t pdcs_open; /* Packet delivery contexts open now. */
	uint64_t unexpected_bytes; /* Bytes now held for unexpected messages. */
	uint64_t window_bytes; /* The sum of the congestion windows that are in use, as lately sampled. */
	uint64_t udp_tx_bytes; /* The share of `tx_bytes` that went over UDP. This and the rest are 0 before ABI 1.1. */
	uint64_t udp_rx_bytes; /* The share of `rx_bytes` that came over UDP. */
	uint64_t shm_tx_bytes; /* The share of `tx_bytes` that went through shared memory. */
	uint64_t shm_rx_bytes; /* The share of `rx_bytes` that came through shared memory. */
	uint64_t shm_channels; /* Channels to peers through shared memory that are open now. */
	uint64_t rendezvous; /* Sends that left the rest of their bytes for the target to read. */
	uint64_t rail_tx_bytes; /* The share of `tx_bytes` that went over rails, and not between the home addresses. */
	uint64_t rails_up; /* The rails that carry data, over all peers, as lately sampled. */
	uint64_t drop_auth; /* Packets dropped under TSS because they are in clear, or have an unknown key or a wrong tag. */
	uint64_t drop_binding; /* Requests dropped under TSS because they name another job than that of their key. */
};
static_assert(sizeof(struct uet_statistics) == 280, "size");
static_assert(offsetof(struct uet_statistics, tx_bytes) == 8, "offset");
static_assert(offsetof(struct uet_statistics, rx_packets) == 16, "offset");
static_assert(offsetof(struct uet_statistics, rx_bytes) == 24, "offset");
static_assert(offsetof(struct uet_statistics, tx_batches) == 32, "offset");
static_assert(offsetof(struct uet_statistics, rx_batches) == 40, "offset");
static_assert(offsetof(struct uet_statistics, tx_acks) == 48, "offset");
static_assert(offsetof(struct uet_statistics, tx_nacks) == 56, "offset");
static_assert(offsetof(struct uet_statistics, rx_nacks) == 64, "offset");
static_assert(offsetof(struct uet_statistics, resends) == 72, "offset");
static_assert(offsetof(struct uet_statistics, probes) == 80, "offset");
static_assert(offsetof(struct uet_statistics, timeouts) == 88, "offset");
static_assert(offsetof(struct uet_statistics, drop_duplicate) == 96, "offset");
static_assert(offsetof(struct uet_statistics, drop_malformed) == 104, "offset");
static_assert(offsetof(struct uet_statistics, drop_stale) == 112, "offset");
static_assert(offsetof(struct uet_statistics, drop_no_resource) == 120, "offset");
static_assert(offsetof(struct uet_statistics, drop_crc) == 128, "offset");
static_assert(offsetof(struct uet_statistics, drop_tx) == 136, "offset");
static_assert(offsetof(struct uet_statistics, refusals) == 144, "offset");
static_assert(offsetof(struct uet_statistics, unexpected) == 152, "offset");
static_assert(offsetof(struct uet_statistics, deferred) == 160, "offset");
static_assert(offsetof(struct uet_statistics, pdc_failures) == 168, "offset");
static_assert(offsetof(struct uet_statistics, pdcs_open) == 176, "offset");
static_assert(offsetof(struct uet_statistics, unexpected_bytes) == 184, "offset");
static_assert(offsetof(struct uet_statistics, window_bytes) == 192, "offset");
static_assert(offsetof(struct uet_statistics, udp_tx_bytes) == 200, "offset");
static_assert(offsetof(struct uet_statistics, udp_rx_bytes) == 208, "offset");
static_assert(offsetof(struct uet_statistics, shm_tx_bytes) == 216, "offset");
static_assert(offsetof(struct uet_statistics, shm_rx_bytes) == 224, "offset");
static_assert(offsetof(struct uet_statistics, shm_channels) == 232, "offset");
static_assert(offsetof(struct uet_statistics, rendezvous) == 240, "offset");
static_assert(offsetof(struct uet_statistics, rail_tx_bytes) == 248, "offset");
static_assert(offsetof(struct uet_statistics, rails_up) == 256, "offset");
static_assert(offsetof(struct uet_statistics, drop_auth) == 264, "offset");
static_assert(offsetof(struct uet_statistics, drop_binding) == 272, "offset");

/* ---- Addresses ---- */

#define UET_STANDARD_PORT 0x12b9u /* The UDP port of a standard fabric endpoint. */
#define UET_MAX_PID_OR_INDEX 0xfffu /* The largest PIDonFEP and the largest resource index. */
#define UET_FIRST_BLOCK_ENTRIES 0x400u /* Entries in block 0 of an address vector. */
#define UET_MAX_BLOCKS 0x10u /* The most blocks that an address vector can have. */
#define UET_ABSOLUTE_INITIATOR 0x1000000u /* Set in the `initiator` field of a request whose sender uses absolute addressing. */
#define UET_HPC_INITIATOR 0x2000000u /* Set in the same field by a device with the HPC capability. */

/* The state of an address vector entry. */
#define UET_AV_FLAGS_VALID 0x1u /* The entry is in use. */
#define UET_AV_FLAGS_ABSOLUTE 0x2u /* The peer uses absolute addressing. */
#define UET_AV_FLAGS_HPC 0x4u /* The peer has UET's HPC profile: medium headers, rendezvous and tagged atomics. From ABI 1.1. */
#define UET_AV_FLAGS_SMALL_HEADERS 0x8u /* The peer takes small headers. From ABI 1.1. */

/* Classes of operation of which the device holds enough for one peer. The driver posts no more of them until the bit clears, so a slow peer never fills the ring for the others. */
#define UET_PAUSE_SENDS 0x1u /* Messages and tagged messages. */
#define UET_PAUSE_RMA 0x2u /* RMA and atomics. */

/* Where an endpoint is. */
struct uet_endpoint_address {
	uint8_t ip[16]; /* IPv6, or IPv4 mapped into IPv6, in network order. */
	uint16_t port; /* The fabric endpoint's home UDP port. */
	uint16_t pid; /* PIDonFEP, 12 bits. */
	uint16_t index; /* Resource index, 12 bits. */
	uint16_t reserved;
};
static_assert(sizeof(struct uet_endpoint_address) == 24, "size");
static_assert(offsetof(struct uet_endpoint_address, port) == 16, "offset");
static_assert(offsetof(struct uet_endpoint_address, pid) == 18, "offset");
static_assert(offsetof(struct uet_endpoint_address, index) == 20, "offset");
static_assert(offsetof(struct uet_endpoint_address, reserved) == 22, "offset");

/* One peer. The driver finishes writing an entry before a descriptor names it. */
struct uet_av_entry {
	struct uet_endpoint_address address;
	uint32_t job; /* The job that transfers to this peer belong to, or all ones for the endpoint's first. */
	uint16_t generation; /* Changes whenever the entry is reused, so that a stale descriptor reaches nobody. */
	uint8_t flags;
	uint8_t pause; /* Written by the device; the driver only clears it when it reuses the entry. */
};
static_assert(sizeof(struct uet_av_entry) == 32, "size");
static_assert(offsetof(struct uet_av_entry, job) == 24, "offset");
static_assert(offsetof(struct uet_av_entry, generation) == 28, "offset");
static_assert(offsetof(struct uet_av_entry, flags) == 30, "offset");
static_assert(offsetof(struct uet_av_entry, pause) == 31, "offset");

/* Names an address vector entry in a descriptor. */
struct uet_av_ref {
	uint32_t index;
	uint16_t generation; /* Must equal the entry's generation. */
	uint16_t context; /* Added to the entry's resource index, to name a receive context. It needs the ENDPOINT_ROLES capability. */
};
static_assert(sizeof(struct uet_av_ref) == 8, "size");
static_assert(offsetof(struct uet_av_ref, generation) == 4, "offset");
static_assert(offsetof(struct uet_av_ref, context) == 6, "offset");

/* ---- Rings ---- */

#define UET_UNIT 0x40u /* The granule of transmit and receive rings, in bytes. */
#define UET_MIN_UNITS 0x200u /* The fewest units in a transmit or receive ring: room for the longest descriptor. */
#define UET_MAX_ENTRIES 0x100000u /* The most units, or completions, in a ring. */

/* The first unit of a transmit or receive ring, written by the device. */
struct uet_ring_header {
	uint32_t fetched; /* The running count of units fetched. Those units are free again. */
	uint32_t reserved[15];
};
static_assert(sizeof(struct uet_ring_header) == 64, "size");
static_assert(offsetof(struct uet_ring_header, reserved) == 4, "offset");

/* Where a ring is. */
struct uet_ring_spec {
	uint64_t address; /* Device address, aligned to a page. */
	uint32_t entries; /* Units or completions, not counting the header. */
	uint32_t reserved;
};
static_assert(sizeof(struct uet_ring_spec) == 16, "size");
static_assert(offsetof(struct uet_ring_spec, entries) == 8, "offset");
static_assert(offsetof(struct uet_ring_spec, reserved) == 12, "offset");

/* A counter's values, which the device mirrors to host memory, each with one 64-bit store. */
struct uet_counter_values {
	uint64_t successes;
	uint64_t errors;
};
static_assert(sizeof(struct uet_counter_values) == 16, "size");
static_assert(offsetof(struct uet_counter_values, errors) == 8, "offset");

/* ---- Descriptors ---- */

#define UET_MAX_SEGMENTS 0x4u /* The most segments in one descriptor or region. */
#define UET_MAX_INLINE 0x4000u /* The longest inline payload. */

/* Whose memory a segment lies in. */
#define UET_MEMORY_TYPE_HOST 0x0u /* The host's. */
#define UET_MEMORY_TYPE_ACCELERATOR 0x1u /* An accelerator's, which the CPU may be unable to touch. */
#define UET_MEMORY_TYPE_IMPORTED 0x2u /* Another context's: `instance` is the handle of an import, and `address` an offset in it. */

/* What a transmit descriptor asks for. */
#define UET_TX_OPCODE_SEND 0x1u /* A message; on a datagram endpoint, one datagram. */
#define UET_TX_OPCODE_TAGGED_SEND 0x2u /* A tagged message. */
#define UET_TX_OPCODE_WRITE 0x3u /* An RMA write. */
#define UET_TX_OPCODE_READ 0x4u /* An RMA read into the segments. */
#define UET_TX_OPCODE_ATOMIC 0x5u /* An atomic on an array of elements, no longer than an inline payload can be. */
#define UET_TX_OPCODE_FETCH_ATOMIC 0x6u /* An atomic on one element that returns the old value. The body is inline: the operand (for READ too, which ignores it), then the compare value if the operation takes one. */

/* Options of a transmit descriptor. */
#define UET_TX_FLAGS_COMPLETION 0x1u /* Write a completion on success too. A failure always writes one. */
#define UET_TX_FLAGS_INLINE 0x2u /* The body is the payload itself, not a list of segments. */
#define UET_TX_FLAGS_REMOTE_DATA 0x4u /* Deliver `data` in the target's completion. */
#define UET_TX_FLAGS_FENCE 0x8u /* Start this and later operations to the peer only when the earlier ones have ended. */
#define UET_TX_FLAGS_MATCH_COMPLETE 0x10u /* End a send only once a receive has matched it. */
#define UET_TX_FLAGS_INJECT_COMPLETE 0x20u /* Report success once the device holds the inline payload, which makes a later failure a completion with cookie 0. Without it, success means that the target has the data. */
#define UET_TX_FLAGS_UNCOUNTED 0x40u /* Leave the endpoint's counter alone. */
#define UET_TX_FLAGS_TAGGED 0x80u /* An atomic works on the receive that its tag matches, and `remote_address` is an offset in that. It needs the HPC capability. */

/* What a receive descriptor asks for. */
#define UET_RX_OPCODE_RECEIVE 0x1u /* Post a buffer. */
#define UET_RX_OPCODE_PEEK 0x2u /* Report the first unexpected message that matches, or NO_MESSAGE. */
#define UET_RX_OPCODE_CLAIM 0x3u /* Receive the message that a claiming peek reserved under `claim`. */
#define UET_RX_OPCODE_CANCEL 0x4u /* End one unmatched receive or untriggered operation that has this cookie, with CANCELLED. The command itself has no completion. */

/* Options of a receive descriptor. */
#define UET_RX_FLAGS_COMPLETION 0x1u /* Write a completion on success too. */
#define UET_RX_FLAGS_TAGGED 0x2u /* Match tagged messages, not untagged ones. */
#define UET_RX_FLAGS_DIRECTED 0x4u /* Match only messages from `peer`. */
#define UET_RX_FLAGS_MULTI 0x8u /* Pack many messages into the one segment, until less than the endpoint's minimum is left. */
#define UET_RX_FLAGS_RESERVE 0x10u /* With PEEK: reserve the message under `claim`. */
#define UET_RX_FLAGS_DISCARD 0x20u /* With PEEK or CLAIM: drop the message. */
#define UET_RX_FLAGS_UNCOUNTED 0x40u /* Leave the endpoint's counter alone. */

/* A run of memory. */
struct uet_segment {
	uint64_t address; /* Device address. */
	uint64_t length;
	uint32_t memory;
	uint32_t instance; /* Which memory of that type; the bus gives it meaning. Zero for host memory. */
};
static_assert(sizeof(struct uet_segment) == 24, "size");
static_assert(offsetof(struct uet_segment, length) == 8, "offset");
static_assert(offsetof(struct uet_segment, memory) == 16, "offset");
static_assert(offsetof(struct uet_segment, instance) == 20, "offset");

/* Holds an operation back until a counter reaches a threshold. */
struct uet_trigger {
	uint64_t threshold; /* The operation starts once the counter's successes and errors add up to this. Operations start in threshold order, and in posting order within one threshold. */
	uint32_t counter; /* The counter to watch, or 0 to start at once. */
	uint32_t completion_counter; /* If not 0, counts this operation in place of the endpoint's counter. */
};
static_assert(sizeof(struct uet_trigger) == 16, "size");
static_assert(offsetof(struct uet_trigger, counter) == 8, "offset");
static_assert(offsetof(struct uet_trigger, completion_counter) == 12, "offset");

/* One transmit operation. Its body follows at once. */
struct uet_tx_descriptor {
	uint8_t opcode;
	uint8_t segments; /* Segments in the body; 0 with an inline payload. */
	uint16_t flags;
	uint32_t length; /* Bytes to transfer: the inline payload's length, or the sum of the segments' lengths. */
	uint64_t cookie; /* Returned in the completion. */
	struct uet_av_ref peer;
	uint64_t match_bits; /* The tag, or the memory key. */
	uint64_t remote_address; /* The address in the remote region. */
	uint64_t data; /* Remote completion data. */
	struct uet_trigger trigger;
	struct uet_segment result; /* Where a fetching atomic puts the old value. */
	uint8_t atomic_op;
	uint8_t datatype;
	uint16_t reserved[15];
	uint64_t name; /* With a trigger: a name for DROP_TRIGGERED, chosen by the driver. From ABI 1.1. */
};
static_assert(sizeof(struct uet_tx_descriptor) == 128, "size");
static_assert(offsetof(struct uet_tx_descriptor, segments) == 1, "offset");
static_assert(offsetof(struct uet_tx_descriptor, flags) == 2, "offset");
static_assert(offsetof(struct uet_tx_descriptor, length) == 4, "offset");
static_assert(offsetof(struct uet_tx_descriptor, cookie) == 8, "offset");
static_assert(offsetof(struct uet_tx_descriptor, peer) == 16, "offset");
static_assert(offsetof(struct uet_tx_descriptor, match_bits) == 24, "offset");
static_assert(offsetof(struct uet_tx_descriptor, remote_address) == 32, "offset");
static_assert(offsetof(struct uet_tx_descriptor, data) == 40, "offset");
static_assert(offsetof(struct uet_tx_descriptor, trigger) == 48, "offset");
static_assert(offsetof(struct uet_tx_descriptor, result) == 64, "offset");
static_assert(offsetof(struct uet_tx_descriptor, atomic_op) == 88, "offset");
static_assert(offsetof(struct uet_tx_descriptor, datatype) == 89, "offset");
static_assert(offsetof(struct uet_tx_descriptor, reserved) == 90, "offset");
static_assert(offsetof(struct uet_tx_descriptor, name) == 120, "offset");

/* One receive-side command. Its segments follow at once. */
struct uet_rx_descriptor {
	uint8_t opcode;
	uint8_t segments;
	uint16_t flags;
	uint32_t job; /* Match only messages of this job. With all ones: the job of `peer`'s entry, else any. */
	uint64_t cookie; /* Returned in the completion. */
	struct uet_av_ref peer;
	uint64_t tag;
	uint64_t ignore; /* Tag bits that need not match. */
	uint64_t claim; /* The name of a reserved message, chosen by the driver. From ABI 1.1, a RECEIVE with a trigger has its own name here, for DROP_TRIGGERED. */
	struct uet_trigger trigger;
};
static_assert(sizeof(struct uet_rx_descriptor) == 64, "size");
static_assert(offsetof(struct uet_rx_descriptor, segments) == 1, "offset");
static_assert(offsetof(struct uet_rx_descriptor, flags) == 2, "offset");
static_assert(offsetof(struct uet_rx_descriptor, job) == 4, "offset");
static_assert(offsetof(struct uet_rx_descriptor, cookie) == 8, "offset");
static_assert(offsetof(struct uet_rx_descriptor, peer) == 16, "offset");
static_assert(offsetof(struct uet_rx_descriptor, tag) == 24, "offset");
static_assert(offsetof(struct uet_rx_descriptor, ignore) == 32, "offset");
static_assert(offsetof(struct uet_rx_descriptor, claim) == 40, "offset");
static_assert(offsetof(struct uet_rx_descriptor, trigger) == 48, "offset");

/* ---- Completions ---- */


/* What a completion reports. */
#define UET_COMPLETION_KIND_SEND 0x1u /* A message was sent. */
#define UET_COMPLETION_KIND_WRITE 0x2u /* An RMA write ended. */
#define UET_COMPLETION_KIND_READ 0x3u /* An RMA read ended. */
#define UET_COMPLETION_KIND_ATOMIC 0x4u /* A non-fetching atomic ended. */
#define UET_COMPLETION_KIND_FETCH_ATOMIC 0x5u /* A fetching atomic ended. */
#define UET_COMPLETION_KIND_RECEIVE 0x6u /* A message was received, or a receive failed. */
#define UET_COMPLETION_KIND_PEEK 0x7u /* A peek ended, or a claimed message was dropped. `length` is the whole message's. */
#define UET_COMPLETION_KIND_REMOTE_WRITE 0x8u /* A peer's write with remote data landed. The cookie is 0. */
#define UET_COMPLETION_KIND_REMOTE_ATOMIC 0x9u /* A peer's atomic with remote data landed. The cookie is 0. */
#define UET_COMPLETION_KIND_RELEASE 0xau /* A multi-receive buffer was released, and no message's completion could say so. */

/* Details of a completion. */
#define UET_COMPLETION_FLAGS_TAGGED 0x1u /* The message or receive is tagged. */
#define UET_COMPLETION_FLAGS_REMOTE_DATA 0x2u /* `data` is valid. */
#define UET_COMPLETION_FLAGS_MULTI 0x4u /* The buffer is a multi-receive buffer. */
#define UET_COMPLETION_FLAGS_RELEASED 0x8u /* This is the last completion of a multi-receive buffer. */
#define UET_COMPLETION_FLAGS_SOURCE 0x10u /* `source` and `job` are valid. */
#define UET_COMPLETION_FLAGS_ABSOLUTE_SOURCE 0x20u /* `source` uses absolute addressing. */
#define UET_COMPLETION_FLAGS_HPC_SOURCE 0x40u /* `source` has the HPC profile, and takes small headers. From ABI 1.1. */
#define UET_COMPLETION_FLAGS_ATOMIC 0x80u /* A tagged atomic has ended the receive. `length` reaches to its last element. From ABI 1.1. */
#define UET_COMPLETION_FLAGS_TARGET 0x100u /* A transmit operation failed, and `source` and `job` name its target. From ABI 1.1. */
#define UET_COMPLETION_FLAGS_HEARD 0x200u /* `silence_ms` counts from the peer's last packet. From ABI 1.1. */
#define UET_COMPLETION_FLAGS_UNANSWERED 0x400u /* `silence_ms` counts from the opening of a PDC that the peer never answered. From ABI 1.1. */

/* The end of an operation. The device writes `phase` last. */
struct uet_completion {
	uint64_t cookie;
	uint64_t tag;
	uint64_t data; /* Remote completion data. */
	uint64_t address; /* The device address where a received message starts. */
	uint32_t length; /* Bytes transferred. */
	uint32_t overflow; /* Bytes that did not fit the receive buffer. */
	struct uet_endpoint_address source; /* Who sent the message. */
	uint32_t job; /* The sender's job. */
	uint32_t endpoint;
	uint16_t status;
	uint16_t flags;
	uint8_t kind;
	uint8_t return_code; /* With REFUSED, the target's UET return code. */
	uint16_t reserved[21];
	uint32_t silence_ms; /* With HEARD or UNANSWERED, how long the peer had been silent when it was given up. */
	uint32_t phase; /* 1 on the first pass over the ring, 0 on the second, and so on. */
};
static_assert(sizeof(struct uet_completion) == 128, "size");
static_assert(offsetof(struct uet_completion, tag) == 8, "offset");
static_assert(offsetof(struct uet_completion, data) == 16, "offset");
static_assert(offsetof(struct uet_completion, address) == 24, "offset");
static_assert(offsetof(struct uet_completion, length) == 32, "offset");
static_assert(offsetof(struct uet_completion, overflow) == 36, "offset");
static_assert(offsetof(struct uet_completion, source) == 40, "offset");
static_assert(offsetof(struct uet_completion, job) == 64, "offset");
static_assert(offsetof(struct uet_completion, endpoint) == 68, "offset");
static_assert(offsetof(struct uet_completion, status) == 72, "offset");
static_assert(offsetof(struct uet_completion, flags) == 74, "offset");
static_assert(offsetof(struct uet_completion, kind) == 76, "offset");
static_assert(offsetof(struct uet_completion, return_code) == 77, "offset");
static_assert(offsetof(struct uet_completion, reserved) == 78, "offset");
static_assert(offsetof(struct uet_completion, silence_ms) == 120, "offset");
static_assert(offsetof(struct uet_completion, phase) == 124, "offset");

/* ---- Admin queue ---- */

#define UET_ADMIN_SLOTS 0x10u /* Slots in the admin queue. */
#define UET_HOST_DOORBELLS 0x7c00u /* The doorbells that EXTEND_DOORBELLS adds to a context. */

/* What an admin command asks for. */
#define UET_ADMIN_OPCODE_SYNC 0x1u /* Does nothing, after the descriptors posted before it. */
#define UET_ADMIN_OPCODE_TEST_DMA 0x2u /* Self-test: copies host memory to host memory, 4096 bytes at most. */
#define UET_ADMIN_OPCODE_TEST_INTERRUPT 0x3u /* Self-test: raises an interrupt. */
#define UET_ADMIN_OPCODE_CREATE_CONTEXT 0x4u /* Makes a context, which holds no job yet. */
#define UET_ADMIN_OPCODE_DESTROY_CONTEXT 0x5u /* Destroys a context and all that it owns. */
#define UET_ADMIN_OPCODE_HOLD_JOB 0x6u /* Lets the context use a job ID, if the function has been granted it and, under TSS, the device has its key. Holds are counted. */
#define UET_ADMIN_OPCODE_RELEASE_JOB 0x7u /* Undoes one HOLD_JOB. Endpoints and regions that have the job keep it. */
#define UET_ADMIN_OPCODE_CREATE_CQ 0x8u /* Makes a completion queue. */
#define UET_ADMIN_OPCODE_DESTROY_CQ 0x9u /* Destroys a completion queue that no endpoint uses. */
#define UET_ADMIN_OPCODE_CREATE_COUNTER 0xau /* Makes a counter that starts at 0. */
#define UET_ADMIN_OPCODE_DESTROY_COUNTER 0xbu /* Destroys a counter that no endpoint or region uses. Operations that wait on it end as CANCELLED. */
#define UET_ADMIN_OPCODE_UPDATE_COUNTER 0xcu /* Changes a counter, at once or on a trigger. */
#define UET_ADMIN_OPCODE_DROP_TRIGGERED 0xdu /* Drops operations that wait for a trigger, with no completion. NO_MESSAGE if the cookie names none. */
#define UET_ADMIN_OPCODE_CREATE_AV 0xeu /* Makes an address vector with no blocks. */
#define UET_ADMIN_OPCODE_EXTEND_AV 0xfu /* Adds the next block to an address vector. */
#define UET_ADMIN_OPCODE_DESTROY_AV 0x10u /* Destroys an address vector that no endpoint uses. */
#define UET_ADMIN_OPCODE_CREATE_ENDPOINT 0x11u /* Makes an endpoint and gives it an address. Peers cannot reach it until it is enabled. */
#define UET_ADMIN_OPCODE_ADD_ENDPOINT_JOB 0x12u /* Gives an endpoint, before it is enabled, a job that the context holds. The first is the job of transfers that name none. */
#define UET_ADMIN_OPCODE_ENABLE_ENDPOINT 0x13u /* Binds an endpoint that has at least one job, and starts it. From ABI 1.1, it can be given again with counters in places that had none, and nothing else changed. */
#define UET_ADMIN_OPCODE_SET_MULTI_RECV_MINIMUM 0x14u /* Sets the free space below which a multi-receive buffer is released. */
#define UET_ADMIN_OPCODE_DESTROY_ENDPOINT 0x15u /* Destroys an endpoint that no region or endpoint uses. Its operations end with no completion and no longer touch host memory; inline payloads are still delivered. Shared receives that its messages have matched end as CANCELLED. */
#define UET_ADMIN_OPCODE_CREATE_REGION 0x16u /* Opens memory to peers. */
#define UET_ADMIN_OPCODE_BIND_REGION_COUNTER 0x17u /* Sets the counter of a region. */
#define UET_ADMIN_OPCODE_DESTROY_REGION 0x18u /* Revokes a region. Once this is answered, the device no longer touches its memory. */
#define UET_ADMIN_OPCODE_EXPORT_MEMORY 0x19u /* Makes a random token for host memory, which any context of the device can import. */
#define UET_ADMIN_OPCODE_REVOKE_MEMORY 0x1au /* Ends a token. Once this is answered, the device touches its memory for no importer. */
#define UET_ADMIN_OPCODE_IMPORT_MEMORY 0x1bu /* Gives the context a handle for a token's memory, to name in IMPORTED segments. */
#define UET_ADMIN_OPCODE_RELEASE_MEMORY 0x1cu /* Gives up an import. Operations and regions that still name it fault. */
#define UET_ADMIN_OPCODE_STOP_SHARING_MEMORY 0x1du /* Keeps the endpoint's port, and so every endpoint on it, off shared memory for as long as it is open. Nothing is lost. It needs the SHARED_MEMORY capability. */
#define UET_ADMIN_OPCODE_EXTEND_DOORBELLS 0x1eu /* Gives the context, once, HOST_DOORBELLS more doorbells in host memory. Their numbers follow those of its page, and each store to one is followed by one to DOORBELL_NOTICE. From ABI 1.1. */
#define UET_ADMIN_OPCODE_SET_KEY 0x1fu /* Sets or replaces the TSS keys of a job, or of the site. Keys cannot be read back. After a reset they serve only what is left to send, and are then wiped. It needs KEY_COMMANDS. */
#define UET_ADMIN_OPCODE_DELETE_KEY 0x20u /* Wipes the keys of one SET_KEY. The packets of a job that has none are dropped both ways. */

/* The service that an endpoint gives. */
#define UET_ENDPOINT_KIND_RELIABLE 0x0u /* Reliable messages, RMA and atomics. */
#define UET_ENDPOINT_KIND_DATAGRAM 0x1u /* Unreliable datagrams, over UUD. */

/* The part that an endpoint plays. All but WHOLE need the ENDPOINT_ROLES capability. */
#define UET_ENDPOINT_ROLE_WHOLE 0x0u /* It has an address, transmits and receives. */
#define UET_ENDPOINT_ROLE_SCALABLE 0x1u /* It has a run of resource indices, and the jobs, addressing mode and regions of its contexts. No request reaches it. It is enabled before them and destroyed after them. */
#define UET_ENDPOINT_ROLE_TRANSMIT 0x2u /* A context that transmits under its parent's first index. */
#define UET_ENDPOINT_ROLE_RECEIVE 0x3u /* A context that takes the requests for one of its parent's indices. */
#define UET_ENDPOINT_ROLE_SHARED_RECEIVE 0x4u /* Receives that other endpoints' messages match. It has no address and needs no job. Each message is reported and counted by its own endpoint, and all else goes to this one's `rx_cq`. It can be enabled again with other bindings. */

/* How an endpoint gets its address. */
#define UET_PLACEMENT_ANY 0x0u /* The device's own port, the context's PIDonFEP and any free index. */
#define UET_PLACEMENT_NAMED 0x1u /* The device's own port, and the PIDonFEP and index given. */
#define UET_PLACEMENT_OWN_PORT 0x2u /* The port given (any free one for 0), with the PIDonFEP and index given. */
#define UET_PLACEMENT_WILDCARD_PORT 0x3u /* From ABI 1.1, the same on every IP address of the host. The name has the device's own. */
#define UET_PLACEMENT_FREE_NAME 0x4u /* As NAMED, with the index given and any PIDonFEP at which that is free. It needs the FREE_NAMES capability. */

/* The traffic class of an endpoint. The device's operator gives each label its code point. */
#define UET_TRAFFIC_CLASS_DEFAULT 0x0u /* Best effort. */
#define UET_TRAFFIC_CLASS_LOW_LATENCY 0x1u /* Short messages that should not wait. */
#define UET_TRAFFIC_CLASS_BULK_DATA 0x2u /* Long transfers. */
#define UET_TRAFFIC_CLASS_SCAVENGER 0x3u /* Traffic that yields to all other. */
#define UET_TRAFFIC_CLASS_DEDICATED_ACCESS 0x4u /* Traffic to which all other yields, but for network control. */
#define UET_TRAFFIC_CLASS_NETWORK_CONTROL 0x5u /* The management of the fabric. */
#define UET_TRAFFIC_CLASS_CODE_POINT 0x40u /* Code point 0. The next 63 values are the other code points, in order. */

/* Options of an endpoint. */
#define UET_ENDPOINT_FLAGS_ABSOLUTE 0x1u /* Absolute addressing, not relative. */
#define UET_ENDPOINT_FLAGS_ORDER_SENDS 0x2u /* Sends to one peer are matched in the order posted. */
#define UET_ENDPOINT_FLAGS_ORDER_RMA 0x4u /* RMA and atomics to one peer take effect in the order posted. */
#define UET_ENDPOINT_FLAGS_ORDER_ALL 0x8u /* Sends are ordered with RMA and atomics too. Implies the other two. */
#define UET_ENDPOINT_FLAGS_OWN_JOBS_ONLY 0x10u /* Under absolute addressing, take messages only from the endpoint's own jobs. */
#define UET_ENDPOINT_FLAGS_UNORDERED_READ_WRITE 0x20u /* ORDER_RMA need not cover reads and writes. A device before ABI 1.1 ignores this. */

/* What peers may do. */
#define UET_ACCESS_REMOTE_READ 0x1u /* RMA reads, and atomics that fetch. */
#define UET_ACCESS_REMOTE_WRITE 0x2u /* RMA writes, and atomics that change memory. */

/* What the holder of a token may do with its memory. */
#define UET_TOKEN_RIGHTS_SOURCE 0x1u /* Send or write from it. */
#define UET_TOKEN_RIGHTS_DESTINATION 0x2u /* Receive or read into it. */
#define UET_TOKEN_RIGHTS_REMOTE_READ 0x4u /* Open it to peers with REMOTE_READ. */
#define UET_TOKEN_RIGHTS_REMOTE_WRITE 0x8u /* Open it to peers with REMOTE_WRITE. */

/* Which jobs a region admits, of those that reach its endpoint. */
#define UET_JOB_SCOPE_ANY 0x0u /* All of them. */
#define UET_JOB_SCOPE_ONE 0x1u /* The one named. */
#define UET_JOB_SCOPE_ENDPOINT 0x2u /* The endpoint's own jobs. */

/* A change to a counter. */
#define UET_COUNTER_OP_ADD 0x0u /* Add to the successes. */
#define UET_COUNTER_OP_SET 0x1u /* Set the successes. */
#define UET_COUNTER_OP_ADD_ERRORS 0x2u /* Add to the errors. */
#define UET_COUNTER_OP_SET_ERRORS 0x3u /* Set the errors. */

/* What a successful command returns. Fields that do not apply are 0. */
struct uet_reply {
	uint32_t handle; /* The new object. */
	uint16_t doorbells[2]; /* For an endpoint: transmit, receive. For a completion queue: entries read, arm. For a counter: unused, arm. Each starts at 0. */
	struct uet_endpoint_address address; /* A new endpoint's address. That of a context has no port. */
	uint64_t data[2]; /* For an export: its token. For an import: its length in bytes, then 0. */
};
static_assert(sizeof(struct uet_reply) == 48, "size");
static_assert(offsetof(struct uet_reply, doorbells) == 4, "offset");
static_assert(offsetof(struct uet_reply, address) == 8, "offset");
static_assert(offsetof(struct uet_reply, data) == 32, "offset");

/* One command and its answer. */
struct uet_admin_slot {
	uint16_t opcode;
	uint16_t status; /* Written by the device. */
	uint32_t context; /* The context that the command is for; 0 for CREATE_CONTEXT, the self-tests and keys. */
	uint64_t command[25]; /* The command's structure, padded with zeros. */
	struct uet_reply reply; /* Written by the device. */
};
static_assert(sizeof(struct uet_admin_slot) == 256, "size");
static_assert(offsetof(struct uet_admin_slot, status) == 2, "offset");
static_assert(offsetof(struct uet_admin_slot, context) == 4, "offset");
static_assert(offsetof(struct uet_admin_slot, command) == 8, "offset");
static_assert(offsetof(struct uet_admin_slot, reply) == 208, "offset");

/* The counters of an endpoint; 0 where there is none. */
struct uet_endpoint_counters {
	uint32_t send;
	uint32_t receive;
	uint32_t read; /* RMA reads and fetching atomics. */
	uint32_t write; /* RMA writes and other atomics. */
	uint32_t remote_read;
	uint32_t remote_write;
};
static_assert(sizeof(struct uet_endpoint_counters) == 24, "size");
static_assert(offsetof(struct uet_endpoint_counters, receive) == 4, "offset");
static_assert(offsetof(struct uet_endpoint_counters, read) == 8, "offset");
static_assert(offsetof(struct uet_endpoint_counters, write) == 12, "offset");
static_assert(offsetof(struct uet_endpoint_counters, remote_read) == 16, "offset");
static_assert(offsetof(struct uet_endpoint_counters, remote_write) == 20, "offset");

/* Does nothing, after the descriptors posted before it. */
struct uet_synchronize {
	uint32_t reserved;
};
static_assert(sizeof(struct uet_synchronize) == 4, "size");

/* Self-test: copies host memory to host memory, 4096 bytes at most. */
struct uet_test_dma {
	uint64_t source;
	uint64_t destination;
	uint64_t length;
};
static_assert(sizeof(struct uet_test_dma) == 24, "size");
static_assert(offsetof(struct uet_test_dma, destination) == 8, "offset");
static_assert(offsetof(struct uet_test_dma, length) == 16, "offset");

/* Self-test: raises an interrupt. */
struct uet_test_interrupt {
	uint32_t vector;
};
static_assert(sizeof(struct uet_test_interrupt) == 4, "size");

/* Makes a context, which holds no job yet. */
struct uet_create_context {
	uint32_t reserved;
};
static_assert(sizeof(struct uet_create_context) == 4, "size");

/* Destroys a context and all that it owns. */
struct uet_destroy_context {
	uint32_t reserved;
};
static_assert(sizeof(struct uet_destroy_context) == 4, "size");

/* Lets the context use a job ID, if the function has been granted it and, under TSS, the device has its key. Holds are counted. */
struct uet_hold_job {
	uint32_t job;
};
static_assert(sizeof(struct uet_hold_job) == 4, "size");

/* Undoes one HOLD_JOB. Endpoints and regions that have the job keep it. */
struct uet_release_job {
	uint32_t job;
};
static_assert(sizeof(struct uet_release_job) == 4, "size");

/* Makes a completion queue. */
struct uet_create_cq {
	struct uet_ring_spec ring;
	uint32_t vector; /* The interrupt to raise when armed, or 0. */
	uint32_t reserved;
};
static_assert(sizeof(struct uet_create_cq) == 24, "size");
static_assert(offsetof(struct uet_create_cq, vector) == 16, "offset");
static_assert(offsetof(struct uet_create_cq, reserved) == 20, "offset");

/* Destroys a completion queue that no endpoint uses. */
struct uet_destroy_cq {
	uint32_t cq;
};
static_assert(sizeof(struct uet_destroy_cq) == 4, "size");

/* Makes a counter that starts at 0. */
struct uet_create_counter {
	uint64_t address; /* The device address of its CounterValues, aligned to a page. */
	uint32_t vector; /* The interrupt to raise when armed, or 0. */
	uint32_t counts_bytes; /* If not 0, a success adds the operation's length in bytes, not 1. */
};
static_assert(sizeof(struct uet_create_counter) == 16, "size");
static_assert(offsetof(struct uet_create_counter, vector) == 8, "offset");
static_assert(offsetof(struct uet_create_counter, counts_bytes) == 12, "offset");

/* Destroys a counter that no endpoint or region uses. Operations that wait on it end as CANCELLED. */
struct uet_destroy_counter {
	uint32_t counter;
};
static_assert(sizeof(struct uet_destroy_counter) == 4, "size");

/* Changes a counter, at once or on a trigger. */
struct uet_update_counter {
	uint32_t counter;
	uint8_t op;
	uint8_t reserved[3];
	uint64_t value;
	struct uet_trigger trigger;
	uint64_t cookie; /* Names a triggered change for DROP_TRIGGERED. */
};
static_assert(sizeof(struct uet_update_counter) == 40, "size");
static_assert(offsetof(struct uet_update_counter, op) == 4, "offset");
static_assert(offsetof(struct uet_update_counter, reserved) == 5, "offset");
static_assert(offsetof(struct uet_update_counter, value) == 8, "offset");
static_assert(offsetof(struct uet_update_counter, trigger) == 16, "offset");
static_assert(offsetof(struct uet_update_counter, cookie) == 32, "offset");

/* Drops operations that wait for a trigger, with no completion. NO_MESSAGE if the cookie names none. */
struct uet_drop_triggered {
	uint32_t counter; /* The counter that they watch, or 0 for every counter. */
	uint32_t all; /* If not 0, drop them whatever their cookie. */
	uint64_t cookie;
	uint64_t name; /* If not 0, of the transfers with that cookie only those with this name. From ABI 1.1. */
};
static_assert(sizeof(struct uet_drop_triggered) == 24, "size");
static_assert(offsetof(struct uet_drop_triggered, all) == 4, "offset");
static_assert(offsetof(struct uet_drop_triggered, cookie) == 8, "offset");
static_assert(offsetof(struct uet_drop_triggered, name) == 16, "offset");

/* Makes an address vector with no blocks. */
struct uet_create_av {
	uint32_t reserved;
};
static_assert(sizeof(struct uet_create_av) == 4, "size");

/* Adds the next block to an address vector. */
struct uet_extend_av {
	uint32_t av;
	uint32_t reserved;
	uint64_t address; /* The block's device address, aligned to a page. */
};
static_assert(sizeof(struct uet_extend_av) == 16, "size");
static_assert(offsetof(struct uet_extend_av, reserved) == 4, "offset");
static_assert(offsetof(struct uet_extend_av, address) == 8, "offset");

/* Destroys an address vector that no endpoint uses. */
struct uet_destroy_av {
	uint32_t av;
};
static_assert(sizeof(struct uet_destroy_av) == 4, "size");

/* Makes an endpoint and gives it an address. Peers cannot reach it until it is enabled. */
struct uet_create_endpoint {
	struct uet_ring_spec tx;
	struct uet_ring_spec rx;
	uint8_t kind;
	uint8_t placement;
	uint16_t port;
	uint16_t pid;
	uint16_t index; /* For a RECEIVE context, counted from its parent's first index. */
	uint32_t parent; /* The SCALABLE endpoint of a context, which takes the place of a placement. From ABI 1.1. */
	uint16_t indices; /* How many indices a SCALABLE endpoint has. From ABI 1.1. */
	uint8_t role; /* From ABI 1.1. */
	uint8_t reserved;
};
static_assert(sizeof(struct uet_create_endpoint) == 48, "size");
static_assert(offsetof(struct uet_create_endpoint, rx) == 16, "offset");
static_assert(offsetof(struct uet_create_endpoint, kind) == 32, "offset");
static_assert(offsetof(struct uet_create_endpoint, placement) == 33, "offset");
static_assert(offsetof(struct uet_create_endpoint, port) == 34, "offset");
static_assert(offsetof(struct uet_create_endpoint, pid) == 36, "offset");
static_assert(offsetof(struct uet_create_endpoint, index) == 38, "offset");
static_assert(offsetof(struct uet_create_endpoint, parent) == 40, "offset");
static_assert(offsetof(struct uet_create_endpoint, indices) == 44, "offset");
static_assert(offsetof(struct uet_create_endpoint, role) == 46, "offset");
static_assert(offsetof(struct uet_create_endpoint, reserved) == 47, "offset");

/* Gives an endpoint, before it is enabled, a job that the context holds. The first is the job of transfers that name none. */
struct uet_add_endpoint_job {
	uint32_t endpoint;
	uint32_t job;
};
static_assert(sizeof(struct uet_add_endpoint_job) == 8, "size");
static_assert(offsetof(struct uet_add_endpoint_job, job) == 4, "offset");

/* Binds an endpoint that has at least one job, and starts it. From ABI 1.1, it can be given again with counters in places that had none, and nothing else changed. */
struct uet_enable_endpoint {
	uint32_t endpoint;
	uint32_t av;
	uint32_t tx_cq; /* Where transmit completions go, or 0 to drop them. */
	uint32_t rx_cq; /* Where receive and remote completions go, or 0 to drop them. */
	struct uet_endpoint_counters counters;
	uint32_t flags;
	uint8_t access; /* What peers may do through this endpoint, as far as each region allows. */
	uint8_t traffic_class; /* That of its requests. Any but DEFAULT needs the TRAFFIC_CLASSES capability. A code point that marks trimmed packets is a BAD_FIELD. */
	uint8_t reserved[2];
	uint32_t shared_receive; /* The SHARED_RECEIVE endpoint whose receives its messages match, or 0. From ABI 1.1. */
};
static_assert(sizeof(struct uet_enable_endpoint) == 52, "size");
static_assert(offsetof(struct uet_enable_endpoint, av) == 4, "offset");
static_assert(offsetof(struct uet_enable_endpoint, tx_cq) == 8, "offset");
static_assert(offsetof(struct uet_enable_endpoint, rx_cq) == 12, "offset");
static_assert(offsetof(struct uet_enable_endpoint, counters) == 16, "offset");
static_assert(offsetof(struct uet_enable_endpoint, flags) == 40, "offset");
static_assert(offsetof(struct uet_enable_endpoint, access) == 44, "offset");
static_assert(offsetof(struct uet_enable_endpoint, traffic_class) == 45, "offset");
static_assert(offsetof(struct uet_enable_endpoint, reserved) == 46, "offset");
static_assert(offsetof(struct uet_enable_endpoint, shared_receive) == 48, "offset");

/* Sets the free space below which a multi-receive buffer is released. */
struct uet_set_multi_recv_minimum {
	uint32_t endpoint;
	uint32_t reserved;
	uint64_t minimum;
};
static_assert(sizeof(struct uet_set_multi_recv_minimum) == 16, "size");
static_assert(offsetof(struct uet_set_multi_recv_minimum, reserved) == 4, "offset");
static_assert(offsetof(struct uet_set_multi_recv_minimum, minimum) == 8, "offset");

/* Destroys an endpoint that no region or endpoint uses. Its operations end with no completion and no longer touch host memory; inline payloads are still delivered. Shared receives that its messages have matched end as CANCELLED. */
struct uet_destroy_endpoint {
	uint32_t endpoint;
};
static_assert(sizeof(struct uet_destroy_endpoint) == 4, "size");

/* Opens memory to peers. */
struct uet_create_region {
	uint64_t key;
	uint64_t base; /* The remote address of the first byte. */
	uint32_t endpoint; /* The enabled endpoint that peers reach it through, or 0 for every one of the context. */
	uint32_t job; /* With scope ONE, a job that the context holds. */
	uint32_t counter; /* Counts accesses, or 0. */
	uint8_t access;
	uint8_t counted; /* The accesses that `counter` counts. */
	uint8_t scope;
	uint8_t segment_count;
	struct uet_segment segments[4];
	uint8_t single_use; /* If not 0, the first access that passes every check is the last. It needs the HPC capability, and a key that is not idempotent-safe. */
	uint8_t reserved[7];
};
static_assert(sizeof(struct uet_create_region) == 136, "size");
static_assert(offsetof(struct uet_create_region, base) == 8, "offset");
static_assert(offsetof(struct uet_create_region, endpoint) == 16, "offset");
static_assert(offsetof(struct uet_create_region, job) == 20, "offset");
static_assert(offsetof(struct uet_create_region, counter) == 24, "offset");
static_assert(offsetof(struct uet_create_region, access) == 28, "offset");
static_assert(offsetof(struct uet_create_region, counted) == 29, "offset");
static_assert(offsetof(struct uet_create_region, scope) == 30, "offset");
static_assert(offsetof(struct uet_create_region, segment_count) == 31, "offset");
static_assert(offsetof(struct uet_create_region, segments) == 32, "offset");
static_assert(offsetof(struct uet_create_region, single_use) == 128, "offset");
static_assert(offsetof(struct uet_create_region, reserved) == 129, "offset");

/* Sets the counter of a region. */
struct uet_bind_region_counter {
	uint32_t region;
	uint32_t counter;
	uint8_t counted;
	uint8_t reserved[3];
};
static_assert(sizeof(struct uet_bind_region_counter) == 12, "size");
static_assert(offsetof(struct uet_bind_region_counter, counter) == 4, "offset");
static_assert(offsetof(struct uet_bind_region_counter, counted) == 8, "offset");
static_assert(offsetof(struct uet_bind_region_counter, reserved) == 9, "offset");

/* Revokes a region. Once this is answered, the device no longer touches its memory. */
struct uet_destroy_region {
	uint32_t region;
};
static_assert(sizeof(struct uet_destroy_region) == 4, "size");

/* Makes a random token for host memory, which any context of the device can import. */
struct uet_export_memory {
	uint8_t rights;
	uint8_t segment_count;
	uint16_t reserved[3];
	struct uet_segment segments[4];
};
static_assert(sizeof(struct uet_export_memory) == 104, "size");
static_assert(offsetof(struct uet_export_memory, segment_count) == 1, "offset");
static_assert(offsetof(struct uet_export_memory, reserved) == 2, "offset");
static_assert(offsetof(struct uet_export_memory, segments) == 8, "offset");

/* Ends a token. Once this is answered, the device touches its memory for no importer. */
struct uet_revoke_memory {
	uint32_t exported;
};
static_assert(sizeof(struct uet_revoke_memory) == 4, "size");

/* Gives the context a handle for a token's memory, to name in IMPORTED segments. */
struct uet_import_memory {
	uint64_t token[2];
	uint8_t rights; /* No more than the token has. */
	uint8_t reserved[7];
};
static_assert(sizeof(struct uet_import_memory) == 24, "size");
static_assert(offsetof(struct uet_import_memory, rights) == 16, "offset");
static_assert(offsetof(struct uet_import_memory, reserved) == 17, "offset");

/* Gives up an import. Operations and regions that still name it fault. */
struct uet_release_memory {
	uint32_t import;
};
static_assert(sizeof(struct uet_release_memory) == 4, "size");

/* Keeps the endpoint's port, and so every endpoint on it, off shared memory for as long as it is open. Nothing is lost. It needs the SHARED_MEMORY capability. */
struct uet_stop_sharing_memory {
	uint32_t endpoint;
};
static_assert(sizeof(struct uet_stop_sharing_memory) == 4, "size");

/* Gives the context, once, HOST_DOORBELLS more doorbells in host memory. Their numbers follow those of its page, and each store to one is followed by one to DOORBELL_NOTICE. From ABI 1.1. */
struct uet_extend_doorbells {
	uint64_t address; /* The device address of their words, aligned to a page. */
};
static_assert(sizeof(struct uet_extend_doorbells) == 8, "size");

/* Sets or replaces the TSS keys of a job, or of the site. Keys cannot be read back. After a reset they serve only what is left to send, and are then wiped. It needs KEY_COMMANDS. */
struct uet_set_key {
	uint32_t job; /* 0xFFFFFFFF for the site key, from which a job that has none derives its own. */
	uint8_t an; /* The association number of `key`: 0 or 1. */
	uint8_t has_other; /* 1 if packets with the other association number are accepted too. */
	uint8_t reserved[2];
	uint8_t key[32]; /* Packets are sent with this one. */
	uint8_t other_key[32];
};
static_assert(sizeof(struct uet_set_key) == 72, "size");
static_assert(offsetof(struct uet_set_key, an) == 4, "offset");
static_assert(offsetof(struct uet_set_key, has_other) == 5, "offset");
static_assert(offsetof(struct uet_set_key, reserved) == 6, "offset");
static_assert(offsetof(struct uet_set_key, key) == 8, "offset");
static_assert(offsetof(struct uet_set_key, other_key) == 40, "offset");

/* Wipes the keys of one SET_KEY. The packets of a job that has none are dropped both ways. */
struct uet_delete_key {
	uint32_t job;
};
static_assert(sizeof(struct uet_delete_key) == 4, "size");

/* ---- Atomics ---- */

#define UET_MAX_ELEMENT 0x20u /* The largest element. */
#define UET_MAX_COMPARE_ELEMENT 0x10u /* The largest element that UET's compare-and-swap header can carry. */

/* What an atomic does to each target element. */
#define UET_ATOMIC_OP_MIN 0x0u /* The smaller of target and operand. */
#define UET_ATOMIC_OP_MAX 0x1u /* The larger of target and operand. */
#define UET_ATOMIC_OP_SUM 0x2u /* Target plus operand. */
#define UET_ATOMIC_OP_DIFF 0x3u /* Target minus operand. */
#define UET_ATOMIC_OP_PROD 0x4u /* Target times operand. */
#define UET_ATOMIC_OP_LOR 0x5u /* Logical or. */
#define UET_ATOMIC_OP_LAND 0x6u /* Logical and. */
#define UET_ATOMIC_OP_BOR 0x7u /* Bitwise or. */
#define UET_ATOMIC_OP_BAND 0x8u /* Bitwise and. */
#define UET_ATOMIC_OP_LXOR 0x9u /* Logical exclusive or. */
#define UET_ATOMIC_OP_BXOR 0xau /* Bitwise exclusive or. */
#define UET_ATOMIC_OP_READ 0xbu /* Leaves the target as it is. */
#define UET_ATOMIC_OP_WRITE 0xcu /* Replaces the target. */
#define UET_ATOMIC_OP_CSWAP 0xdu /* Replaces the target if the compare value equals it. */
#define UET_ATOMIC_OP_CSWAP_NE 0xeu /* Replaces the target if the compare value differs from it. */
#define UET_ATOMIC_OP_CSWAP_LE 0xfu /* Replaces the target if the compare value is at most the target. */
#define UET_ATOMIC_OP_CSWAP_LT 0x10u /* Replaces the target if the compare value is less than the target. */
#define UET_ATOMIC_OP_CSWAP_GE 0x11u /* Replaces the target if the compare value is at least the target. */
#define UET_ATOMIC_OP_CSWAP_GT 0x12u /* Replaces the target if the compare value is greater than the target. */
#define UET_ATOMIC_OP_MSWAP 0x13u /* Replaces the bits that are set in the compare value. */

/* The type of an atomic's elements. */
#define UET_DATATYPE_I8 0x0u /* Signed, 8 bits. */
#define UET_DATATYPE_U8 0x1u /* Unsigned, 8 bits. */
#define UET_DATATYPE_I16 0x2u /* Signed, 16 bits. */
#define UET_DATATYPE_U16 0x3u /* Unsigned, 16 bits. */
#define UET_DATATYPE_I32 0x4u /* Signed, 32 bits. */
#define UET_DATATYPE_U32 0x5u /* Unsigned, 32 bits. */
#define UET_DATATYPE_I64 0x6u /* Signed, 64 bits. */
#define UET_DATATYPE_U64 0x7u /* Unsigned, 64 bits. */
#define UET_DATATYPE_I128 0x8u /* Signed, 128 bits. */
#define UET_DATATYPE_U128 0x9u /* Unsigned, 128 bits. */
#define UET_DATATYPE_FLOAT 0xau /* IEEE 754 binary32. */
#define UET_DATATYPE_DOUBLE 0xbu /* IEEE 754 binary64. */
#define UET_DATATYPE_FLOAT_COMPLEX 0xcu /* Two binary32: real, imaginary. */
#define UET_DATATYPE_DOUBLE_COMPLEX 0xdu /* Two binary64: real, imaginary. */
#define UET_DATATYPE_LONG_DOUBLE 0xeu /* The C `long double` of the host, in 16 bytes. */
#define UET_DATATYPE_LONG_DOUBLE_COMPLEX 0xfu /* Two `long double`: real, imaginary. */
#define UET_DATATYPE_BF16 0x10u /* bfloat16. */
#define UET_DATATYPE_FP16 0x11u /* IEEE 754 binary16. */

/* ---- Status codes ---- */


/* The result of an admin command or an operation, or the reason why a context stopped. */
#define UET_STATUS_OK 0x0u /* success */
#define UET_STATUS_BAD_OPCODE 0x1u /* the device does not know this command or opcode */
#define UET_STATUS_BAD_HANDLE 0x2u /* a handle names no object of this context */
#define UET_STATUS_BAD_FIELD 0x3u /* a field of the command or descriptor is out of range */
#define UET_STATUS_BAD_RING 0x4u /* the device cannot reach a ring or table at that address */
#define UET_STATUS_BAD_DOORBELL 0x5u /* a doorbell holds an index outside its ring */
#define UET_STATUS_BAD_STATE 0x6u /* the object is in the wrong state for this command */
#define UET_STATUS_BUSY 0x7u /* other objects still use this one */
#define UET_STATUS_LIMIT 0x8u /* a limit of the device or of this client has been reached */
#define UET_STATUS_UNSUPPORTED 0x9u /* the device does not offer this feature */
#define UET_STATUS_JOB_DENIED 0xau /* the job ID has not been granted to this process, or has been taken back */
#define UET_STATUS_KEY_IN_USE 0xbu /* another region already has this key */
#define UET_STATUS_KEY_REJECTED 0xcu /* the key has reserved bits set, or bits that forbid this use */
#define UET_STATUS_ADDRESS_IN_USE 0xdu /* the port, or the PIDonFEP and index, are in use */
#define UET_STATUS_ADDRESS_UNAVAILABLE 0xeu /* the device cannot use that local address */
#define UET_STATUS_DEVICE_FAILED 0xfu /* the device has stopped or gone away */
#define UET_STATUS_BAD_TOKEN 0x10u /* the token is not one of this NIC's, or has been revoked, or its owner has gone */
#define UET_STATUS_TOKEN_RIGHTS 0x11u /* the token does not give these rights */
#define UET_STATUS_NO_DOORBELL 0x12u /* the context has no doorbell left */
#define UET_STATUS_NO_KEY 0x13u /* the device protects its packets with TSS, and has no key for this job */
#define UET_STATUS_NO_MEMORY 0x1eu /* the device is short of memory */
#define UET_STATUS_NO_FREE_PORT 0x1fu /* every port that the device may choose is in use; FI_UET_PORTS may be too narrow */
#define UET_STATUS_CANCELLED 0x20u /* the operation was cancelled */
#define UET_STATUS_TRUNCATED 0x21u /* the message is longer than the receive buffer */
#define UET_STATUS_NO_MESSAGE 0x22u /* no matching message has arrived */
#define UET_STATUS_REFUSED 0x23u /* the target refused the request */
#define UET_STATUS_TIMED_OUT 0x24u /* the peer was silent for the whole timeout */
#define UET_STATUS_PORT_CLOSED 0x25u /* the peer's host reports that its port is closed */
#define UET_STATUS_UNREACHABLE 0x26u /* there is no route to the peer */
#define UET_STATUS_PEER_RESET 0x27u /* the peer closed or restarted, and may or may not have run the operation */
#define UET_STATUS_PATH_MTU 0x28u /* the packet is larger than the path MTU */
#define UET_STATUS_LOCAL_FAULT 0x29u /* a local buffer is unmapped or protected, or its token has ended */
#define UET_STATUS_SENDER_ABORTED 0x2au /* the sender gave the message up */
#define UET_STATUS_BAD_PEER 0x2bu /* the address vector has no such entry */
#define UET_STATUS_PROTECTION_MISMATCH 0x2cu /* the peer has another protection setting: only one end puts a CRC on its packets */
#define UET_STATUS_CONGESTION_MISMATCH 0x2du /* the peer has another congestion control setting */

/* UET return codes that come with REFUSED. */
#define UET_REFUSAL_BAD_GENERATION 0x2u /* the target's resource index has another generation */
#define UET_REFUSAL_DISABLED 0x3u /* the target's resource index is disabled */
#define UET_REFUSAL_DISABLED_GEN 0x4u /* the target's resource index is disabled until its next generation */
#define UET_REFUSAL_NO_MATCH 0x5u /* the target no longer holds the message */
#define UET_REFUSAL_UNSUPPORTED_OP 0x6u /* the target does not support the operation */
#define UET_REFUSAL_UNSUPPORTED_SIZE 0x7u /* the target does not support the size */
#define UET_REFUSAL_AT_INVALID 0x8u /* the target's memory is unmapped or protected, or its token has ended */
#define UET_REFUSAL_AT_PERM 0x9u /* the target's memory is mapped without that right */
#define UET_REFUSAL_AT_ATS_ERROR 0xau /* the target's address translation service failed */
#define UET_REFUSAL_AT_NO_TRANS 0xbu /* the target has no translation for the address */
#define UET_REFUSAL_AT_OUT_OF_RANGE 0xcu /* the address lies outside what the target can translate */
#define UET_REFUSAL_HOST_POISONED 0xdu /* the target's memory is poisoned */
#define UET_REFUSAL_HOST_UNSUCCESS_CMPL 0xeu /* the target's host did not complete the access */
#define UET_REFUSAL_AMO_UNSUPPORTED_OP 0xfu /* the target does not support the atomic operation */
#define UET_REFUSAL_AMO_UNSUPPORTED_DT 0x10u /* the target does not support the atomic datatype */
#define UET_REFUSAL_AMO_UNSUPPORTED_SIZE 0x11u /* the atomic's length is not a whole number of elements */
#define UET_REFUSAL_AMO_UNALIGNED 0x12u /* the atomic's target is misaligned */
#define UET_REFUSAL_AMO_FP_NAN 0x13u /* the atomic met a floating-point NaN */
#define UET_REFUSAL_AMO_FP_UNDERFLOW 0x14u /* the atomic's floating-point result underflowed */
#define UET_REFUSAL_AMO_FP_OVERFLOW 0x15u /* the atomic's floating-point result overflowed */
#define UET_REFUSAL_AMO_FP_INEXACT 0x16u /* the atomic's floating-point result is inexact */
#define UET_REFUSAL_PERM_VIOLATION 0x17u /* the target endpoint does not admit this job */
#define UET_REFUSAL_OP_VIOLATION 0x18u /* the region or endpoint lacks the access right */
#define UET_REFUSAL_BAD_INDEX 0x19u /* the target has no endpoint with this index in this job and addressing mode */
#define UET_REFUSAL_BAD_PID 0x1au /* the target has no process with this PIDonFEP in this job and addressing mode */
#define UET_REFUSAL_BAD_JOB_ID 0x1bu /* the target does not know this job ID */
#define UET_REFUSAL_BAD_MKEY 0x1cu /* the key names no region that this job can reach on that endpoint */
#define UET_REFUSAL_BAD_ADDR 0x1du /* the range lies outside the region */
#define UET_REFUSAL_CANCELLED 0x1eu /* the target closed its endpoint during the transfer */
#define UET_REFUSAL_UNDELIVERABLE 0x1fu /* the target could not deliver the request */
#define UET_REFUSAL_UNCOR 0x20u /* the target met an uncorrectable error, or its answer made no sense */
#define UET_REFUSAL_UNCOR_TRNSNT 0x21u /* the target met an uncorrectable error that may pass */
#define UET_REFUSAL_TOO_LONG 0x22u /* the message is longer than the target's receive buffer */
#define UET_REFUSAL_INITIATOR_ERROR 0x23u /* the request was marked as in error by its own sender */
#define UET_REFUSAL_DROPPED 0x24u /* the target dropped the request */

#endif
