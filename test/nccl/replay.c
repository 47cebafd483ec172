/*
 * Makes the libfabric calls that aws-ofi-nccl 1.21 makes, with its hints, and checks the data.
 * The client sends and the server receives.
 */
#include "../common/pattern.h"
#include "plugin.h"

static const size_t SIZES[] = { 0, 1, 64, 4096, 8192, 8193, 100000, 1 << 20, LARGEST };

/* The plugin asks for device memory at APIs 1.20 and 1.18, then settles for host memory. */
static void find_provider(const struct protocol *protocol)
{
	static const int minors[] = { 20, 18, 6 };

	for (int i = 0; i < 3 && !plugin.info; i++) {
		struct fi_info *hints = protocol->hints(minors[i] >= 18);

		if (hints && !fi_getinfo(FI_VERSION(1, minors[i]), NULL, NULL, 0, hints, &plugin.info))
			printf("provider=%s api=1.%d hmem=%d mr_endpoint=%d\n", plugin.info->fabric_attr->prov_name,
			       minors[i], !!(plugin.info->caps & FI_HMEM),
			       !!(plugin.info->domain_attr->mr_mode & FI_MR_ENDPOINT));
		fi_freeinfo(hints);
	}
	REQUIRE(plugin.info, "no provider fits the hints of the %s protocol", protocol->name);
}

static void transfer(const struct protocol *protocol, uint8_t *buffers[IN_FLIGHT], size_t size, uint64_t seed)
{
	for (int i = 0; i < IN_FLIGHT && plugin.sender; i++)
		pattern_fill(buffers[i], size, seed + i);
	protocol->transfer(buffers, size);
	for (int i = 0; i < IN_FLIGHT && !plugin.sender; i++)
		pattern_require(buffers[i], size, seed + i, protocol->name);
}

int main(int argc, char **argv)
{
	const struct protocol *protocol;
	uint8_t *buffers[IN_FLIGHT];
	uint64_t seed = 0;
	size_t total = 0;

	REQUIRE(argc == 3 && (!strcmp(argv[1], RDMA.name) || !strcmp(argv[1], SENDRECV.name)),
		"usage: SENDRECV|RDMA client|server");
	protocol = strcmp(argv[1], RDMA.name) ? &SENDRECV : &RDMA;
	plugin.sender = role_is_client(argv[2]);
	plugin.side = side_open(plugin.sender);
	for (int i = 0; i < IN_FLIGHT; i++)
		buffers[i] = allocate(LARGEST);

	find_provider(protocol);
	protocol->open(buffers);
	for (size_t i = 0; i < sizeof(SIZES) / sizeof(*SIZES); i++) {
		for (int repeat = 0; repeat < 2; repeat++) {
			transfer(protocol, buffers, SIZES[i], seed += IN_FLIGHT);
			total += IN_FLIGHT * SIZES[i];
			/* NCCL reuses a buffer only once its reader is done with it. */
			side_barrier(plugin.side, progress);
		}
	}
	protocol->close();
	printf("verified %zu bytes\n", total);

	fi_freeinfo(plugin.info);
	for (int i = 0; i < IN_FLIGHT; i++)
		free(buffers[i]);
	return 0;
}
