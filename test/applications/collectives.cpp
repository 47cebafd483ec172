// oneCCL's collectives on CPUs, with every element checked. Usage: collectives RANK SIZE
//
// Rank 0 leaves the address of its key-value store in a file, which the others wait for.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <oneapi/ccl.hpp>
#include <vector>

// The static library expects these of Intel's compiler and profiler.
extern "C" {
void *_intel_fast_memcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size); }
void *_intel_fast_memset(void *to, int value, size_t size) { return memset(to, value, size); }
void *__itt_domain_create_ptr__3_0, *__itt_event_create_ptr__3_0, *__itt_event_end_ptr__3_0,
	*__itt_event_start_ptr__3_0, *__itt_metadata_add_ptr__3_0, *__itt_string_handle_create_ptr__3_0,
	*__itt_task_begin_ptr__3_0, *__itt_task_end_ptr__3_0, *__itt_thread_set_name_ptr__3_0;
}

using Numbers = std::vector<int64_t>;

// What a rank contributes at a position.
static int64_t value(int64_t rank, size_t position)
{
	return (rank + 1) * 1000003 + int64_t(position) * (2 * rank + 3);
}

template <typename Rule> static void require(const char *what, const Numbers &got, Rule expected)
{
	for (size_t i = 0; i < got.size(); i++)
		if (got[i] != expected(i)) {
			fprintf(stderr, "%s: element %zu of %zu is wrong\n", what, i, got.size());
			exit(1);
		}
	printf("checked %s of %zu\n", what, got.size());
}

static ccl::shared_ptr_class<ccl::kvs> meet(int rank)
{
	ccl::kvs::address_type address;

	if (rank == 0) {
		auto store = ccl::create_main_kvs();

		address = store->get_address();
		std::ofstream("address.part").write(address.data(), address.size());
		rename("address.part", "address");
		return store;
	}
	while (!std::ifstream("address").read(address.data(), address.size()))
		usleep(10000);
	return ccl::create_kvs(address);
}

static void run(ccl::communicator &ranks, size_t count)
{
	const size_t size = ranks.size(), rank = ranks.rank(), root = size - 1;
	Numbers own(count * size), part(count), whole(count * size);
	auto sum = [&](size_t i) {
		int64_t total = 0;

		for (size_t other = 0; other < size; other++)
			total += value(other, i);
		return total;
	};

	for (size_t i = 0; i < own.size(); i++)
		own[i] = value(rank, i);

	ccl::allreduce(own.data(), part.data(), count, ccl::reduction::sum, ranks).wait();
	require("allreduce", part, sum);
	ccl::reduce_scatter(own.data(), part.data(), count, ccl::reduction::sum, ranks).wait();
	require("reduce_scatter", part, [&](size_t i) { return sum(rank * count + i); });
	ccl::allgatherv(own.data(), count, whole.data(), std::vector<size_t>(size, count), ranks).wait();
	require("allgatherv", whole, [&](size_t i) { return value(i / count, i % count); });
	ccl::alltoall(own.data(), whole.data(), count, ranks).wait();
	require("alltoall", whole, [&](size_t i) { return value(i / count, rank * count + i % count); });
	ccl::reduce(own.data(), part.data(), count, ccl::reduction::max, root, ranks).wait();
	if (rank == root)
		require("reduce", part, [&](size_t i) { return value(size - 1, i); });
	ccl::broadcast(own.data(), own.size(), root, ranks).wait();
	require("broadcast", own, [&](size_t i) { return value(root, i); });
	ccl::barrier(ranks).wait();
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	ccl::init();

	const int rank = atoi(argv[1]), size = atoi(argv[2]);
	auto ranks = ccl::create_communicator(size, rank, meet(rank));

	for (size_t count : { 1, 1000, 8193, 300000 })
		run(ranks, count);
	return 0;
}
