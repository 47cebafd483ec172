/* Sends 8-byte tagged messages from one endpoint to another in this process: post, inject, poll. */
#include "../common/fabric.h"

static struct fid_cq *cq;
static long received;

static void poll_once(void)
{
	struct fi_cq_tagged_entry entry;

	received += read_completions(cq, &entry, 1);
}

static struct fid_ep *open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_av *av)
{
	struct fid_ep *ep;

	TRY(fi_endpoint(domain, info, &ep, NULL));
	TRY(fi_ep_bind(ep, &av->fid, 0));
	TRY(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ep));
	return ep;
}

int main(int argc, char **argv)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *sender, *receiver;
	struct fi_context2 context;
	char name[FI_NAME_MAX];
	size_t name_size = sizeof(name);
	fi_addr_t peer;
	long count, word = -1;

	REQUIRE(argc == 3, "usage: PROVIDER MESSAGES");
	count = atol(argv[2]);
	hints->caps = FI_TAGGED;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_ENDPOINT | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(argv[1]);
	TRY(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
	TRY(fi_fabric(info->fabric_attr, &fabric, NULL));
	TRY(fi_domain(fabric, info, &domain, NULL));
	TRY(fi_av_open(domain, &(struct fi_av_attr){ .count = 2 }, &av, NULL));
	TRY(fi_cq_open(domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED }, &cq, NULL));
	sender = open_endpoint(domain, info, av);
	receiver = open_endpoint(domain, info, av);
	TRY(fi_getname(&receiver->fid, name, &name_size));
	peer = insert_address(av, name);

	for (long message = 0; message < count; message++) {
		POST(fi_trecv(receiver, &word, sizeof(word), NULL, FI_ADDR_UNSPEC, 1, 0, &context), poll_once);
		POST(fi_tinject(sender, &message, sizeof(message), peer, 1), poll_once);
		while (received <= message)
			poll_once();
		REQUIRE(word == message, "message %ld arrived as %ld", message, word);
	}
	TRY(fi_close(&sender->fid));
	TRY(fi_close(&receiver->fid));
	return 0;
}
