/* Times an empty poll of a domain that has talked with one other on this host, and then with 63. */
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "../common/fabric.h"

enum { PEERS = 63, POLLS = 200000 };

struct node {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};

static struct fi_info *info;
static struct fid_fabric *fabric;

static struct node open_node(void)
{
	struct fid_domain *domain;
	struct node node;

	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){ .count = PEERS }, &node.av, NULL));
	TRY(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_CONTEXT }, &node.cq, NULL));
	TRY(fi_endpoint(domain, info, &node.ep, NULL));
	TRY(fi_ep_bind(node.ep, &node.av->fid, 0));
	TRY(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(node.ep));
	return node;
}

static void deliver(struct node from, struct node to)
{
	char name[FI_NAME_MAX];
	size_t name_size = sizeof(name), completions = 0;
	struct fi_cq_entry entry;

	TRY(fi_getname(&to.ep->fid, name, &name_size));
	TRY(fi_recv(to.ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	TRY(fi_send(from.ep, NULL, 0, NULL, insert_address(from.av, name), NULL));
	while (completions < 2)
		completions += read_completions(from.cq, &entry, 1) + read_completions(to.cq, &entry, 1);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

static void measure(struct node node, const char *name)
{
	struct fi_cq_entry entry;
	double start = now();

	for (int poll = 0; poll < POLLS; poll++)
		REQUIRE(!read_completions(node.cq, &entry, 1), "a poll was not empty");
	printf("%s: %.12f\n", name, (now() - start) / POLLS);
}

int main(void)
{
	struct fi_info *hints = fi_allocinfo();
	struct rlimit descriptors;
	struct node own;

	/* The peers are domains of this process. */
	getrlimit(RLIMIT_NOFILE, &descriptors);
	descriptors.rlim_cur = descriptors.rlim_max;
	setrlimit(RLIMIT_NOFILE, &descriptors);

	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("uet");
	TRY(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	own = open_node();
	for (int peers = 1; peers <= PEERS; peers++) {
		struct node peer = open_node();

		deliver(own, peer);
		deliver(peer, own);
		if (peers == 1)
			measure(own, "1 idle peer");
	}
	measure(own, "63 idle peers");
	return 0;
}
