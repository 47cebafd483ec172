/* server NODE SERVICE: the peer outside the guest. It serves one client; see exchange.h. */
#include "exchange.h"

static enum operation serve(uint8_t *buffer)
{
	TRY(fi_trecv(ep, buffer, REGION_SIZE, NULL, FI_ADDR_UNSPEC, 0, ~0ul, NULL));
	struct fi_cq_tagged_entry request = await(rx_cq);
	uint64_t seed = request.tag / OPERATIONS;
	size_t reply = 0;

	switch (request.tag % OPERATIONS) {
	case HELLO:
		peer = insert_address(av, buffer);
		break;
	case ECHO:
		reply = request.len;
		pattern_require(buffer, reply, seed, "a message from the guest");
		pattern_fill(buffer, reply, seed + 1);
		break;
	case COPY:
		RUN(fi_read(ep, buffer, REGION_SIZE, NULL, peer, 0, SOURCE_KEY, NULL));
		pattern_require(buffer, REGION_SIZE, seed, "the guest's region");
		RUN(fi_write(ep, buffer, REGION_SIZE, NULL, peer, 0, SINK_KEY, NULL));
		break;
	}
	RUN(fi_tsend(ep, buffer, reply, NULL, peer, request.tag, NULL));
	return request.tag % OPERATIONS;
}

int main(int argc, char **argv)
{
	REQUIRE(argc == 3, "usage: server NODE SERVICE");
	uint8_t *buffer = allocate(REGION_SIZE), *region = allocate(REGION_SIZE);

	open_endpoint(argv[1], argv[2], FI_SOURCE);
	struct fid_mr *mr = expose(region, REGION_SIZE, SINK_KEY);

	while (serve(buffer) != BYE)
		continue;
	TRY(fi_close(&mr->fid));
	close_endpoint();
	return 0;
}
